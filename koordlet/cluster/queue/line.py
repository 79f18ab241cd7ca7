"""Who waits in line, and when the next round is due."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from koordlet.api import keys
from koordlet.cluster.cache.budgets import BudgetIndex
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.gang.attempts import GangAttempts
from koordlet.cluster.gang.cache import Gang
from koordlet.cluster.network.gathering import GangNetwork
from koordlet.cluster.network.topology import NetworkTopology
from koordlet.cluster.packing.packer import Packer
from koordlet.cluster.queue.clearing import Clearing
from koordlet.cluster.queue.holds import Hold, HoldKind, Holds
from koordlet.cluster.queue.rests import Rests
from koordlet.cluster.queue.rounds import Round
from koordlet.cluster.queue.trial import ClusterTrial, Effort
from koordlet.cluster.queue.waiters import Waiter, in_order, tell
from koordlet.cluster.quota import guarantees
from koordlet.cluster.quota.manager import QuotaManager
from koordlet.cluster.scheduler.evaluator import NodeEvaluator

_REVIEW_S = 1
_SOON_S = 0.2  # a gang's pods come one by one
_CHECKS_A_SECOND = 30_000  # reviews are spaced out to this, which is about a tenth of the time
_CHECKS_A_WAITER = 15
_HEAD_LENGTH = 200
_CLEARED_REST_S = 600  # else a waiter that cannot start would have pods evicted for ever


class WaitingLine:
    def __init__(
        self,
        records: Mapping[str, PodRecord],
        evaluator: NodeEvaluator,
        packer: Packer,
        attempts: GangAttempts,
        quota_manager: QuotaManager,
    ) -> None:
        self.records = records
        self._evaluator = evaluator
        self.cache = evaluator.cache
        self._packer = packer
        self.attempts = attempts
        self.gang_cache = attempts.gang_cache
        self.quota_manager = quota_manager
        self.budgets = BudgetIndex()
        self.topology = NetworkTopology()
        self.waiters: list[Waiter] = []  # in order, as of the last review
        self._head: list[Waiter] = []
        self.holds = Holds(evaluator, self.gives_way)
        self.due: list[PodRecord] = []  # promised room; the controller has them tried again
        # The UIDs of the lone pods that we preempt for, in kube-scheduler's place.
        self.preemptors: set[str] = set()
        self.effort = Effort()
        self._gathered_s: dict[str, float] = {}  # for how long in all, by the waiter's UID
        self._reviewed_s = self.cache.now_s
        gather_s = self.gang_cache.args.gather_timeout
        self.promise_rests = Rests(30, 600)  # by the waiter's UID
        self.search_rests = Rests(10, 10)  # by its shape
        self.clearing_rests = Rests(_CLEARED_REST_S, 6 * _CLEARED_REST_S)
        self._gather_rests = Rests(2 * gather_s, 16 * gather_s)
        self._namespace_rests = Rests(gather_s, gather_s)
        self._refused: set[str] = set()  # the pods that the scheduler has found no node for
        self._review_at_s = 0.0
        self._not_before_s = 0.0
        attempts.on_end = lambda: self._review_within(0)

    # --- Reading ---

    def key_of(self, record: PodRecord) -> str:
        """Return the key of the waiter that a pod is, or is part of."""
        gang = self.gang_cache.of(record)
        if not gang or self.attempts.is_free(record):
            return record.uid
        return self.gang_cache.group(gang)[0].key

    def still_waits(self, waiter: Waiter) -> bool:
        """Return whether none of its pods has been placed or deleted since the last review."""
        return all(
            (now := self.records.get(record.uid))
            and now.is_waiting
            and not self.cache.node_of(record.uid)
            for record in waiter.pods
        )

    def gives_way(self, record: PodRecord, waiter: Waiter) -> bool:
        """Return whether a pod is sure to be evicted, once that would let the waiter start."""
        pod = record.pod
        return (
            pod.priority < waiter.pods[0].pod.priority  # quick; the next reads all of its pods
            and pod.priority < waiter.priority
            and self.gang_cache.args.enable_preemption
            and waiter.may_preempt
            and pod.is_preemptible
            and not (self.gang_cache.of(record) or self.budgets.covering(pod))
            and not guarantees.is_guaranteed_against(self.quota_manager, record, waiter.pods[0])
        )

    def may_gather(self, waiter: Waiter) -> bool:
        now_s = self.cache.now_s
        if self._gathered_s.get(waiter.uid, 0) >= self.gang_cache.args.gather_timeout:
            self._gathered_s.pop(waiter.uid, None)
            self._gather_rests.begin(waiter.uid, now_s)
            self._namespace_rests.begin(waiter.namespace, now_s)
            return False
        return not (
            self._gather_rests.is_resting(waiter.uid, now_s)
            or self._namespace_rests.is_resting(waiter.namespace, now_s)
            or self.search_rests.is_resting(waiter.shape, now_s)
        )

    def network_of(self, group: Sequence[Gang]) -> GangNetwork | None:
        specs = [gang.network for gang in group if gang.network and not gang.network.problem]
        rules = [rule for spec in specs for rule in spec.rules]
        return GangNetwork(rules, self.topology, self.cache) if specs else None

    def anchors_of(self, group: Sequence[Gang]) -> list[str]:
        """Return the nodes that a group's pods are on, or are assumed on."""
        uids = (u for gang in group for u, r in gang.members.items() if not r.pod.is_leaving)
        return sorted(set(filter(None, map(self.cache.node_of, uids))))

    def trial(self, holds: Holds) -> ClusterTrial:
        capacity = self.quota_manager.forest.capacity
        return ClusterTrial(self._evaluator, self._packer, holds, capacity, self.effort)

    def trial_for(self, waiter: Waiter) -> ClusterTrial:
        """Return a trial with the holds that a waiter must respect, if pods are to leave for it."""
        places = {other.key: other.place for other in self.waiters}

        def is_ahead(hold: Hold) -> bool:
            key = hold.waiter.key
            is_earlier = places.get(key, 0) < places.get(waiter.key, math.inf)
            return key != waiter.key and (is_earlier or hold.kind is not HoldKind.GATHERING)

        return self.trial(self.holds.only(is_ahead))

    def lone(self, record: PodRecord) -> Waiter:
        """Return the waiter for a pod that is in no gang, or whose gang has started."""
        waiter = Waiter(record.uid, record.uid, [record])
        if (gang := self.gang_cache.of(record)) and (
            network := self.network_of(group := self.gang_cache.group(gang))
        ):
            waiter.network = network
            waiter.anchors = self.anchors_of(group)
        return waiter

    def may_clear_for(self, waiter: Waiter) -> bool:
        """Return whether pods may be evicted or moved for a waiter now."""
        hold = self.holds.get(waiter.key)
        now_s = self.cache.now_s
        return (
            self.still_waits(waiter)
            and not (hold and hold.kind is not HoldKind.GATHERING)
            and not self.clearing_rests.is_resting(waiter.uid, now_s)
            and not self.promise_rests.is_resting(waiter.uid, now_s)
            and all(gang.failures < 2 for gang in waiter.group)  # room is not what it lacks
        )

    # --- Updates ---

    def set_pod(self, uid: str, old: PodRecord | None, new: PodRecord | None) -> None:
        if self.gang_cache.set_pod(uid, new):
            if new and not self.gang_cache.of(new):  # it has left its gang
                self.quota_manager.park([uid], False)
            if not (old and new and old.is_waiting == new.is_waiting):
                self._review_within(_SOON_S)
            self.attempts.note_refusal(old, new)
        if not (new and new.is_waiting):
            self._refused.discard(uid)
            self.preemptors.discard(uid)
            self.release(uid, used=new.pod.node if new else "")
        elif new.refusal and uid not in self._refused:
            self._refused.add(uid)
            self._review_within(_SOON_S)

    def set_topology(self, topology: NetworkTopology | None) -> None:
        self.topology = topology or NetworkTopology()
        self._review_within(0)

    def clear_for(self, waiter: Waiter, clearing: Clearing, within_s: float) -> None:
        """Keep the room that pods are about to leave for a waiter."""
        now_s = self.cache.now_s
        victims = [uid for victim in clearing.victims for uid in victim.uids]
        self.release(waiter.key)
        self.holds.add(
            Hold(waiter, HoldKind.CLEARING, clearing.places, now_s, now_s + within_s, True, victims)
        )

    def release(self, key: str, used: str = "") -> None:
        """Drop a waiter's hold. `used` is a node that it has gone to, where nothing comes free."""
        if hold := self.holds.remove(key):
            self.cache.freed.update(hold.pods_by_node.keys() - {used})

    def advance(self) -> None:
        self.attempts.advance()
        if self.cache.now_s >= max(self._review_at_s, self._not_before_s):
            self.review()
        else:
            self.hand_out_freed_room()

    def hand_out_freed_room(self) -> None:
        """Call this before any pod is filtered, or that pod would take the room out of turn."""
        if self.cache.freed and self.waiters:
            holders = (hold.waiter for hold in self.holds if not hold.attempt)
            self._run_round(self._in_turn(holders), is_full=False)

    def _in_turn(self, holders: Iterable[Waiter]) -> list[Waiter]:
        """Return those that a quick round serves: the head of the line, and all that hold room."""
        waiters = {waiter.key: waiter for waiter in (*holders, *self._head)}
        return sorted(waiters.values(), key=lambda waiter: waiter.place)

    def review(self) -> None:
        """Put the line in order again, and hold a full round."""
        now_s = self.cache.now_s
        self.effort.checks = 0
        self._review_at_s = now_s + _REVIEW_S
        self._count_gathering_time()
        waiters = [*self._waiting_groups(), *self._lone_pods()]
        self.effort.checks += _CHECKS_A_WAITER * len(waiters)
        self.waiters = in_order(waiters, self.quota_manager, self.attempts.penalty)
        self._head = [waiter for waiter in self.waiters if not waiter.obstacle][:_HEAD_LENGTH]
        self._forget_those_gone()
        self._run_round(self.waiters, is_full=True)
        self._not_before_s = now_s + self.effort.checks / _CHECKS_A_SECOND

    def serve_alone(self, group: list[Gang]) -> None:
        """Give a group its turn as if nobody else waited. With none, drop every hold."""
        waiter = self.waiter_for(group) if group else None
        self._run_round([waiter] if waiter else [], is_full=True)

    def _review_within(self, delay_s: float) -> None:
        self._review_at_s = min(self._review_at_s, self.cache.now_s + delay_s)

    def _run_round(self, waiters: Sequence[Waiter], *, is_full: bool) -> None:
        freed = self.cache.freed
        self.cache.freed = set()
        this_round = Round(self, freed, is_full=is_full)
        for waiter in waiters:
            try:
                this_round.serve(waiter)
            except Exception as error:
                self.cache.on_fault(waiter.title, error)
                waiter.tell(f"internal fault: {error!r}", is_gated=True)
        released = self.holds.by_node.keys() - this_round.holds.by_node.keys()
        self.holds = this_round.holds
        self.cache.changed |= released  # pods that were kept off them are tried again
        self.cache.freed |= released

    def _count_gathering_time(self) -> None:
        """Time counts only while a waiter gathers, and not while another has passed it."""
        now_s = self.cache.now_s
        for uid in (hold.waiter.uid for hold in self.holds if hold.kind is HoldKind.GATHERING):
            self._gathered_s[uid] = self._gathered_s.get(uid, 0) + now_s - self._reviewed_s
        self._reviewed_s = now_s

    def _forget_those_gone(self) -> None:
        now_s = self.cache.now_s
        present = {waiter.uid for waiter in self.waiters}
        self._gathered_s = {k: s for k, s in self._gathered_s.items() if k in present}
        for rests in (self.promise_rests, self.clearing_rests, self._gather_rests):
            rests.prune(now_s, present)
        self.search_rests.prune(now_s)
        self._namespace_rests.prune(now_s)

    # --- Who is in line ---

    def _lone_pods(self) -> Iterator[Waiter]:
        scheduler = self.cache.config.scheduler_name
        obstacles: dict[object, str] = {}  # a workload's pods are alike
        for record in map(self.records.__getitem__, self._refused):
            pod = record.pod
            is_ours = record.scheduler == scheduler and keys.STANDS_FOR not in pod.labels
            if not is_ours or pod.requirements.problem or self.cache.node_of(record.uid):
                continue
            if self.attempts.is_free(record):
                waiter = self.lone(record)
                charge = self.quota_manager.charge_for(record)
                alike = charge.label_and_namespace, charge.is_non_preemptible, waiter.shape
                if alike not in obstacles:
                    obstacles[alike] = self.quota_manager.cause_of_waiting([record])
                waiter.obstacle = obstacles[alike]
                yield waiter

    def _waiting_groups(self) -> Iterator[Waiter]:
        seen = set()
        for gang in list(self.gang_cache.gangs.values()):
            if not self.gang_cache.candidates(gang):
                continue
            group = self.gang_cache.group(gang)
            self.effort.checks += _CHECKS_A_WAITER * len(group)
            if self.gang_cache.is_free(gang):
                self.quota_manager.park(gang.members, False)
            elif (key := tuple(member.key for member in group)) not in seen:
                seen.add(key)
                try:
                    yield from filter(None, [self.waiter_for(group)])
                except Exception as error:
                    self.cache.on_fault(f"gang {group[0].key}", error)
                    tell(group, f"internal fault: {error!r}", is_gated=True)

    def waiter_for(self, group: list[Gang]) -> Waiter | None:
        """Return a group's waiter, or None if the group is not ready to join the line."""
        quota_manager = self.quota_manager
        uids = [uid for gang in group for uid in gang.members]
        network = self.network_of(group)
        lack = next(filter(None, map(self.gang_cache.lack, group)), "")
        if lack := lack or (network.problem if network else ""):
            quota_manager.park(uids, True)
            tell(group, lack, is_gated=True)
            return None
        quota_manager.park(uids, False)
        if not (least := self.attempts.least(group)):
            return None
        uid = min(record.uid for gang in group for record in self.gang_cache.candidates(gang))
        waiter = Waiter(group[0].key, uid, least, group, network)
        waiter.anchors = self.anchors_of(group) if network else ()
        if not self.attempts.attempt_of(group[0]):
            waiter.obstacle = quota_manager.cause_of_waiting(least)
        if waiter.obstacle:
            # Else two groups could split the cluster between their quotas, and neither start.
            # What is within a min is owed, though, and borrowers must not take it again.
            quota_manager.park(uids, not guarantees.claim_of(quota_manager, least))
            waiter.tell(waiter.obstacle, is_gated=False)
        return waiter
