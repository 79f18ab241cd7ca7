"""Feed the network's writer, and say how things stand."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress

from koordlet.api.bandwidth import Direction, NetClass, format_bits
from koordlet.collectors.exposition import family, label_text, more
from koordlet.collectors.pacing import every
from koordlet.collectors.usage import rate
from koordlet.engine.engine import Engine
from koordlet.engine.network.uplinks import Uplink
from koordlet.engine.network.writer import NetworkWriter, Visit
from koordlet.engine.reading import Reading
from koordlet.host.net import rules
from koordlet.host.worker import Worker
from koordlet.model.feature import Feature
from koordlet.model.knob import Knob
from koordlet.model.network import Member, Shaping
from koordlet.model.plan import Plan, Setting
from koordlet.model.pod import Pod
from koordlet.qos import network
from koordlet.qos.protection import network as protection

log = logging.getLogger(__name__)

_CHECK_S = 2  # a NIC that is made again has its shaping back within this
_WAYS = {knob: way for way, knob in network.LIMIT_KNOBS.items()}


class Shaper:
    def __init__(self, engine: Engine, writer: NetworkWriter) -> None:
        self._engine = engine
        self._writer = writer
        self._worker = Worker("network")
        self._applied: Shaping | None = None
        self._applied_for: object = None
        self._members: dict[str, tuple[Pod, Member]] = {}
        self._check_at_s = 0.0
        self._earlier: dict[str, Uplink] = {}  # at the check before the last, for rates

    @property
    def problems(self) -> list[str]:
        return list(self._writer.seen.problems)

    @property
    def fault(self) -> str:
        """Why the classes that the policy asks for hold nowhere."""
        seen = self._writer.seen
        wanted = self._applied or Shaping()
        is_asked = wanted.classes and not wanted.by_terway
        return "; ".join(seen.problems) if is_asked and not seen.is_classifying else ""

    @property
    def asked_for(self) -> Feature | None:
        """The feature by which a policy or a pod has traffic shaped, if either does."""
        node = self._engine.node
        shaping = network.wanted(node, self._engine.running_pods())
        return network.feature_on(node) if shaping.classes or shaping.members else None

    async def run(self) -> None:
        await every(0, self._step)

    def close(self, timeout_s: float) -> None:
        self._worker.submit(self._writer.journal.tidy)
        self._worker.close(timeout_s)

    async def _step(self) -> None:
        engine = self._engine
        with suppress(TimeoutError):
            async with asyncio.timeout(max(self._check_at_s - time.monotonic(), 0)):
                await engine.network_due.wait()
        engine.network_due.clear()
        if is_time := time.monotonic() >= self._check_at_s:
            self._check_at_s = time.monotonic() + _CHECK_S
        try:
            # Until the pods are known, the rules that are there know them better.
            if not engine.node.is_passive and (engine.knows_pods or engine.is_without_runtime):
                await self._apply()
        finally:
            if not engine.network_due.is_set():
                engine.network_done.set()
        if is_time:
            await self._check()

    async def _apply(self) -> None:
        started_s = time.monotonic()
        node = self._engine.node
        inputs = (
            self._engine.revision,
            node.policy,
            node.options,
            node.units,
            node.host,
            node.steering.batch.pod_rates,
            node.steering.batch.link_rates,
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

        pods = list(self._engine.running_pods())
        wanted = protection.added_to(network.wanted(node, pods, member_of), node, pods, member_of)
        if wanted != self._applied:
            await self._worker.run(self._writer.converge, wanted)
            self._applied = wanted
            log.debug("network changed in %.3f ms", 1000 * (time.monotonic() - started_s))
        self._applied_for = inputs

    async def _check(self) -> None:
        writer = self._writer
        wanted = self._applied
        is_in_use = wanted != Shaping() or writer.journal.entries()
        if wanted and is_in_use and not self._engine.node.is_passive:
            self._earlier = {one.name: one for one in writer.seen.uplinks}
            await self._worker.run(writer.converge, wanted, verify=True)

    # --- For `explain` ---

    async def read_back(self, plan: Plan, setting: Setting) -> Reading:
        writer = self._writer
        wanted = str(setting.value)
        members = self._applied.members if self._applied else ()
        member = next((one for one in members if one.owner == plan.owner), None)
        visit = writer.visits.get(plan.owner)
        actual = None
        problem = ""
        if member and setting.feature is Feature.TERWAY:
            actual = wanted
            problem = "; ".join(writer.seen.problems)
        elif member and setting.knob is Knob.NET_CLASS:
            problem = self._why_unclassified(member.net_class, visit)
            actual = NetClass.L0 if problem else member.net_class
        elif member and visit:
            way = _WAYS[Knob(setting.knob)]
            if bits := (await self._worker.run(writer.limits_now, member)).get(way):
                actual = format_bits(bits)
            last = visit.limits.get(way, visit.problem)
            problem = last if isinstance(last, str) else "" if bits else "something has removed it"
        return Reading(setting.knob, wanted, actual, actual == wanted and not problem, problem)

    def _why_unclassified(self, own: NetClass, visit: Visit | None) -> str:
        if self.fault or own is NetClass.L0:
            return self.fault
        if visit is None:
            return self._writer.classifier.fault_of(rules.HOST)
        return "" if visit.addresses else visit.problem or "it has no address yet"

    # --- Metrics ---

    def render(self) -> Iterator[str]:
        node = self._engine.metrics.node_name
        rows = []
        for uplink in self._writer.seen.uplinks:
            before = self._earlier.get(uplink.name)
            queues = ((way, *one) for way, some in uplink.queues.items() for one in some.items())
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
    "rate_bits_per_second": "Over the last two seconds, with headers.",
    "bytes_total": "Let through.",
    "drops_total": "Packets dropped.",
    "backlog_bytes": "Queued.",
    "request_bits_per_second": "What it is sure of.",
    "limit_bits_per_second": "The most that it may have.",
}


def _rate(now: Uplink, before: Uplink | None, way: Direction, name: NetClass) -> float | None:
    if not (before and (then := before.queues.get(way, {}).get(name))):
        return None
    return rate(now.queues[way][name].sent_bytes, then.sent_bytes, now.at_s - before.at_s)
