"""Divide a workload's wait for the CPU between its own limit and those who held the CPU."""

from collections.abc import Mapping
from typing import NamedTuple

from koordlet.attribution.inference import InferenceTuning
from koordlet.model.blame import MANY_OTHERS, Blame, Cause, Contended

OWN_THREADS = "its own threads, which outnumber the CPUs that it gets"
# For a kernel that cannot say who held the CPU. The delay is the wait for each second of CPU time.
TUNING = InferenceTuning(Contended.CPU, least_rise=0.1, slack=0.25, is_any_wait_a_stall=True)
_LEAST_SHARE = 0.1  # of the wait, for a holder to be named


class CpuWindow(NamedTuple):
    """One workload's times in one window."""

    elapsed_s: float
    used_s: float
    waited_s: float  # in which some of its tasks were ready, and not running
    throttled_s: float  # by its quota, added up over CPUs

    @property
    def at_own_limit_s(self) -> float:
        held_s = min(self.throttled_s, self.waited_s)
        return held_s if held_s >= TUNING.least_stall * self.elapsed_s else 0

    @property
    def behind_others_s(self) -> float:
        """Return the wait that its quota does not explain.

        While it is throttled, others run without harming it. So they can be blamed only if
        throttling is the smaller part of its wait.
        """
        rest_s = self.waited_s - self.throttled_s
        return rest_s if rest_s > self.throttled_s else 0


def blame_holders(victim: str, window: CpuWindow, holders: Mapping[str, float]) -> list[Blame]:
    """Divide the wait among `holders`, which has the seconds that its tasks waited behind each.

    Those add up over tasks, so they give the shares, but may exceed the time that has passed.
    """
    traced_s = sum(holders.values())
    stalled_s = min(window.behind_others_s, traced_s)
    if stalled_s < max(TUNING.least_stall * window.elapsed_s, TUNING.slack * window.used_s):
        return []
    least_s = _LEAST_SHARE * traced_s
    rest_s = sum(held_s for held_s in holders.values() if held_s < least_s)
    return [
        Blame(
            victim,
            Cause(Contended.CPU, holder, True, OWN_THREADS if holder == victim else ""),
            stalled_s * held_s / traced_s,
        )
        for holder, held_s in {**holders, MANY_OTHERS: rest_s}.items()
        if held_s >= least_s
    ]
