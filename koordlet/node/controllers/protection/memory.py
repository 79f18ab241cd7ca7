"""Hold batch work to the memory that services leave, and say when some of it must be evicted."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.quantity import round_bytes
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters import cgroup_stats
from koordlet.host.meters.machine import NodeMeter
from koordlet.model import controls, layout
from koordlet.model.controller_output import NEW_POD, BatchLimits, Limit
from koordlet.model.node import NodeState
from koordlet.model.sample import Counters
from koordlet.node.apply.journal import EntryKind, Journal
from koordlet.node.controllers.protection.loop import Decision, ProtectionInputs
from koordlet.node.controllers.protection.memory_facts import FactFinder, MemoryFacts
from koordlet.qos import eviction
from koordlet.qos.eviction import Need
from koordlet.qos.protection import memory, memory_room
from koordlet.qos.protection.memory_room import MIB, BatchRoom, Holder, WorkingSet
from koordlet.qos.tenant import besteffort_cgroup

_THE_NODE = "/"
_WITHOUT_BATCH_S = 2
_LOOK_AHEAD_S = 0.5  # until the next reading, and an eviction that follows from it
_FASTEST_GROWTH = 16384 * MIB  # a second
_TIME_TO_EVICT_S = 5
_STARVED_S = 60  # after the room was last full
_MOST_FOR_UNKNOWN_REQUESTS = 0.5  # the share of the capacity that such services' cache may keep
_NEAR_ITS_LIMIT = 0.9


class _Domain(NamedTuple):
    """The node, or a cgroup whose limit services and batch work share, as it was last seen."""

    at_s: float
    anonymous: float
    room: BatchRoom
    batch: float  # its anonymous memory


class MemoryController:
    feature = memory.FEATURE

    def __init__(self, cgroups: Cgroups, machine: NodeMeter, journal: Journal) -> None:
        self._cgroups = cgroups
        self._machine = machine
        self._journal = journal
        self._domain_counters = cgroup_stats.counters(cgroups, most_open=16)
        self._counters = cgroup_stats.counters(cgroups, most_open=0)
        self.reset()

    def reset(self) -> Decision:
        self._facts = FactFinder(self._cgroups)
        self._tick: object = None
        self._decided_s = self._last_full_s = -math.inf
        self._full_since_s: float | None = None
        self._capacities: dict[str, float] = {}
        self._domains: dict[str, _Domain] = {}
        self._working_sets: dict[str, WorkingSet] = {}
        self._caches: dict[str, float] = {}  # what each service keeps
        self._unsampled: Mapping[str, Counters] = {}
        self._decision = Decision(BatchLimits())
        self.need: Need | None = None  # what must be evicted now
        return self._decision

    def stop(self, inputs: ProtectionInputs) -> Decision:
        """Lift the besteffort directory's limit, as a pod that is not batch may start there."""
        besteffort = besteffort_cgroup(inputs.node)
        limits = inputs.node.controller_output.batch.memory
        return Decision(
            BatchLimits(memory={key: limit for key, limit in limits.items() if key != besteffort})
        )

    def step(self, inputs: ProtectionInputs) -> Decision:
        """Decide after each of the collectors' samples, and at once when memory grows fast."""
        workloads = inputs.workloads
        tick = inputs.seen.tick
        if not workloads.batch and inputs.now_s - self._decided_s < _WITHOUT_BATCH_S:
            return self._decision
        has_changed = self._facts.is_behind(workloads)
        facts = self._facts.facts_of(inputs.node, workloads)
        if is_sampled := tick is not self._tick:
            self._tick = tick
            self._capacities = dict(self._find_capacities(inputs.node, facts))
            self._follow_services(inputs, facts)
        spare = min(
            (domain.room.size - domain.batch for domain in self._domains.values()), default=0
        )
        is_safe = spare > _FASTEST_GROWTH * (inputs.now_s - self._decided_s)
        if is_safe and not (is_sampled or has_changed):
            return self._decision
        anonymous = self._anonymous()
        if self._is_running_away(anonymous):  # then the collectors' sample is too old
            counters = self._counters.read([workload.cgroup for workload in workloads.batch])
            self._decision = self._decide(inputs, facts, anonymous, counters)
        elif is_sampled or has_changed:
            self._decision = self._decide(inputs, facts, anonymous, tick.counters)
        return self._decision

    # --- Measuring ---

    def _find_capacities(self, node: NodeState, facts: MemoryFacts) -> Iterator[tuple[str, float]]:
        kubepods = node.host.kubepods
        for cgroup in facts.above:
            limit_controls = controls.MEMORY_LIMIT, controls.MEMORY_HIGH
            theirs = (
                control
                for control in limit_controls
                if not self._journal.get((cgroup, control, EntryKind.FILE))
            )
            texts = (self._cgroups.read(cgroup, control) for control in theirs)
            limits = [int(text) for text in texts if text and text.isdecimal()]
            # The kubelet evicts when pods use more than is allocatable, which is under their limit.
            allocatable = node.listing.allocatable.get(keys.MEMORY)
            if allocatable and kubepods and cgroup == kubepods.path:
                limits.append(allocatable)
            if limits:
                yield cgroup, min(limits)
        if node.host.memory_bytes:
            yield _THE_NODE, node.host.memory_bytes

    def _follow_services(self, inputs: ProtectionInputs, facts: MemoryFacts) -> None:
        tick = inputs.seen.tick
        earlier = self._unsampled
        known = self._working_sets
        self._unsampled = self._counters.read(facts.unsampled)
        self._working_sets = {}
        self._caches = {}
        is_marked = self._machine.marks_cache_active()
        for cgroup, request in facts.requests.items():
            if now := tick.counters.get(cgroup) or self._unsampled.get(cgroup):
                before = tick.earlier.get(cgroup) or earlier.get(cgroup)
                last = known.get(cgroup, WorkingSet())
                used = memory_room.working_set(last, now, before, inactive_is_unused=is_marked)
                self._working_sets[cgroup] = used
                anonymous = now.anonymous_bytes or 0
                self._caches[cgroup] = memory_room.protected_cache(used, anonymous, request)

    def _anonymous(self) -> dict[str, float]:
        """Return each domain's anonymous memory."""
        sweep_result = self._domain_counters.read(
            [key for key in self._capacities if key != _THE_NODE]
        )
        sizes = {key: counters.anonymous_bytes for key, counters in sweep_result.items()}
        if _THE_NODE in self._capacities:
            sizes[_THE_NODE] = self._machine.anonymous_bytes()
        return {key: size for key, size in sizes.items() if size is not None}

    def _is_running_away(self, anonymous: Mapping[str, float]) -> bool:
        return self._full_since_s is not None or any(
            abs(anonymous.get(key, last.anonymous) - last.anonymous)
            > max((last.room.size - last.batch) / 16, 2 * MIB)
            for key, last in self._domains.items()
        )

    # --- Deciding ---

    def _decide(
        self,
        inputs: ProtectionInputs,
        facts: MemoryFacts,
        anonymous: Mapping[str, float],
        counters: Mapping[str, Counters],
    ) -> Decision:
        node = inputs.node
        now_s = inputs.now_s
        holders = {
            key: _holder(counters.get(key), key in facts.evictable) for key in facts.own_limits
        }
        holders[NEW_POD] = Holder(0, 0)
        besteffort = facts.besteffort if facts.besteffort not in self._capacities else None
        wanted: dict[str, tuple[float, str]] = {}
        earlier = self._domains
        self._domains = {}
        needs = []
        for key, size in anonymous.items():
            inside = {name: holder for name, holder in holders.items() if _is_in(name, key, node)}
            batch = sum(holder.anonymous for holder in inside.values())
            room = self._room(key, max(size - batch, 0), facts)
            self._domains[key] = _Domain(now_s, size, room, batch)
            reason = _format_room(room, key)
            shares = memory_room.share_out(room.size, inside)
            if besteffort and layout.is_within(besteffort, key):
                shares[besteffort] = memory_room.share_out(room.size, _joined(inside, besteffort))[
                    besteffort
                ]
            for name, limit in shares.items():
                wanted[name] = min(wanted.get(name, (math.inf, "")), (limit, reason))
            last = earlier.get(key)
            rate = (batch - last.batch) / (now_s - last.at_s) if last and now_s > last.at_s else 0
            if excess := memory_room.excess(room.size, batch, rate * _LOOK_AHEAD_S):
                needs.append((rate > 0, _need(excess, reason, inside, inputs)))

        # Unless batch work is growing, it must be so twice: counters read apart can disagree.
        sure = [need for is_growing, need in needs if is_growing or self._full_since_s is not None]
        self.need = max(sure, key=lambda need: need.amount, default=None)
        self._full_since_s = (self._full_since_s or now_s) if needs else None
        self._last_full_s = now_s if sure else self._last_full_s
        self._decided_s = now_s
        if besteffort:
            holders[besteffort] = _joined(holders, besteffort)[besteffort]
        return self._limits(inputs, wanted, holders, facts)

    def _room(self, domain: str, others_anonymous: float, facts: MemoryFacts) -> BatchRoom:
        capacity = self._capacities[domain]
        home = f"{domain.rstrip('/')}/"
        requested = unknown = 0.0
        for cgroup, size in self._caches.items():
            if cgroup.startswith(home) and cgroup in facts.requests:
                if facts.requests[cgroup] is None:
                    unknown += size
                else:
                    requested += size
        unknown = min(unknown, _MOST_FOR_UNKNOWN_REQUESTS * capacity)
        return BatchRoom(capacity, others_anonymous, requested + unknown)

    def _limits(
        self,
        inputs: ProtectionInputs,
        wanted: Mapping[str, tuple[float, str]],
        holders: Mapping[str, Holder],
        facts: MemoryFacts,
    ) -> Decision:
        old = inputs.node.controller_output.batch.memory
        limits = {}
        actions = set[str]()
        # On cgroup v1 a close limit kills, and would choose the victim in our place.
        is_v2 = inputs.node.host.cgroup_version == 2
        is_evicting = not is_v2 and self._full_since_s is not None
        is_evicting = is_evicting and inputs.now_s - (self._full_since_s or 0) < _TIME_TO_EVICT_S
        for cgroup, (size, reason) in wanted.items():
            holder = holders[cgroup]
            own_limit = facts.own_limits.get(cgroup) or math.inf
            last = old[cgroup].value if cgroup in old else None
            if last and is_evicting and cgroup in facts.evictable:
                limit = last
            else:
                limit = memory_room.next_limit(last, size, holder, can_be_passed=is_v2)
            limits[cgroup] = Limit(int(min(limit, own_limit)), reason)
            if limit < own_limit and holder.anonymous + holder.cache > _NEAR_ITS_LIMIT * limit:
                actions.add(reason)
        actions.update([self.need.reason] if self.need else ())
        is_starved = inputs.now_s - self._last_full_s < _STARVED_S
        starved = [workload.owner for workload in inputs.workloads.batch] if is_starved else []
        return Decision(BatchLimits(memory=limits), sorted(actions), starved)


