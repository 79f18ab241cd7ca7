"""How much CPU best-effort work may use, from one measurement to the next. All in millicores.

Cuts come at once, because a service is already suffering. Growth is gradual, so that a lull does
not invite the next spike.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

LEAST_MILLIS = 20  # a starved task may hold a lock that a service needs
_HOLD_S = 1.0  # after a cut
_PACE_S = 0.5  # between other changes
_LEAST_JOLT_MILLIS = 250  # counters move a scheduler tick at a time, so less may be noise


@dataclass(frozen=True, slots=True)
class BudgetBounds:
    capacity: int
    least: int  # best-effort work keeps this much, come what may

    def legal(self, millis: float) -> int:
        return min(max(round(millis), self.least, LEAST_MILLIS), self.capacity)


@dataclass(frozen=True, slots=True)
class CpuBudget:
    millis: int
    level: float  # where it is heading: it follows the mean down, and climbs a tenth a second
    at_s: float
    change_due_s: float = 0
    room: float = math.inf  # in the instant before


def by_use(
    last: CpuBudget | None, terms: BudgetBounds, room_now: float, room_mean: float, now_s: float
) -> CpuBudget:
    """Return the next budget, from what the threshold leaves now and over the last second."""
    if last is None:
        return CpuBudget(terms.legal(room_mean), terms.legal(room_mean), now_s)
    tenth = terms.capacity / 10
    level = min(terms.legal(room_mean), last.level + tenth * (now_s - last.at_s))
    budget = replace(last, level=level, at_s=now_s, room=room_now)
    # One instant is over before a cut could help. Cutting for each would starve batch work.
    if (lasting := max(room_now, last.room)) < last.millis - max(tenth / 2, _LEAST_JOLT_MILLIS):
        return replace(budget, millis=terms.legal(lasting), change_due_s=now_s + _HOLD_S)
    wanted = terms.legal(min(level, last.millis + tenth))
    is_worth_it = abs(wanted - last.millis) >= tenth / 10 or wanted == terms.legal(0)
    if now_s >= last.change_due_s and is_worth_it and wanted != last.millis:
        return replace(budget, millis=wanted, change_due_s=now_s + _PACE_S)
    return budget


def by_wait(
    last: CpuBudget, terms: BudgetBounds, strain: float, used: float, now_s: float
) -> CpuBudget:
    """Return the next budget. `strain` is the worst service's wait over the acceptable wait."""
    if strain > 1:
        millis = terms.legal(min(last.millis, used) * max(1 / strain, 0.5))
        return CpuBudget(millis, millis, now_s, now_s + _HOLD_S)
    if now_s < last.change_due_s or strain > 0.75:
        return last
    millis = terms.legal(last.millis + terms.capacity / 10 * _PACE_S)
    return CpuBudget(millis, millis, now_s, now_s + _PACE_S)


def share_out(whole: float, used: Mapping[str, float], least: int = LEAST_MILLIS) -> dict[str, int]:
    """Divide a budget evenly among cgroups. What one does not need goes to the others."""
    needs = sorted((1.5 * use + 2.5 * least, cgroup) for cgroup, use in used.items())
    shares = {}
    left = float(whole)
    for n, (need, cgroup) in enumerate(needs):
        shares[cgroup] = min(need, left / (len(needs) - n))
        left -= shares[cgroup]
    return {key: max(round(share + left / len(shares)), least) for key, share in shares.items()}
