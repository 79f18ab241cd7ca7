"""Infer the cause of a stall from who began to use more of a resource when the stall began.

A workload's *usual delay* is what it waits for each unit of its work. It *stalls* when it waits
much longer than that. A window is *calm* if some workload used the resource and none stalled.
The suspects are those who use more now than they did in the last calm windows.

So a neighbour that was just as busy while all was calm is never blamed, however busy it is.
With no suspect, the cause is unknown.
"""

import statistics
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from koordlet.model.blame import MANY_OTHERS, NOBODY_KNOWN, Blame, Cause, Contended
from koordlet.qos.protection.feedback import ServiceDelay

_CALM_WINDOWS = 5
_LEAST_SHARE = 0.1  # of all the rises, for a suspect
_AFTERMATH_S = 7  # in which queues drain and pages are read back, once the culprit has stopped
_NEW_NORMAL_S = 300  # after which a delay that has no known cause becomes the usual one
_FORGET_S = 900
# How far the usual delay moves towards a new reading.
_GAIN_DOWN = 0.5
_GAIN_UP = 0.1


@dataclass(frozen=True, slots=True)
class InferenceTuning:
    resource: Contended
    least_rise: float  # of a suspect's use, in the resource's unit
    least_relative_rise: float = 0.25  # of its use. Less is the noise of a steady load.
    least_stall: float = 0.02  # of the window
    stall_factor: float = 2  # times the usual delay
    slack: float = 0  # so much more delay is never a stall
    is_any_wait_a_stall: bool = False  # so the usual delay is zero


class Window(NamedTuple):
    at_s: float
    elapsed_s: float
    delays: Mapping[str, ServiceDelay]  # of the workloads that used the resource, by title
    use: Mapping[str, float]  # by title
    # The most that a newcomer's usual delay can be, if it first appears beside a flood.
    ceiling: float = float("inf")


@dataclass(slots=True)
class _Victim:
    usual_delay: float
    heard_s: float
    unexplained_since_s: float | None = None


MayHurt = Callable[[str, str], bool]  # takes a suspect and a victim


class Contention:
    """What is known of one thing that workloads share: the CPUs, memory, a disk or the link."""

    def __init__(self, tuning: InferenceTuning) -> None:
        self._tuning = tuning
        self._victims: dict[str, _Victim] = {}
        self._calm_use: deque[Mapping[str, float]] = deque(maxlen=_CALM_WINDOWS)
        self._last_shares: dict[str, tuple[float, Mapping[str, float]]] = {}  # by victim
        self.is_stalled = False  # whether anyone was, in the last window

    def blame(self, window: Window, may_hurt: MayHurt = lambda *_: True) -> list[Blame]:
        self._forget_old(window.at_s)
        blames: list[Blame] = []
        rises = None
        for title, delay in window.delays.items():
            victim = self._victim(title, delay, window)
            if stalled_s := self._stall_s(victim, delay, window.elapsed_s):
                rises = self._rises(window.use) if rises is None else rises
                suspects = {
                    name: rise
                    for name, rise in rises.items()
                    if name == title or may_hurt(name, title)
                }
                shares = self._shares(title, suspects, delay, window.at_s)
                blames += (
                    Blame(title, Cause(self._tuning.resource, owner), share * stalled_s)
                    for owner, share in shares.items()
                )
            else:
                self._learn(victim, delay)
        self.is_stalled = bool(blames)
        if window.delays and not blames:
            self._calm_use.append(window.use)
        return blames

    # --- Who stalls ---

    def _victim(self, title: str, delay: ServiceDelay, window: Window) -> _Victim:
        if title not in self._victims:
            usual = 0 if self._tuning.is_any_wait_a_stall else min(delay.mean, window.ceiling)
            self._victims[title] = _Victim(usual, window.at_s)
        self._victims[title].heard_s = window.at_s
        return self._victims[title]

    def _stall_s(self, victim: _Victim, delay: ServiceDelay, elapsed_s: float) -> float:
        tuning = self._tuning
        if delay.mean <= tuning.stall_factor * victim.usual_delay + tuning.slack:
            return 0
        excess_s = min(delay.waited_s - victim.usual_delay * delay.amount, elapsed_s)
        return excess_s if excess_s >= tuning.least_stall * elapsed_s else 0

    def _learn(self, victim: _Victim, delay: ServiceDelay) -> None:
        victim.unexplained_since_s = None
        if not self._tuning.is_any_wait_a_stall:
            gain = _GAIN_DOWN if delay.mean < victim.usual_delay else _GAIN_UP
            victim.usual_delay += gain * (delay.mean - victim.usual_delay)

    def _forget_old(self, now_s: float) -> None:
        self._victims = {
            title: victim
            for title, victim in self._victims.items()
            if now_s - victim.heard_s < _FORGET_S
        }
        self._last_shares = {
            title: last
            for title, last in self._last_shares.items()
            if now_s - last[0] < _AFTERMATH_S
        }

    # --- Because of whom ---

    def _rises(self, use: Mapping[str, float]) -> dict[str, float]:
        """Return how much more each workload uses than it did while all was calm.

        The median is taken, because the last calm window may hold the start of a flood.
        """
        tuning = self._tuning
        rises = {}
        for title, amount in use.items():
            if amount >= tuning.least_rise:
                earlier = [calm.get(title, 0) for calm in self._calm_use] or [0]
                rise = amount - statistics.median_low(earlier)
                if rise >= max(tuning.least_rise, tuning.least_relative_rise * amount):
                    rises[title] = rise
        return rises

    def _shares(
        self, title: str, rises: Mapping[str, float], delay: ServiceDelay, now_s: float
    ) -> Mapping[str, float]:
        """Divide a stall among its causes. A delay that proves to be no stall has none."""
        victim = self._victims[title]
        can_learn = not self._tuning.is_any_wait_a_stall
        total = sum(rises.values())
        is_own_load = rises.get(title, 0) > 0.8 * total
        if is_own_load and can_learn:  # It waits behind its own requests.
            victim.usual_delay = delay.mean
            return {}
        suspects = {
            name: rise
            for name, rise in rises.items()
            if name != title and rise >= _LEAST_SHARE * total and not is_own_load
        }
        others = sum(rise for name, rise in rises.items() if name != title)
        if not (suspects or is_own_load) and others:
            suspects = {MANY_OTHERS: others}
        if suspects:
            shares = {name: rise / sum(suspects.values()) for name, rise in suspects.items()}
            self._last_shares[title] = (now_s, shares)
            victim.unexplained_since_s = None
            return shares
        if title in self._last_shares:
            return self._last_shares[title][1]
        if victim.unexplained_since_s is None:
            victim.unexplained_since_s = now_s
        elif can_learn and now_s - victim.unexplained_since_s > _NEW_NORMAL_S:
            victim.usual_delay = delay.mean
        return {NOBODY_KNOWN: 1}
