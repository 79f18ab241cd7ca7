"""Run the daemon's exporters on an invented node that has every kind of sample.

No real machine has perf events, resctrl, GPUs and cookies all at once, and an exporter leaves out
a family that has no series. The values here mean nothing: only names, labels and help are used.
"""

import asyncio
from collections.abc import Iterator

from koordlet.api import keys
from koordlet.collectors import caches
from koordlet.collectors.export import exposition, series
from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.collectors.export.node_series import NodeSeries
from koordlet.collectors.history import History
from koordlet.collectors.metric_store import Snapshot, Tick
from koordlet.collectors.prediction.peaks import Forecast, Outlook
from koordlet.collectors.sampler import numa_key
from koordlet.collectors.targets import ScrapeTargets, Target, TargetKind
from koordlet.host.meters import resctrl
from koordlet.model import controls, sample
from koordlet.model.cluster import NodeStatus
from koordlet.model.controller_output import ControllerOutput, Suppression
from koordlet.model.node import Host, NodeState
from koordlet.model.plan import Setting
from koordlet.model.pod import Container
from koordlet.model.pod_metadata import make_pod
from koordlet.node.apply.journal import Entry, EntryKind, Header, Journal
from koordlet.node.controllers.suppression import SuppressionUsage
from koordlet.node.reports import qos_series
from koordlet.node.state.derived import derive
from lab.machines import invented_topology

_CGROUP = "/pod"
_BATCH = '{"containers": {"main": {"limits": {"kubernetes.io/batch-cpu": 1}}}}'
_POD = make_pod(
    uid="pod",
    namespace="default",
    name="pod",
    labels={},
    annotations={keys.EXTENDED_RESOURCE_SPEC: _BATCH},
    parent=_CGROUP,
    requested={},
)
_CONTAINER = Container("main", "main", _CGROUP, {}, {})


def _snapshot() -> Snapshot:
    def counters(at_s: float) -> dict[str, sample.Counters]:
        filled = sample.Counters._make([at_s] * len(sample.Counters._fields))
        return {_CGROUP: filled, sample.NODE: filled}

    outlook = Outlook(sample.Amount(1, 1), sample.Amount(1, 1))
    cache_events = {(event, 0): 1.0 for event in (resctrl.OCCUPANCY, *resctrl.BANDWIDTHS)}
    return Snapshot(
        tick=Tick(counters=counters(2), earlier=counters(1)),
        pressure={_CGROUP: {("cpu", "some"): sample.Stall(1, 1, 1, 1)}},
        disks={_CGROUP: sample.DiskIo(1, 1, 1, 1)},
        traffic={_CGROUP: sample.Traffic(1, 1)},
        numa_bytes={_CGROUP: {0: 1}},
        numa_cores={_CGROUP: {0: 1}},
        events={_CGROUP: {"cycles": 1, "instructions": 1}},
        gpus={_CGROUP: {"card": sample.GpuUse(1, 1)}},
        caches={"LS": cache_events, caches.pod_group(_POD.uid): cache_events},
        forecast=Forecast(outlook, outlook),
    )


def _target(level: TargetKind, labels: str) -> Target:
    return Target(level, _CGROUP, labels, _POD, _CONTAINER)


def own_labels(family: series.MetricFamily) -> str:
    """Return the labels that a family adds to those of its level, in Prometheus' text form."""
    labels, _ = next(iter(family.read(_snapshot(), _target(family.levels[0], ""))))
    return labels


def node_metrics() -> Iterator[str]:
    history = History(span_s=1800, interval_s=1)
    measured = [sample.NODE, sample.SYSTEM, numa_key(sample.NODE, 0), numa_key(sample.SYSTEM, 0)]
    for second in range(1800):
        for key in measured:
            history.put(key, 1, 1)
        history.advance(second, measured)
    listing = NodeStatus(allocatable={keys.BATCH_CPU: 1})
    node = derive(NodeState(Host(invented_topology()), listing=listing))
    exporter = NodeSeries("node", node, _snapshot(), history, now_s=1800)
    yield from exposition.through_library([*exporter.internal(), *exporter.external()])
    yield from exporter.aggregates()


def qos_metrics() -> Iterator[str]:
    journal = Journal(None, Header())
    journal.put(
        Entry(_POD.uid, _POD.title, feature, _CGROUP, control, kind, "0", ("1",))
        for feature, control, kind in (
            ("CPUBurst", controls.CPU_BURST, EntryKind.FILE),
            ("CPUBurst", controls.CPU_QUOTA, EntryKind.FILE),
            ("OOMScoreAdj", controls.OOM_SCORE, EntryKind.TASKS),
            ("CoreSched", controls.CORE_GROUP, EntryKind.TASKS),
        )
    )
    container = _target(TargetKind.CONTAINER, exposition.label_text(node="node"))
    targets = ScrapeTargets({TargetKind.CONTAINER: [container]})
    output = ControllerOutput(Suppression())
    return qos_series.render(output, journal, "node", targets, SuppressionUsage(1, 1, 1))


def daemon_metrics(metrics: DaemonMetrics) -> Iterator[str]:
    for subject in ("cpu", "numa", "local_storage"):
        metrics.note_collected(subject, succeeded=True)
    metrics.note_eviction(_POD.namespace, _POD.name, "BEMemoryEvict")
    metrics.note_marked(Setting(controls.CORE_GROUP, "group", "CoreSched", ""), succeeded=True)
    return asyncio.run(metrics.render([], []))
