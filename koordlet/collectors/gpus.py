"""GPU utilisation and memory: by card from NVML, and by pod from its processes' cgroups."""

import posixpath
from collections.abc import Callable, Iterator, Mapping

from koordlet.api.device_types import DeviceType
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.targets import ScrapeTargets, TargetKind
from koordlet.control.supervisor import Supervisor
from koordlet.host.devices.nvml_report import CardUse
from koordlet.host.meters import processes
from koordlet.model import layout
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.sample import NODE, GpuUse

GpuReading = tuple[float, Mapping[str, CardUse]]  # NVML's last report: its time, and use by UUID


def attribute(
    cards: Mapping[str, CardUse], targets: ScrapeTargets, cgroup_of: Callable[[int], str | None]
) -> dict[str, dict[str, GpuUse]]:
    """Return GPU use by target, then card.

    A process counts for its container, its pod and its QoS-class cgroups.
    """
    found = {NODE: {uuid: _use(card.busy_percent, card.memory) for uuid, card in cards.items()}}
    if not any(card.processes for card in cards.values()):
        return found
    # By the last part of the path, which is all that holds across cgroup namespaces.
    containers = {
        posixpath.basename(part): (part, pod.key)
        for pod in targets.of(TargetKind.POD)
        for part in pod.parts
    }
    others = [target.key for target in targets.of(TargetKind.QOS_CLASS, TargetKind.APPLICATION)]

    def holders(cgroup: str) -> Iterator[str]:
        for name in cgroup.split("/"):
            if name in containers:
                yield from containers[name]
                cgroup = containers[name][0]
                break
        cgroup = cgroup.replace("/..", "")
        yield from {key for key in others if layout.is_within(cgroup, key)}

    for uuid, card in cards.items():
        for process in card.processes:
            for key in holders(cgroup_of(process.pid) or ""):
                by_card = found.setdefault(key, {})
                use = _use(process.busy_percent, process.memory)
                by_card[uuid] = (
                    GpuUse._make(map(_add, by_card[uuid], use)) if uuid in by_card else use
                )
    return found


def _use(busy_percent: float | None, memory: int | None) -> GpuUse:
    return GpuUse(None if busy_percent is None else busy_percent / 100, memory)


def _add(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first + second


class GpuCollector:
    def __init__(self, context: CollectorContext, last_reading: Callable[[], GpuReading]) -> None:
        self._context = context
        self._last_reading = last_reading

    def status(self) -> FeatureStatus:
        reason = ""
        if not self._context.source.node.inventory.by_type[DeviceType.GPU]:
            reason = "no GPU device was found"
        elif not self._last_reading()[1]:
            reason = "NVML reports no card's use"
        return FeatureStatus("GPUCollector", "nvml", reason)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("collect-gpus", self._context.options.detail_interval_s, self._collect)

    async def _collect(self) -> None:
        context = self._context
        read_at_s, cards = self._last_reading()

        def cgroup_of(pid: int) -> str | None:
            return processes.cgroup_of(context.options.proc_root, pid)

        gpus = await context.worker.run(
            attribute, cards, await context.targets.current(), cgroup_of
        )
        # Allow two intervals, since the helper's next report may come just after our next read.
        context.samples.post(read_at_s + 2 * context.options.detail_interval_s, gpus=gpus)