def _holder(now: Counters | None, is_evictable: bool) -> Holder:
    sizes = (now.anonymous_bytes or 0, now.cache_bytes or 0) if now else (0, 0)
    return Holder(*sizes, is_evictable)


def _joined(holders: Mapping[str, Holder], besteffort: str) -> dict[str, Holder]:
    """Return the holders, with those in the besteffort directory counted as one."""
    outside = {
        key: holder for key, holder in holders.items() if not key.startswith(f"{besteffort}/")
    }
    inside = [holder for key, holder in holders.items() if key not in outside]
    sizes = sum(holder.anonymous for holder in inside), sum(holder.cache for holder in inside)
    return outside | {besteffort: Holder(*sizes)}


def _is_in(cgroup: str, domain: str, node: NodeState) -> bool:
    if cgroup == NEW_POD:
        cgroup = node.host.kubepods.path if node.host.kubepods else "/"
    return layout.is_within(cgroup, domain)


def _need(excess: float, room: str, batch: Mapping[str, Holder], inputs: ProtectionInputs) -> Need:
    held = round_bytes(sum(holder.anonymous for holder in batch.values()))
    pods = [
        (workload.pod, batch[workload.cgroup].anonymous)
        for workload in inputs.workloads.batch
        if workload.pod and workload.pod.containers and workload.cgroup in batch
    ]
    reason = f"{room}; batch work holds {held} that cannot be reclaimed"
    return eviction.for_protection(pods, excess, reason, inputs.node)


def _format_room(room: BatchRoom, domain: str) -> str:
    title = "the node" if domain == _THE_NODE else domain.rpartition("/")[2]
    return (
        f"batch work has {round_bytes(room.size)} of the {round_bytes(room.capacity)} of {title}:"
        f" other work holds {round_bytes(room.others_anonymous)},"
        f" services use {round_bytes(room.services_cache)} of page cache,"
        f" and {round_bytes(room.margin)} is kept free"
    )
