"""Evict pods when the node must lose some: just enough, lowest priority first, each on record."""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from koordlet.api.classes import Qos
from koordlet.api.errors import RefusedError
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.metric_store import Snapshot
from koordlet.collectors.targets import ScrapeTargets, Target, TargetKind
from koordlet.control.action_queue import ActionQueue
from koordlet.control.backoff import Backoff, RetryTable
from koordlet.control.supervisor import Supervisor
from koordlet.host.yarn import YarnContainers
from koordlet.model import controls
from koordlet.model.action import ActionKind
from koordlet.model.controls import amount
from koordlet.model.manifests.objects import timestamp
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.model.sample import NODE
from koordlet.node.controllers.removers import Remover, Removers
from koordlet.node.controllers.yarn import YARN, YarnTasks
from koordlet.node.state.store import NodeStore
from koordlet.qos import eviction
from koordlet.qos.eviction import CPU, IO, MEMORY, Facts, Moment, Need
from koordlet.qos.protection import scope

log = logging.getLogger(__name__)

_MOST_RECORDS = 50
_REFUSED_BACKOFF = Backoff(first_s=10, longest_s=10, jitter=0)
_AT_ITS_LIMIT = 0.9


@dataclass(frozen=True, slots=True)
class EvictionRecord:
    time: str
    namespace: str
    name: str
    uid: str
    gate: str
    outcome: str
    reason: str


class EvictionController:
    def __init__(
        self,
        store: NodeStore,
        context: CollectorContext,
        removers: Removers,
        cool_down_s: Mapping[str, float],
        actions: ActionQueue,
    ) -> None:
        self._actions = actions
        self._store = store
        self._context = context
        self._removers = removers
        self._cool_down_s = cool_down_s
        self._yarn = YarnTasks(YarnContainers(context.cgroups, context.options.proc_root))
        self._records: deque[EvictionRecord] = deque(maxlen=_MOST_RECORDS)
        self._moments: deque[Moment] = deque()
        self._cool_until_s: dict[str, float] = {}
        self._going: dict[str, set[str]] = {}  # the containers that each victim had
        self._refused = RetryTable[str](_REFUSED_BACKOFF, context.clock)  # by UID
        self._unmet: set[str] = set()
        self._protection_need: Need | None = None
        self._protection_due = asyncio.Event()

    def start(self, supervisor: Supervisor) -> None:
        sampled = self._context.samples.tick_trigger()
        supervisor.periodic("evict", None, self._evict_by_policy, trigger=sampled)
        supervisor.periodic(
            "evict-for-memory", None, self._evict_for_protection, trigger=self._protection_due
        )

    def request(self, need: Need) -> None:
        """Have pods evicted for MemoryProtection, whose own loop must not wait for that."""
        self._protection_need = need
        self._protection_due.set()

    def report(self, uid: str | None = None) -> list[dict[str, str]]:
        """Return the latest evictions, or those of one pod."""
        return [asdict(record) for record in self._records if uid in (None, record.uid)]

    async def _evict_by_policy(self) -> None:
        targets = await self._context.targets.current()
        seen = self._context.snapshot()
        now_s = self._context.clock.now_s()
        node = self._store.node
        if not (eviction.gates_on(node) and self._store.runtime.runtime and seen.tick.usage(NODE)):
            self._moments.clear()
            return
        pods = [
            (target.pod, _use(target, seen)) for target in targets.of(TargetKind.POD) if target.pod
        ]
        pods = [(pod, use) for pod, use in pods if pod.containers]
        pods += await self._yarn.pods(node)
        self._remember(_moment(node, targets, seen, pods, now_s), node)
        self._forget_all_but({pod.uid: pod.containers.keys() for pod, _ in pods})

        unmet = set()
        for gate, need in list(eviction.needs(Facts(node, pods, list(self._moments)))):
            if now_s < self._cool_until_s.get(need.resource, 0):
                unmet |= self._unmet & {gate}
            elif not await self._evict_enough(gate, need, now_s):
                unmet.add(gate)
                if gate not in self._unmet:
                    log.warning("%s: %s, but no more pods may be evicted", gate, need.reason)
        self._unmet = unmet

    async def _evict_for_protection(self) -> None:
        need = self._protection_need
        assert need
        now_s = self._context.clock.now_s()
        if now_s < self._cool_until_s.get(need.resource, 0) or not self._store.runtime.runtime:
            return
        # With a policy, the other loop does this, and knows YARN's containers too.
        if not eviction.gates_on(self._store.node):
            running = self._store.running_pods()
            self._forget_all_but({pod.uid: pod.containers.keys() for pod in running})
        await self._evict_enough(eviction.PROTECTION, need, now_s)
        self._protection_due.clear()  # a need that came meanwhile counts the pods that are going

    def _forget_all_but(self, live: Mapping[str, Set[str]]) -> None:
        """Forget pods that have ended. `live` has each running pod's container ids."""
        self._going = {uid: ids for uid, ids in self._going.items() if ids & live.get(uid, set())}
        self._refused.keep_only(live)

    def _remember(self, moment: Moment, node: NodeState) -> None:
        thresholds = node.policy.slo.thresholds
        span_s = max(
            thresholds.cpu_evict_time_window_seconds or 0,
            thresholds.pressure_evict_window_seconds or 0,
        )
        self._moments.append(moment)
        while len(self._moments) > 2 and self._moments[1].at_s < moment.at_s - max(span_s, 10):
            self._moments.popleft()

    async def _evict_enough(self, gate: str, need: Need, now_s: float) -> bool:
        """Evict until enough is on its way out, and return whether it is.

        A pod that is leaving already counts. One whose eviction was refused does not.
        """
        going = {pod.uid: size for pod, size in need.victims if self._is_going(pod)}
        freed = sum(going.values())
        has_acted = False
        for pod, size in need.victims:
            if freed >= need.amount:
                break
            if pod.uid not in going and await self._remove(pod, gate, need.reason):
                freed = freed + size
                has_acted = True
        if has_acted:
            self._cool_until_s[need.resource] = now_s + self._cool_down_s[need.resource]
            self._moments.clear()  # what they say includes the pods that are going
        return freed >= need.amount

    def _is_going(self, pod: Pod) -> bool:
        api_pod = self._store.api_pods.find(pod) if self._removers.uses_api else None
        return pod.uid in self._going or bool(api_pod and api_pod.is_leaving)

    async def _remove(self, pod: Pod, gate: str, reason: str) -> bool:
        """Try each way to remove a pod in turn. Return whether one has worked."""
        if self._refused.wait_s(pod.uid):
            return False
        node = self._store.node
        metrics = self._context.metrics
        removers = self._removers.by_policy
        only_observes = node.is_passive
        if gate == eviction.PROTECTION:
            removers = [self._removers.for_protection]
            only_observes = scope.is_observing(node)
        elif pod.namespace == YARN:
            removers = [Remover("killed", self._yarn.kill)]
        cause = ""
        for remover in removers:
            if only_observes:
                self._record(pod, gate, f"would be {remover.outcome}", reason)
                return True
            try:
                await remover.remove(pod, f"{gate}: {reason}")
            except RefusedError as error:
                cause = str(error)
                metrics.refused_evictions.labels(gate).inc()
            else:
                after = f" (after: {cause})" if cause else ""
                self._record(pod, gate, remover.outcome, reason + after)
                metrics.note_eviction(pod.namespace, pod.name, gate)
                return True
        if self._refused.failed(pod.uid, cause):
            log.warning("%s: not evicted, though %s: %s", pod.title, reason, cause)
        return False

    def _record(self, pod: Pod, gate: str, outcome: str, reason: str) -> None:
        self._going[pod.uid] = set(pod.containers)
        now = timestamp(datetime.now(UTC))
        self._records.append(
            EvictionRecord(now, pod.namespace, pod.name, pod.uid, gate, outcome, reason)
        )
        log.warning("%s: %s (%s: %s)", pod.title, outcome, gate, reason)
        self._actions.add(ActionKind.EVICTION, pod.title, outcome, f"{gate}: {reason}")


