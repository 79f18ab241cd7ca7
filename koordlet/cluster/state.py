"""The leader's view of the cluster. It enters each pod in the cache, its quota and the line."""

from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass, replace

from koordlet.api import keys
from koordlet.api.resource_claims import ResourceClaim
from koordlet.cluster.cache.pod_records import PodRecord, remove_from_index
from koordlet.cluster.cache.pods import PodRequirements
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.config import SchedulerConfig
from koordlet.cluster.gang.attempts import GangAttempts
from koordlet.cluster.gang.cache import GangCache
from koordlet.cluster.gang.spec import gang_of
from koordlet.cluster.packing.packer import Packer
from koordlet.cluster.queue.line import WaitingLine
from koordlet.cluster.quota.claims import SliceSummary
from koordlet.cluster.quota.gpus import GpuKinds, offered
from koordlet.cluster.quota.manager import QuotaManager
from koordlet.cluster.scheduler.evaluator import NodeEvaluator
from koordlet.cluster.scheduler.filters import Refusal
from koordlet.model.allocation import Allocation
from koordlet.model.manifests.objects import Json

_RESIZE_S = 5  # by then the informer shows a resize, or another webhook has refused it


@dataclass(frozen=True, slots=True)
class _Resize:
    requirements: PodRequirements
    until_s: float


