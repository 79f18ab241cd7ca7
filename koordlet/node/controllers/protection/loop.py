"""What the controllers share: their inputs, their result, and one feedback loop's upkeep."""

import json
import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from koordlet.collectors.metric_store import Snapshot
from koordlet.model.controller_output import BatchLimits
from koordlet.model.node import NodeState
from koordlet.node.controllers.workloads import Workloads
from koordlet.qos.cpu import budget
from koordlet.qos.protection import feedback
from koordlet.qos.protection.culprits import Culprits
from koordlet.qos.protection.feedback import FeedbackState, FeedbackTuning, Reading
from koordlet.qos.protection.scope import ProtectionFeature

log = logging.getLogger(__name__)

CALM_READING_S = 0.9  # between readings, while there is nothing to answer
_LEARNING_READING_S = 3.9  # and while only baselines are being kept up to date
_SURVEY_S = 10
_SEARCH_S = 1.9  # between surveys, while a service or the culprit has not been found
_URGENT_SEARCH_S = 0.5  # while a service suffers
_JUMP = 1.4
_ALERT_S = 2
_SHOWN_S = 3  # for what would be done, while nothing is applied
_STARVED_AFTER_S = 30
_FED_AFTER_S = 5  # probes above the floor are short, and do not end a starvation
_REDIVIDE_SHARE = 0.1
_GAIN = 0.2


@dataclass(frozen=True, slots=True)
class ProtectionInputs:
    node: NodeState
    workloads: Workloads
    seen: Snapshot
    now_s: float
    is_observing: bool


@dataclass(frozen=True, slots=True)
class Decision:
    limits: BatchLimits  # with only the fields for the controller's own resource
    actions: list[str] = field(default_factory=list)  # each cut, and the reading behind it
    starved: Collection[str] = ()  # owners


class ResourceController(Protocol):
    """Protects one resource. Its methods are called from a thread, one at a time."""

    feature: ProtectionFeature

    def step(self, inputs: ProtectionInputs) -> Decision:
        """Take a reading if one is due, and return the limits. It blocks."""

    def stop(self, inputs: ProtectionInputs) -> Decision:
        """Return the limits to leave in force while the daemon is stopped."""

    def reset(self) -> Decision:
        """Forget everything, and limit nothing."""


class SustainedCondition:
    """Tells whether a condition has held for a long time, apart from short breaks."""

    def __init__(self) -> None:
        self._since_s = self._last_s = -math.inf

    def note(self, is_so: bool, now_s: float) -> bool:
        if now_s - self._last_s > _FED_AFTER_S:
            self._since_s = now_s
        if is_so:
            self._last_s = now_s
        return now_s - self._since_s >= _STARVED_AFTER_S


class ReadingSchedule:
    """Decides when to read, and when to survey every workload, from a resource's total use."""

    def __init__(self, floor: float) -> None:
        self._floor = floor
        self._rate = self._jump_rate = 0.0
        self._jumped_s = self._surveyed_s = -math.inf

    def is_survey_due(
        self,
        rate: float,
        loops: Iterable["FeedbackLoop"],
        now_s: float,
        *,
        has_services: bool,
        has_batch: bool,
    ) -> bool:
        """Call this at each tick. `has_services` and `has_batch` say who is being watched."""
        is_jump = rate > _JUMP * self._rate + self._floor
        self._rate = rate
        is_incomplete = not has_services or (rate > self._floor and not has_batch)
        interval_s = _SEARCH_S if is_incomplete else _SURVEY_S
        if any(loop.is_troubled for loop in loops):
            interval_s = _URGENT_SEARCH_S
        is_due = now_s - self._surveyed_s > interval_s
        # A rate that is uneven anyway must not bring a survey at every tick.
        if is_jump and (rate > _JUMP * self._jump_rate or now_s - self._jumped_s > _SURVEY_S):
            self._jumped_s = now_s
            self._jump_rate = rate
            is_due = True
        self._surveyed_s = now_s if is_due else self._surveyed_s
        return is_due

    def has_jumped(self, now_s: float) -> bool:
        return now_s - self._jumped_s < _ALERT_S

    def is_reading_due(
        self, loops: Collection["FeedbackLoop"], last_s: float, now_s: float, *, has_batch: bool
    ) -> bool:
        if not has_batch and loops and all(loop.only_learns for loop in loops):
            return now_s - last_s > _LEARNING_READING_S
        is_alert = self.has_jumped(now_s) or not all(loop.is_calm for loop in loops)
        return is_alert or now_s - last_s > CALM_READING_S