def _use(subject: Target, seen: Snapshot) -> Mapping[str, float]:
    use = seen.tick.usage(subject.key)
    stall = seen.pressure.get(subject.key, {}).get((IO, "some"))
    return {
        CPU: 1000 * ((use and use.cores) or 0),
        MEMORY: use.memory.without_cache if use and use.memory else 0,
        IO: stall.avg10 if stall else 0,
    }


def _moment(
    node: NodeState,
    targets: ScrapeTargets,
    seen: Snapshot,
    pods: Sequence[tuple[Pod, Mapping[str, float]]],
    now_s: float,
) -> Moment:
    limit = 1000 * len(node.pools.best_effort)
    if held := node.controller_output.suppression:
        limit = min(limit, held.total_millis or limit)
    stalls: dict[str, tuple[float, str]] = {}
    for target in targets.of(TargetKind.POD, TargetKind.APPLICATION):
        title = (
            target.pod.title
            if target.pod
            else target.application.name
            if target.application
            else ""
        )
        for (resource, degree), stall in seen.pressure.get(target.key, {}).items():
            is_worst = degree == "some" and stall.avg10 > stalls.get(resource, (0,))[0]
            if (
                is_worst
                and _is_service(target)
                and not _waits_for_own_limit(target, resource, seen)
            ):
                stalls[resource] = stall.avg10, title
    best_effort = sum(use[CPU] for pod, use in pods if pod.is_best_effort)
    return Moment(now_s, _use(targets.of(TargetKind.NODE)[0], seen), best_effort, limit, stalls)


def _is_service(target: Target) -> bool:
    if target.pod:
        return not target.pod.is_best_effort
    return target.application is not None and target.application.qos is not Qos.BE


def _waits_for_own_limit(target: Target, resource: str, seen: Snapshot) -> bool:
    """Return whether a service waits because of its own limit, which no eviction would help."""
    if not target.pod:
        return False
    if resource == CPU:
        return seen.tick.was_throttled(target.pod, target.pod.containers.values())
    for container in target.pod.containers.values():
        use = seen.tick.usage(container.cgroup or "")
        limit = amount(container.spec, controls.MEMORY_LIMIT)
        if use and use.memory and 0 < limit * _AT_ITS_LIMIT < use.memory.with_cache:
            return True
    return False
