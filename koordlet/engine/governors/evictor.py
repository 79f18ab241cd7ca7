"""Evict pods when the node must lose some: just enough, lowest priority first, each on record."""

import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Protocol

from koordlet.api.classes import Qos
from koordlet.api.errors import RefusedError
from koordlet.collectors.board import Snapshot
from koordlet.collectors.roster import Level, Roster, Subject
from koordlet.engine.engine import Engine
from koordlet.engine.governors.yarn import YARN, Yarn
from koordlet.model.knob import Knob, amount
from koordlet.model.node import NodeState
from koordlet.model.objects import timestamp
from koordlet.model.pod import Pod
from koordlet.model.sample import NODE
from koordlet.qos import eviction
from koordlet.qos.eviction import CPU, IO, MEMORY, Facts, Moment, Need
from koordlet.qos.protection import scope

log = logging.getLogger(__name__)

_MOST_RECORDS = 50
_RETRY_S = 10  # for a pod whose eviction was refused
_AT_ITS_LIMIT = 0.9


class Remover(Protocol):
    how: str  # what it does to a pod: "evicted" or "killed"

    async def remove(self, pod: Pod, reason: str) -> None:
        """Raises RefusedError."""

    def is_leaving(self, pod: Pod) -> bool:
        """Whether someone has already asked it to go."""


@dataclass(frozen=True, slots=True)
class Record:
    time: str
    namespace: str
    name: str
    uid: str
    gate: str
    outcome: str
    reason: str


class Evictor:
    def __init__(
        self,
        engine: Engine,
        removers: Sequence[Remover],
        yarn: Yarn,
        cool_down_s: Mapping[str, float],
        for_protection: Remover,
    ) -> None:
        """The second remover, if there is one, is for when the first is refused."""
        self._for_protection = for_protection
        self._engine = engine
        self._removers = removers
        self._cool_down_s = cool_down_s
        self._yarn = yarn
        self._records: deque[Record] = deque(maxlen=_MOST_RECORDS)
        self._moments: deque[Moment] = deque()
        self._cool_until_s: dict[str, float] = {}
        self._going: dict[str, set[str]] = {}  # the containers that each victim had
        self._refused: dict[str, tuple[float, str]] = {}  # until when, and why
        self._unmet: set[str] = set()

    def report(self, uid: str | None = None) -> list[dict[str, str]]:
        """The latest evictions, or one pod's."""
        return [asdict(one) for one in self._records if uid in (None, one.uid)]

    async def step(self, roster: Roster, seen: Snapshot, now_s: float) -> None:
        node = self._engine.node
        if not (eviction.gates_on(node) and self._engine.link.runtime and seen.tick.usage(NODE)):
            self._moments.clear()
            return
        pods = [(one.pod, _use(one, seen)) for one in roster.of(Level.POD) if one.pod]
        pods = [(pod, use) for pod, use in pods if pod.containers]
        pods += await self._yarn.pods(node)
        self._remember(_moment(node, roster, seen, pods, now_s), node)
        self._forget_all_but({pod.uid: pod.containers.keys() for pod, _ in pods})

        unmet = set()
        for gate, need in list(eviction.needs(Facts(node, pods, list(self._moments)))):
            if now_s < self._cool_until_s.get(need.resource, 0):
                unmet |= self._unmet & {gate}
            elif not await self._meet(gate, need, now_s):
                unmet.add(gate)
                if gate not in self._unmet:
                    log.warning("%s: %s, but no more pods may be evicted", gate, need.reason)
        self._unmet = unmet

    async def relieve(self, need: Need, now_s: float) -> None:
        """Evict for MemoryProtection, which needs no policy."""
        if now_s < self._cool_until_s.get(need.resource, 0) or not self._engine.link.runtime:
            return
        live = {pod.uid: pod.containers.keys() for pod in self._engine.running_pods()}
        if not eviction.gates_on(self._engine.node):  # else `step` does, and knows YARN's too
            self._forget_all_but(live)
        await self._meet(eviction.PROTECTION, need, now_s)

    def _forget_all_but(self, live: Mapping[str, Set[str]]) -> None:
        """`live` has each pod's containers."""
        self._going = {uid: ids for uid, ids in self._going.items() if ids & live.get(uid, set())}
        self._refused = {uid: why for uid, why in self._refused.items() if uid in live}

    def _remember(self, moment: Moment, node: NodeState) -> None:
        said = node.policy.slo.thresholds
        span_s = max(
            said.cpu_evict_time_window_seconds or 0, said.pressure_evict_window_seconds or 0
        )
        self._moments.append(moment)
        while len(self._moments) > 2 and self._moments[1].at_s < moment.at_s - max(span_s, 10):
            self._moments.popleft()

    async def _meet(self, gate: str, need: Need, now_s: float) -> bool:
        """What a pod gives back counts once it is on its way, and never if it was refused."""
        going = {pod.uid: size for pod, size in need.victims if self._is_going(pod)}
        freed = sum(going.values())
        has_acted = False
        for pod, size in need.victims:
            if freed >= need.amount:
                break
            if pod.uid not in going and await self._remove(pod, gate, need.reason, now_s):
                freed = freed + size
                has_acted = True
        if has_acted:
            self._cool_until_s[need.resource] = now_s + self._cool_down_s[need.resource]
            self._moments.clear()  # what they say includes the pods that are going
        return freed >= need.amount

    def _is_going(self, pod: Pod) -> bool:
        return pod.uid in self._going or any(one.is_leaving(pod) for one in self._removers)

    async def _remove(self, pod: Pod, gate: str, reason: str, now_s: float) -> bool:
        retry_s, last_cause = self._refused.get(pod.uid, (0, ""))
        if now_s < retry_s:
            return False
        metrics = self._engine.metrics
        cause = ""
        node = self._engine.node
        removers = self._removers
        is_protecting = gate == eviction.PROTECTION
        if is_protecting or pod.namespace == YARN:
            removers = [self._for_protection if is_protecting else self._yarn]
        for remover in removers:
            if scope.is_observing(node) if is_protecting else node.is_passive:
                self._record(pod, gate, f"would be {remover.how}", reason)
                return True
            try:
                await remover.remove(pod, f"{gate}: {reason}")
            except RefusedError as error:
                cause = str(error)
                metrics.refused_evictions.labels(gate).inc()
            else:
                self._record(pod, gate, remover.how, reason + f" (after: {cause})" * bool(cause))
                metrics.note_eviction(pod.namespace, pod.name, gate)
                return True
        self._refused[pod.uid] = max(now_s, time.monotonic()) + _RETRY_S, cause
        if cause != last_cause:
            log.warning("%s: not evicted, though %s: %s", pod.title, reason, cause)
        return False

    def _record(self, pod: Pod, gate: str, outcome: str, reason: str) -> None:
        self._going[pod.uid] = set(pod.containers)
        now = timestamp(datetime.now(UTC))
        self._records.append(Record(now, pod.namespace, pod.name, pod.uid, gate, outcome, reason))
        log.warning("%s: %s (%s: %s)", pod.title, outcome, gate, reason)