class ClusterState:
    def __init__(self, config: SchedulerConfig, now_s: float) -> None:
        self.cache = SchedulerCache(config, now_s)
        self.evaluator = NodeEvaluator(self.cache)
        self.quota_manager = QuotaManager(config.quota, config.trusted_namespaces)
        self.gang_cache = GangCache(config.gangs, config.scheduler_name)
        self.gang_attempts = GangAttempts(self.gang_cache, self.cache)
        self.packer = Packer(self.cache)
        self.records: dict[str, PodRecord] = {}  # by UID, as are the sets below
        self.line = WaitingLine(
            self.records, self.evaluator, self.packer, self.gang_attempts, self.quota_manager
        )
        self.controlled: dict[str, set[str]] = defaultdict(set)  # by their controller's UID
        self.gated: set[str] = set()  # the pods that have our scheduling gate
        self.node_managers: set[str] = set()
        self.with_ignored_annotations: set[str] = set()
        self._cards: Counter[GpuKinds] = Counter()  # how many nodes have each kind
        self._resizes: dict[str, _Resize] = {}
        self.cache.on_placement_change = self._charge

    def has_quota_or_gang(self, record: PodRecord) -> bool:
        """Return whether a quota or a gang could hold the pod back."""
        return bool(gang_of(record)) or self.quota_manager.is_limited(record)

    def objection(self, record: PodRecord) -> Refusal | None:
        """Return why a pod's gang or quota keeps it off every node, if one does."""
        if waits := self.gang_attempts.objection(record):
            return Refusal(waits, is_unresolvable=True)
        if cause := self.quota_manager.cause_of_waiting([record]):
            return Refusal(cause, is_unresolvable=True)
        return None

    def admit_resize(self, resized: PodRecord, *, is_dry_run: bool) -> str:
        """Return why a pod's quota refuses a resize. Otherwise charge it at once, and return ""."""
        uid = resized.uid
        quota_manager = self.quota_manager
        if not ((before := quota_manager.charges.get(uid)) and before.is_placed):
            return ""  # it is yet to be admitted at all
        if not Counter(resized.pod.requirements.requests) - Counter(before.amounts):
            return ""  # what it gives back is free only once that has happened
        earlier = self._resizes.get(uid)
        self._set_resize(uid, _Resize(resized.pod.requirements, self.cache.now_s + _RESIZE_S))
        excess = None
        if not quota_manager.forest.problem(before.quota):
            excess = quota_manager.excess_after_growth(before, quota_manager.charges[uid])
        if excess or is_dry_run:
            self._set_resize(uid, earlier)
        return f"its quota is short: {excess}" if excess else ""

    def advance(self, now_s: float) -> None:
        self.cache.advance(now_s)
        self.evaluator.expire_loads()
        for uid in [uid for uid, resize in self._resizes.items() if resize.until_s <= now_s]:
            self._set_resize(uid, None)

    def _set_resize(self, uid: str, resize: _Resize | None) -> None:
        self._resizes.pop(uid, None)
        if resize:
            self._resizes[uid] = resize
        self._charge(uid)

    def set_pod(
        self, uid: str, record: PodRecord | None, allocation: Allocation | None = None
    ) -> None:
        """`allocation` is for a bound pod whose annotations do not name it, as in a simulation."""
        self._index_pod(uid, record)
        node_before = self.cache.node_of(uid)
        if not record or record.is_finished:
            self.cache.set_pod(uid, None)
        elif record.pod.node:
            self.cache.set_pod(uid, record.pod, allocation)
        if self.cache.node_of(uid) == node_before:  # else the cache has had it charged
            self._charge(uid)

    def keep_only(self, listed: Set[str]) -> None:
        """Remove the pods that a full list lacks."""
        self.cache.keep_only(listed)
        for uid in self.records.keys() - listed:
            self._index_pod(uid, None)
            self._charge(uid)

    def set_object(self, kind: str, name: str, slim: Json | None) -> None:
        old = self.cache.properties(name)
        self.cache.set_object(kind, name, slim)
        if (new := self.cache.properties(name)) is not old:
            self.quota_manager.add_capacity(offered(old.allocatable) if old else {}, -1)
            self.quota_manager.add_capacity(offered(new.allocatable) if new else {}, 1)
            self._change_cards(name, GpuKinds.of(old), GpuKinds.of(new))

    def set_claim(self, uid: str, claim: ResourceClaim | None) -> None:
        for pod_uid in self.quota_manager.claims.set_claim(uid, claim):
            self.quota_manager.revision += 1  # a pod may have waited for the claim to be seen
            self._charge(pod_uid)

    def set_device_class(self, name: str, driver: str | None) -> None:
        accounts = self.quota_manager.claims
        accounts.classes.pop(name, None)
        if driver:
            accounts.classes[name] = driver
        for uid in accounts.pods:
            self._charge(uid)

    def set_slice(self, name: str, new: SliceSummary | None) -> None:
        """Our DRA drivers' devices add to what the cluster has for quotas to divide."""
        accounts = self.quota_manager.claims
        old = accounts.slices.get(name)
        if old == new or not (summary := new or old):
            return
        before = accounts.cards_on(summary.node)
        accounts.set_slice(name, new)
        self.quota_manager.add_capacity(old.amounts if old else {}, -1)
        self.quota_manager.add_capacity(new.amounts if new else {}, 1)
        self._change_cards(summary.node, before, accounts.cards_on(summary.node))

    def _change_cards(self, node: str, old: GpuKinds, new: GpuKinds) -> None:
        """Charge GPU pods again after a node's GPUs change, as a share depends on a card's size."""
        if old == new:
            return
        self._cards += Counter({new: 1, old: -1})
        before = self.quota_manager.cards
        self.quota_manager.cards = GpuKinds.union(self._cards)
        for uid in list(
            self.cache.pods_on(node) if before == self.quota_manager.cards else self.records
        ):
            if (record := self.records.get(uid)) and _has_devices(record):
                self._charge(uid)

    def _index_pod(self, uid: str, record: PodRecord | None) -> None:
        if (old := self.records.pop(uid, None)) and old.controller:
            remove_from_index(self.controlled, old.controller["uid"], uid)
        self.gated.discard(uid)
        self.node_managers.discard(uid)
        self.with_ignored_annotations.discard(uid)
        if record:
            self.records[uid] = record
            if record.controller:
                self.controlled[record.controller["uid"]].add(uid)
            if keys.GANG_GATE in record.gates:
                self.gated.add(uid)
            if not record.is_finished and (
                record.ignored or keys.GANG_NETWORK in record.annotations
            ):
                self.with_ignored_annotations.add(uid)
            is_trusted = record.pod.namespace in self.cache.config.trusted_namespaces
            if is_trusted and record.pod.labels.get(keys.COMPONENT) == "node-manager":
                self.node_managers.add(uid)
        self.packer.set_pod(uid, old, record)
        self.line.set_pod(uid, old, record)

    def _charge(self, uid: str) -> None:
        """Update a pod's charge. It counts as used exactly while the cache has it on a node."""
        record = self.records.get(uid)
        node_name = self.cache.node_of(uid)
        cards = None
        if record and (resize := self._resizes.get(uid)):
            record = replace(record, pod=replace(record.pod, requirements=resize.requirements))
        accounts = self.quota_manager.claims
        if record and _has_devices(record) and (properties := self.cache.properties(node_name)):
            cards = GpuKinds.union((GpuKinds.of(properties), accounts.cards_on(node_name)))
        sharers = accounts.set_pod(uid, record, is_placed=bool(node_name))
        self.quota_manager.set_pod(uid, record, is_placed=bool(node_name), cards=cards)
        for other in sharers:
            self._charge(other)


def _has_devices(record: PodRecord) -> bool:
    return record.pod.requirements.needs_devices or bool(record.resource_claims)
