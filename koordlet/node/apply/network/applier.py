"""Apply what features want of the network, check that it still holds, and report on it."""

import asyncio
import logging
from collections.abc import Iterator

from koordlet.api.bandwidth import Direction, NetClass, format_bits
from koordlet.collectors.export.exposition import family, label_text, more
from koordlet.collectors.usage import rate
from koordlet.control.clock import Clock
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.net import rules
from koordlet.model import controls
from koordlet.model.network import Member, Shaping
from koordlet.model.plan import Plan, Setting
from koordlet.model.pod import Pod
from koordlet.node.apply.network.uplinks import Uplink
from koordlet.node.apply.network.writer import NetworkWriter, PodNetwork
from koordlet.node.apply.read_back import ReadBack
from koordlet.node.state import events
from koordlet.node.state.store import Changes, NodeStore
from koordlet.qos import network
from koordlet.qos.protection import network as protection

log = logging.getLogger(__name__)

_CHECK_S = 2  # a NIC that is made again has its shaping back within this
_WAYS = {control: way for way, control in network.LIMIT_CONTROLS.items()}


class NetworkApplier:
    def __init__(
        self, store: NodeStore, writer: NetworkWriter, node_name: str, clock: Clock
    ) -> None:
        self._store = store
        self._writer = writer
        self._node_name = node_name
        self._clock = clock
        self._worker = Worker()
        self._due = asyncio.Event()
        self._done = asyncio.Event()
        self._rates: object = None
        self._applied: Shaping | None = None
        self._applied_for: object = None
        self._members: dict[str, tuple[Pod, Member]] = {}
        self._check_at_s = 0.0
        self._earlier: dict[str, Uplink] = {}  # at the check before the last, for rates
        store.subscribe(self._on_event)

    @property
    def problems(self) -> list[str]:
        return list(self._writer.seen.problems)

    @property
    def fault(self) -> str:
        """Why the policy's network classes are enforced on no NIC. Empty if they are on some."""
        seen = self._writer.seen
        wanted = self._applied or Shaping()
        is_asked = wanted.classes and not wanted.by_terway
        return "; ".join(seen.problems) if is_asked and not seen.is_classifying else ""

    @property
    def asked_for(self) -> str | None:
        """The name of the feature that shapes traffic, if a policy or a pod asks for shaping."""
        node = self._store.node
        shaping = network.wanted(node, self._store.running_pods())
        return network.feature_on(node).name if shaping.classes or shaping.members else None

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("apply-network", _CHECK_S, self._step, trigger=self._due)

    def close(self, timeout_s: float) -> None:
        self._worker.submit(self._writer.journal.tidy)
        self._worker.drain(timeout_s)

    async def flush(self) -> None:
        """Return when the node's present state has been applied."""
        self._done.clear()
        self._due.set()
        await self._done.wait()

    def _on_event(self, event: events.NodeEvent, changes: Changes) -> None:
        if isinstance(event, events.BatchLimitsChanged):
            rates = event.limits.pod_rates, event.limits.link_rates
            if rates != self._rates:
                self._rates = rates
                self._due.set()
        elif isinstance(event, events.ContainerObserved) or (
            not isinstance(event, events.ControllerEvent)
            and (changes.owners or changes.urgent_owners)
        ):  # it may have been given its cgroup
            self._due.set()

    async def _step(self) -> float:
        is_check_due = self._clock.now_s() >= self._check_at_s
        if is_check_due:
            self._check_at_s = self._clock.now_s() + _CHECK_S
        try:
            # Until the pods are known, the rules that are there know them better.
            if self._store.knows_workloads and not self._store.node.is_passive:
                await self._apply()
        finally:
            if not self._due.is_set():
                self._done.set()
        if is_check_due:
            await self._check()
        return max(self._check_at_s - self._clock.now_s(), 0)

    async def _apply(self) -> None:
        started_s = self._clock.now_s()
        node = self._store.node
        inputs = (
            self._store.revision,
            node.policy,
            node.options,
            node.units,
            node.host,
            node.controller_output.batch.pod_rates,
            node.controller_output.batch.link_rates,
        )
        if inputs == self._applied_for:
            return
        known = self._members
        self._members = {}

        def member_of(pod: Pod) -> Member:
            last = known.get(pod.uid)
            self._members[pod.uid] = (
                last if last and last[0] is pod else (pod, network.as_member(pod))
            )
            return self._members[pod.uid][1]

        pods = list(self._store.running_pods())
        wanted = protection.added_to(network.wanted(node, pods, member_of), node, pods, member_of)
        if wanted != self._applied:
            await self._worker.run(self._writer.converge, wanted)
            self._applied = wanted
            log.debug("network changed in %.3f ms", 1000 * (self._clock.now_s() - started_s))
        self._applied_for = inputs

    async def _check(self) -> None:
        writer = self._writer
        wanted = self._applied
        is_in_use = wanted != Shaping() or writer.journal.entries()
        if wanted and is_in_use and not self._store.node.is_passive:
            self._earlier = {uplink.name: uplink for uplink in writer.seen.uplinks}
            await self._worker.run(writer.converge, wanted, verify=True)

    # --- For `explain` ---

    async def read_back(self, plan: Plan, setting: Setting) -> ReadBack:
        writer = self._writer
        wanted = str(setting.value)
        members = self._applied.members if self._applied else ()
        member = next((member for member in members if member.owner == plan.owner), None)
        visit = writer.pods.get(plan.owner)
        actual = None
        problem = ""
        if member and setting.feature == network.TERWAY.name:
            actual = wanted
            problem = "; ".join(writer.seen.problems)
        elif member and setting.control is controls.NET_CLASS:
            problem = self._why_unclassified(member.net_class, visit)
            actual = NetClass.L0 if problem else member.net_class
        elif member and visit:
            way = _WAYS[setting.control]
            if bits := (await self._worker.run(writer.limits_now, member)).get(way):
                actual = format_bits(bits)
            last = visit.limits.get(way, visit.problem)
            problem = last if isinstance(last, str) else "" if bits else "something has removed it"
        return ReadBack(setting.control, wanted, actual, actual == wanted and not problem, problem)

    def _why_unclassified(self, net_class: NetClass, visit: PodNetwork | None) -> str:
        if self.fault or net_class is NetClass.L0:
            return self.fault
        if visit is None:
            return self._writer.classifier.fault_of(rules.HOST)
        return "" if visit.addresses else visit.problem or "it has no address yet"

    # --- Metrics ---

    def render(self) -> Iterator[str]:
        node = self._node_name
        rows = []
        for uplink in self._writer.seen.uplinks:
            before = self._earlier.get(uplink.name)
            queues = (
                (way, *entry) for way, some in uplink.queues.items() for entry in some.items()
            )
            for way, name, queue in queues:
                labels = label_text(node=node, interface=uplink.name, direction=way)
                labels += more(**{"class": name})
                bytes_a_second = _rate(uplink, before, way, name)
                bits = None if bytes_a_second is None else 8 * bytes_a_second
                counts = queue.sent_bytes, queue.drops, queue.backlog_bytes
                rows.append((labels, (bits, *counts, queue.band.request, queue.band.limit)))
        for n, (title, meaning) in enumerate(_FAMILIES.items()):
            series = ((labels, [("", figures[n])]) for labels, figures in rows)
            yield from family(f"koordlet_network_class_{title}", meaning, series)


_FAMILIES = {
    "rate_bits_per_second": "A class's rate over the last two seconds, with headers.",
    "bytes_total": "Bytes that a class has sent.",
    "drops_total": "Packets that a class has dropped.",
    "backlog_bytes": "Bytes queued in a class.",
    "request_bits_per_second": "The rate that a class is guaranteed.",
    "limit_bits_per_second": "The highest rate that a class may have.",
}


def _rate(now: Uplink, before: Uplink | None, way: Direction, name: NetClass) -> float | None:
    if not (before and (then := before.queues.get(way, {}).get(name))):
        return None
    return rate(now.queues[way][name].sent_bytes, then.sent_bytes, now.at_s - before.at_s)