class FeedbackLoop:
    """The feedback loop of the CPU, of one disk, or of one direction of a link."""

    def __init__(
        self,
        subject: str,
        tuning: FeedbackTuning,
        format_delay: Callable[[float], str],
        format_rate: Callable[[float], str],
    ) -> None:
        self.subject = subject
        self._tuning = tuning
        self._format_delay = format_delay
        self._format_rate = format_rate
        self._state = FeedbackState()
        self.decided = FeedbackState()  # differs from the last only while nothing is applied
        self.is_starved = False
        self._starving = SustainedCondition()
        self._others = 0.0
        self._shares: dict[str, int] = {}
        self._culprits = Culprits(tuning.floor)

    def take(self, whole: Reading, use: Mapping[str, float], *, is_observing: bool) -> None:
        """Act on a reading. `use` is each batch workload's part of it."""
        was = self.decided
        if self._culprits.revise(use):
            self.postpone_verdict(whole.at_s)
        reading = whole._replace(batch=max(whole.batch - self._culprits.spared_use(use), 0))
        # Smoothed while batch work is held, or its share would follow every flicker.
        self._others += (1 if was.limit is None else _GAIN) * (reading.others - self._others)
        if is_observing:
            self._state, would = feedback.observe(self._state, reading, self._tuning)
            if would.limit is not None or reading.at_s - was.changed_s > _SHOWN_S:
                self.decided = would
        else:
            self.decided = self._state = self._step(reading, use)
            is_starving = feedback.is_starving(self._state, reading.others, self._tuning)
            self.is_starved = self._starving.note(is_starving, reading.at_s)
        if log.isEnabledFor(logging.DEBUG) and (reading.delays or self.share is not None):
            log.debug("reading of %s: %s", self.subject, json.dumps([*reading, self.share]))
        if self.decided.limit is None and was.limit is not None:
            log.info("batch work is no longer held on %s", self.subject)
        elif self.decided.limit is not None and was.limit is None:
            log.info(
                "%s%s",
                self.reason,
                (" (only observed: nothing is applied)" if is_observing else ""),
            )

    def _step(self, reading: Reading, use: Mapping[str, float]) -> FeedbackState:
        """Step the loop on the culprits alone. Widen the cut if holding them does not help."""
        before = self._state
        culprits = self._culprits
        after = feedback.step(before, reading, self._tuning)
        if before.limit is None and after.limit is not None:
            culprits.choose(use)
            return feedback.leaving_out(after, culprits.spared_use(use))
        is_any_busy = culprits.spared_use(use) > self._tuning.floor / 10
        if is_any_busy and feedback.has_trial_failed(before, after):
            culprits.spare_nobody()
            return feedback.postponed(before, reading.at_s)
        if after.limit is None:
            culprits.spare_nobody()
            if reading.delays and not (after.severe_readings or after.was_harmful):
                culprits.note_calm(use, reading.at_s)
        return after

    @property
    def spared(self) -> Collection[str]:
        """The batch work that the limit leaves alone."""
        return self._culprits.spared.keys()

    @property
    def is_calm(self) -> bool:
        """Whether no service has just suffered, and the limit is not changing."""
        state = self._state
        return not (state.severe_readings or state.trial or state.growth)

    @property
    def is_troubled(self) -> bool:
        return feedback.is_troubled(self._state)

    def postpone_verdict(self, now_s: float) -> None:
        self._state = feedback.postponed(self._state, now_s)

    @property
    def only_learns(self) -> bool:
        """Whether batch work has no limit, and services' usual delays are known."""
        return self.decided.limit is None and bool(self._state.baselines)

    def stop(self) -> None:
        self.decided = feedback.eased(self.decided, self._others)

    @property
    def share(self) -> float | None:
        """What batch work may use just now."""
        limit = self.decided.limit
        return None if limit is None else max(limit - self._others, self._tuning.floor)

    @property
    def reason(self) -> str:
        harm = self.decided.harm
        share = self.share
        assert harm is not None
        assert share is not None
        before = self._format_rate(self.decided.demand)
        text = f"batch work is held to {self._format_rate(share)} on {self.subject}, from {before}:"
        text += f" {harm.service} waited {self._format_delay(harm.delay)}"
        if harm.baseline is None:
            return text
        return f"{text}, against {self._format_delay(harm.baseline)} while batch work was quiet"

    def shares(self, used: Mapping[str, float], least: int) -> dict[str, int]:
        """Divide the share among those that use the resource. A small change is left out."""
        if self.share is None:
            self._shares = {}
            return {}
        held = {key: rate for key, rate in used.items() if key not in self.spared}
        new = budget.share_out(self.share, held, least)
        slack = _REDIVIDE_SHARE * self.share
        moved = sum(abs(share - self._shares.get(key, -slack)) for key, share in new.items())
        is_other_total = abs(sum(new.values()) - sum(self._shares.values())) > slack / 3
        if new.keys() != self._shares.keys() or moved > 2 * slack or is_other_total:
            self._shares = new
        return self._shares
