"""The readings that every resource starts from: who is active, and how long each has waited."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from koordlet.collectors.metric_store import Snapshot
from koordlet.collectors.usage import growth
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters import cgroup_stats
from koordlet.model.node import NodeState
from koordlet.model.sample import Counters
from koordlet.node.controllers.workloads import Workload

_SURVEY_S = 15  # between readings of workloads that seem to rest
_ACTIVE_CPUS = 0.001
_STALLED_SHARE = 0.01
_STAYS_ACTIVE_S = 20
_TURNS = 50


class Waits(NamedTuple):
    """Seconds in which some of a cgroup's tasks waited. None without pressure files."""

    cpu_s: float | None
    memory_s: float | None
    io_s: float | None


@dataclass(frozen=True, slots=True)
class Readings:
    """What was measured on the node in one window of time, which is usually two seconds."""

    node: NodeState
    seen: Snapshot
    at_s: float
    elapsed_s: float
    workloads: Sequence[Workload]  # pods, host applications and systemd units
    active: Sequence[Workload]  # those that have run or waited lately
    # A few idle workloads, in turn. Their counters are read now and then, so that hours of slow
    # growth do not look like a flood when one of them becomes active.
    resting: Sequence[Workload]
    # An active workload has ended, so its counters are gone. I/O and traffic that no counter
    # explains may then be that workload's, and must not be blamed on the system.
    has_one_ended: bool
    waits: Mapping[str, Waits]  # in the window, by cgroup. Units have none.
    counters: Sequence[Mapping[str, Counters]]  # the samples at its end, by cgroup
    earlier: Sequence[Mapping[str, Counters]]  # and at its start

    def latest(self, cgroup: str) -> Counters | None:
        return _find(self.counters, cgroup)

    def grown(self, cgroup: str, field: str) -> float:
        """Return how much one of a cgroup's counters has grown, or 0 if that is not known."""
        now = self.latest(cgroup)
        before = _find(self.earlier, cgroup)
        return (now and before and growth(getattr(now, field), getattr(before, field))) or 0


def _find(samples: Sequence[Mapping[str, Counters]], cgroup: str) -> Counters | None:
    for sample in samples:
        if counters := sample.get(cgroup):
            return counters
    return None


class WindowReader:
    """Most pods of a full node rest. Reading only the others keeps a window cheap."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._unit_counters = cgroup_stats.counters(cgroups, most_open=0, trust_s=_SURVEY_S)
        self._active_waits = cgroup_stats.all_stall_times(cgroups, most_open=96)
        self._all_waits = cgroup_stats.all_stall_times(cgroups, most_open=0)
        self._totals: dict[str, tuple[float, Sequence[float | None]]] = {}  # by cgroup
        self._active_s: dict[str, float] = {}  # when each cgroup last was
        self._surveyed_s = -float("inf")
        self._turn = 0
        self._last: tuple[float, Sequence[Mapping[str, Counters]]] | None = None

    def read(
        self, node: NodeState, seen: Snapshot, workloads: Sequence[Workload], now_s: float
    ) -> Readings | None:
        """Close a window. The first call only opens one. It blocks."""
        units = [workload.cgroup for workload in workloads if not workload.owner]
        counters = seen.tick.counters, self._unit_counters.read(units)
        then_s, earlier = self._last or (now_s, ())
        self._last = (now_s, counters)
        elapsed_s = now_s - then_s

        for workload in workloads:
            now = _find(counters, workload.cgroup)
            before = _find(earlier, workload.cgroup)
            used_s = now and growth(now.cpu_s, before.cpu_s if before else 0)
            if (used_s or 0) > _ACTIVE_CPUS * elapsed_s:
                self._active_s[workload.cgroup] = now_s
        victims = [workload.cgroup for workload in workloads if workload.owner]
        waits = self._read_waits(victims, now_s, elapsed_s)
        present = {workload.cgroup for workload in workloads}
        has_one_ended = not present.issuperset(self._active_s)
        self._active_s = {
            cgroup: at_s
            for cgroup, at_s in self._active_s.items()
            if cgroup in present and now_s - at_s < _STAYS_ACTIVE_S
        }
        active = [workload for workload in workloads if workload.cgroup in self._active_s]
        if not elapsed_s:
            return None
        self._turn = (self._turn + 1) % _TURNS
        in_turn = workloads[self._turn :: _TURNS]
        resting = [workload for workload in in_turn if workload.cgroup not in self._active_s]
        return Readings(
            node=node,
            seen=seen,
            at_s=now_s,
            elapsed_s=elapsed_s,
            workloads=workloads,
            active=active,
            resting=resting,
            has_one_ended=has_one_ended,
            waits=waits,
            counters=counters,
            earlier=earlier,
        )

    def _read_waits(
        self, cgroups: Sequence[str], now_s: float, elapsed_s: float
    ) -> dict[str, Waits]:
        """Return the active cgroups' waits. One that is stuck uses no CPU, so surveys find it."""
        last = self._totals
        if now_s - self._surveyed_s > _SURVEY_S:
            self._surveyed_s = now_s
            self._totals = {}
            totals = self._all_waits.read(cgroups)
        else:
            due = [key for key in cgroups if key in self._active_s or key not in last]
            totals = self._active_waits.read(due)
        waits = {}
        for cgroup, now in totals.items():
            then_s, before = last.get(cgroup, (now_s, now))
            self._totals[cgroup] = (now_s, now)
            grown = list(map(growth, now, before))
            if max(seconds or 0 for seconds in grown) > _STALLED_SHARE * (now_s - then_s):
                self._active_s[cgroup] = now_s
            if cgroup in self._active_s and then_s < now_s:
                # A cgroup that rested until now has done nearly all of its waiting in this window.
                waits[cgroup] = Waits(*(wait_s and min(wait_s, elapsed_s) for wait_s in grown))
        return waits
