"""The few metrics that only the node has, mostly under Koordinator's names. Pure."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product

from prometheus_client import Metric

from koordlet.api import keys
from koordlet.api.classes import Priority
from koordlet.collectors import caches
from koordlet.collectors.export import exposition
from koordlet.collectors.export.series import UNITS
from koordlet.collectors.history import CPU, MEMORY, WINDOWS_S, History
from koordlet.collectors.metric_store import Snapshot
from koordlet.collectors.sampler import numa_key
from koordlet.host.meters import resctrl
from koordlet.model.node import NodeState
from koordlet.model.sample import NODE, SYSTEM, Amount

Labels = Mapping[str, object]
Rows = Iterable[tuple[Labels, float | None]]

_RESOURCES: dict[int, Labels] = {
    CPU: {"resource": keys.CPU, "unit": "core"},
    MEMORY: {"resource": keys.MEMORY, "unit": "byte"},
}
_MEAN_WINDOW_S = 300


def _amounts(amount: Amount, **labels: object) -> Rows:
    return [({**labels, **_RESOURCES[n]}, value) for n, value in enumerate(amount)]


class NodeSeries:
    """The node's metric families. Each is made on demand, so that hooks can run in between."""

    def __init__(
        self, name: str, node: NodeState, snapshot: Snapshot, history: History, now_s: float
    ) -> None:
        self._name = name
        self._node = node
        self._snapshot = snapshot
        self._history = history
        self._now_s = now_s

    def external(self) -> Iterator[Metric]:
        listed = self._node.listing.allocatable
        rows = [
            ({"resource": name, "unit": unit}, listed.get(name)) for name, unit in UNITS.items()
        ]
        yield self._gauge(
            "node_resource_allocatable", "Batch and Mid resources that the Node offers.", rows
        )
        forecast = self._snapshot.forecast
        prod = {"priority": Priority.PROD}
        spare = _amounts(forecast.cautious.reclaimable, **prod) if forecast else ()
        yield self._gauge(
            "node_priority_resource_reclaimable",
            "What Prod pods have requested and are predicted not to need.",
            spare,
        )
        status = [(prod, forecast is None)]
        yield self._gauge(
            "node_resource_priority_reclaimable_status",
            "1 while what Prod pods will not need is unknown.",
            status,
        )
        occupancies = []
        bandwidths = []
        for group, qos in caches.CLASS_GROUPS.items():
            for (event, cache_id), value in self._snapshot.caches.get(group, {}).items():
                labels = {"cache_id": cache_id, "qos": qos}
                if event == resctrl.OCCUPANCY:
                    occupancies.append((labels, value))
                else:
                    bandwidths.append(({**labels, "mb_type": event}, value))
        yield self._gauge("resctrl_llc_occupancy", "Bytes of last-level cache held.", occupancies)
        yield self._gauge(
            "resctrl_memory_bandwidth",
            "Memory bandwidth of a class, in bytes a second.",
            bandwidths,
        )

    def internal(self, *, lists_cpus: bool = True) -> Iterator[Metric]:
        tick = self._snapshot.tick
        pools = self._node.pools
        usage = tick.usage(NODE)
        yield self._gauge(
            "node_used_cpu_cores",
            "CPU in use on the node, at the last sample.",
            [({}, usage.cores if usage else None)],
        )
        yield self._gauge(
            "node_used_memory_bytes",
            "Memory in use on the node, at the last sample.",
            [({}, tick.memory_bytes(NODE))],
        )
        for name, pool in (("share_pool", pools.shared), ("be_share_pool", pools.best_effort)):
            yield self._gauge(f"cpuset_{name}_cpu_cores", "CPUs in the pool.", [({}, len(pool))])
            members = [({"cpu": cpu}, 1) for cpu in pool if lists_cpus]
            yield self._gauge(f"cpuset_{name}_info", "1 for each CPU in the pool.", members)
        yield from self._predictions()
        for key in (NODE, SYSTEM):
            yield self._gauge(
                f"node_metric_{key}_usage",
                f"The {key}'s mean use over 5 minutes.",
                self._means(key),
            )
            nodes = self._node.host.topology.resources
            rows = [row for n in nodes for row in self._means(numa_key(key, n), numa_node_id=n)]
            yield self._gauge(
                f"node_metric_numa_{key}_usage",
                f"The {key}'s mean use of a NUMA node over 5 minutes.",
                rows,
            )

    def aggregates(self) -> Iterator[str]:
        """Render usage percentiles as text, one window at a time, since each needs a sort."""

        def windows(key: str) -> Iterator[tuple[str, exposition.Series]]:
            for (series, resource), window_s in product(_RESOURCES.items(), WINDOWS_S):
                summary = self._history.summary(key, series, window_s, self._now_s)
                labels = exposition.label_text(
                    node=self._name, **resource, window=f"{window_s // 60}m"
                )
                statistics = summary._asdict() if summary else {}
                yield labels, [(exposition.more(statistic=k), v) for k, v in statistics.items()]

        for key in (NODE, SYSTEM):
            name = f"koordlet_{key}_aggregated_usage"
            yield from exposition.family(name, "Mean and percentiles of use.", windows(key))

    def _means(self, key: str, **labels: object) -> Rows:
        return [
            ({**labels, **resource}, self._history.mean(key, series, _MEAN_WINDOW_S, self._now_s))
            for series, resource in _RESOURCES.items()
        ]

    def _predictions(self) -> Iterator[Metric]:
        if not (forecast := self._snapshot.forecast):
            return
        outlooks = {
            "podReclaimablePredictor": forecast.by_pod,
            "priorityReclaimablePredictor": forecast.by_priority,
            "minPredictor": forecast.cautious,
        }
        for field in ("reclaimable", "peak"):
            rows = [
                row
                for name, outlook in outlooks.items()
                for row in _amounts(getattr(outlook, field), predictor=name)
            ]
            yield self._gauge(
                f"node_predicted_resource_{field}", f"The predicted {field} use of Prod pods.", rows
            )

    def _gauge(self, name: str, meaning: str, rows: Rows) -> Metric:
        metric = Metric(f"koordlet_{name}", meaning, "gauge")
        for labels, value in rows:
            if value is not None:
                texts = {"node": self._name, **{key: str(text) for key, text in labels.items()}}
                metric.add_sample(metric.name, texts, value)
        return metric
