"""Put protection's and suppression's cuts into the history."""

from collections.abc import Iterator, Mapping

from koordlet.api.bandwidth import format_bits
from koordlet.api.quantity import round_bytes
from koordlet.attribution.cuts import Cut, CutLog, CutTarget
from koordlet.collectors.collector import CollectorContext
from koordlet.control.action_queue import ActionQueue
from koordlet.control.supervisor import Supervisor
from koordlet.model.action import HOST
from koordlet.model.blame import Contended
from koordlet.model.node import NodeState
from koordlet.node.controllers.protection.controller import ProtectionController
from koordlet.node.controllers.workloads import Workload
from koordlet.qos.protection import disks, memory, scope

# Every batch pod has a memory limit, which is logged as a cut only while the pod is near it.
# The two shares of the limit differ, so that a pod at the edge does not fill the log.
_BEGINS_TO_BIND = 0.9
_STOPS_BINDING = 0.7

_Found = Iterator[tuple[CutTarget, float, str, str]]  # and the amount, its text, and the reason


class CutRecorder:
    def __init__(
        self, context: CollectorContext, protection: ProtectionController, actions: ActionQueue
    ) -> None:
        self._context = context
        self._protection = protection
        self._actions = actions
        self._log = CutLog()
        self.cuts: Mapping[CutTarget, Cut] = {}  # those in force

    def start(self, supervisor: Supervisor) -> None:
        sampled = self._context.samples.tick_trigger()
        supervisor.periodic("record-cuts", None, self._step, trigger=sampled)

    async def _step(self) -> None:
        node = self._context.source.node
        verb = "would be held" if scope.is_observing(node) else "held"
        cuts = {
            target: Cut(amount, f"{verb} to {text}", reason)
            for target, amount, text, reason in self._by_protection(node)
        }
        if held := node.controller_output.suppression:
            millis = held.total_millis
            what = f"best-effort work {'would be' if node.is_passive else 'is'} held to {millis}m"
            cuts[CutTarget(HOST, Contended.CPU)] = Cut(millis, what, held.reason)
        self.cuts = cuts
        for kind, target, what, reason in self._log.entries(cuts, self._context.clock.now_s()):
            self._actions.add(kind, target.subject, what, reason, target.resource)

    def _by_protection(self, node: NodeState) -> _Found:
        limits = node.controller_output.batch
        counters = self._context.snapshot().tick.counters
        for workload in self._protection.batch:
            title = workload.title
            if cpus := limits.cpus_of(workload.owner):
                target = CutTarget(title, Contended.CPU)
                yield target, len(cpus.value), f"CPUs {cpus.value}", cpus.reason
            if (size := limits.memory.get(workload.cgroup)) and (
                now := counters.get(workload.cgroup)
            ):
                target = CutTarget(title, Contended.MEMORY)
                share = _STOPS_BINDING if target in self.cuts else _BEGINS_TO_BIND
                is_binding = (now.charged_bytes or 0) > share * size.value
                if is_binding and size.value != _own_memory_limit(workload, node):
                    yield target, size.value, f"{round_bytes(size.value)} of memory", size.reason
            for disk, rate in limits.disks.get(workload.cgroup, {}).items():
                if rate.value != disks.NOMINAL_LIMIT:
                    target = CutTarget(title, Contended.IO, f"disk {disk}")
                    text = f"{round_bytes(rate.value)} a second on disk {disk}"
                    yield target, rate.value, text, rate.reason
            for way, rate in limits.pod_rates.get(workload.owner, {}).items():
                target = CutTarget(title, Contended.NETWORK, way)
                yield target, rate.value, f"{format_bits(rate.value)} of {way}", rate.reason
        for link, rates in limits.link_rates.items():
            for way, rate in rates.items():
                target = CutTarget(HOST, Contended.NETWORK, f"{link} {way}")
                text = f"what services leave of {format_bits(rate.value)} on {link} {way}"
                yield target, rate.value, text, rate.reason


def _own_memory_limit(workload: Workload, node: NodeState) -> int:
    return memory.own_limit(workload.pod, node) if workload.pod else 0