def _use(subject: Subject, seen: Snapshot) -> Mapping[str, float]:
    use = seen.tick.usage(subject.key)
    stall = seen.pressure.get(subject.key, {}).get((IO, "some"))
    return {
        CPU: 1000 * ((use and use.cores) or 0),
        MEMORY: use.memory.without_cache if use and use.memory else 0,
        IO: stall.avg10 if stall else 0,
    }


def _moment(
    node: NodeState,
    roster: Roster,
    seen: Snapshot,
    pods: Sequence[tuple[Pod, Mapping[str, float]]],
    now_s: float,
) -> Moment:
    limit = 1000 * len(node.pools.best_effort)
    if held := node.steering.suppression:
        limit = min(limit, 1000 * len(held.cpus) or sum(held.millis.values()) or limit)
    stalls: dict[str, tuple[float, str]] = {}
    for one in roster.of(Level.POD, Level.APPLICATION):
        title = one.pod.title if one.pod else one.application.name if one.application else ""
        for (resource, degree), stall in seen.pressure.get(one.key, {}).items():
            is_worst = degree == "some" and stall.avg10 > stalls.get(resource, (0,))[0]
            if is_worst and _is_service(one) and not _is_own_doing(one, resource, seen):
                stalls[resource] = stall.avg10, title
    best_effort = sum(use[CPU] for pod, use in pods if pod.is_best_effort)
    return Moment(now_s, _use(roster.of(Level.NODE)[0], seen), best_effort, limit, stalls)


def _is_service(one: Subject) -> bool:
    if one.pod:
        return not one.pod.is_best_effort
    return one.application is not None and one.application.qos is not Qos.BE


def _is_own_doing(one: Subject, resource: str, seen: Snapshot) -> bool:
    """A service that has run into its own limit gains nothing from another's eviction."""
    if not one.pod:
        return False
    if resource == CPU:
        return seen.tick.was_throttled(one.pod, one.pod.containers.values())
    for container in one.pod.containers.values():
        use = seen.tick.usage(container.cgroup or "")
        limit = amount(container.spec, Knob.MEMORY_LIMIT)
        if use and use.memory and 0 < limit * _AT_ITS_LIMIT < use.memory.with_cache:
            return True
    return False
