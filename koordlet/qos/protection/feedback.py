"""Limit batch work's use of one resource by the delay that services meet there.

A service's *baseline* is its delay while batch work is quiet. It *suffers* when its delay is well
above that. Its *strain* is its delay over the most that it is allowed.

                     a service suffers               the cut helped
        no limit ─────────────────────> trial, at ──────────────────> limit ──> grows to just
           ^  ^                         the floor                       ^       under the knee
           │  └────── it did not help ──────┘                           │             │
           └── services rest, or batch work no longer uses its limit    └─ suffers ───┘

The *knee* is the use at which a service last began to suffer. The limit rests just under it, and
now and then probes above it. It grows only while services are well within what they are allowed,
and shrinks only when they are past it, so it does not swing.

Every series of cuts that reaches the floor is judged there. If the service is not at least half
way back to its baseline, batch work was not the cause, and gets back what it had.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

_SETTLE_S = 0.3  # after a change, for the write to be made and queues to drain
_WINDOW_S = 0.9  # over which all but severe strain is judged
_TOLERANCE = 0.25  # of the baseline, on top of it
_COMFORT = 0.4  # of the leeway. Between that and all of it, the limit stays as it is.
_SEVERE_STRAIN = 2
_SEVERE_READINGS = 2  # one reading alone may be a hiccup of the machine's
_MILD_CUT = 0.7
_SEVERE_CUT = 0.4
_UNDER_THE_KNEE = 0.9
# Shares of the limit that one step adds.
_FIRST_PROBE = 0.1
_MOST_GROWTH = 1.0
_PROBE_SOON_S = 5
_PROBE_LATER_S = 60  # for a knee that growth has just run into
_REST_S = 5  # without any service using the resource
_LONGEST_TRIAL_S = 15
_UNUSED_S = 60
_EXCUSED_S = 60
_FORGET_S = 600
_GAIN = 0.25  # of each window, in a baseline


class ServiceDelay(NamedTuple):
    """What one service waited for some amount of work: I/Os, CPU seconds or round trips."""

    waited_s: float
    amount: float

    @property
    def mean(self) -> float:
        return self.waited_s / self.amount


class Reading(NamedTuple):
    at_s: float
    elapsed_s: float
    batch: float  # its use, as a rate
    delays: Mapping[str, ServiceDelay]  # of the services that used the resource, by name
    others: float = 0  # other use that counts towards the limit, and that nothing holds


@dataclass(frozen=True, slots=True)
class FeedbackTuning:
    floor: float  # batch work keeps this much, come what may
    slack: float  # so much more delay is never suffering
    least_stall: float = 0  # nor is more delay that adds up to less than this share of the time
    by_median: bool = False  # for delays that are single samples, and not totals


class Baseline(NamedTuple):
    mean: float
    deviation: float
    heard_s: float


class Harm(NamedTuple):
    service: str
    delay: float
    baseline: float | None
    strain: float


class Trial(NamedTuple):
    """What began a series of cuts, and what to go back to if they do not help."""

    harm: Harm
    limit: float | None
    knee: float


@dataclass(frozen=True, slots=True)
class FeedbackState:
    limit: float | None = None  # on batch work and the others together
    harm: Harm | None = None  # behind the latest cut
    is_proven: bool = False  # a cut has been seen to help
    demand: float = 0  # batch work's use before the first cut
    knee: float = math.inf
    trial: Trial | None = None
    is_at_floor: bool = False
    growth: float = 0  # of the last step, if that went up
    probe_at_s: float = 0
    changed_s: float = -math.inf
    services_active_s: float = 0
    limit_used_s: float = 0
    severe_readings: int = 0
    was_harmful: bool = False  # the last window
    window: tuple[Reading, ...] = ()
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    # After a cut that did not help a service: up to what delay it is not believed, and until when.
    excused: Mapping[str, tuple[float, float]] = field(default_factory=dict)


def step(state: FeedbackState, reading: Reading, tuning: FeedbackTuning) -> FeedbackState:
    if reading.delays:
        state = replace(state, services_active_s=reading.at_s)
    if reading.at_s - state.changed_s < _SETTLE_S:
        return state

    latest = _worst(state, reading, tuning)
    is_severe = latest is not None and latest.strain >= _SEVERE_STRAIN
    window = (*state.window, reading)
    severe_readings = state.severe_readings + 1 if is_severe else 0
    state = replace(state, window=window, severe_readings=severe_readings)
    if latest and state.severe_readings >= _SEVERE_READINGS and _can_cut(state, reading, tuning):
        return _cut(state, reading, latest, _SEVERE_CUT, tuning)
    if is_severe and _can_cut(state, reading, tuning):
        return state  # the next reading will tell
    if sum(reading.elapsed_s for reading in window) < _WINDOW_S:
        return state
    state = replace(state, window=())
    if state.trial and state.is_at_floor:
        return _judge_trial(state, state.trial, window, tuning)
    return _judge(state, _summary(window, tuning), tuning)


def _judge(state: FeedbackState, window: Reading, tuning: FeedbackTuning) -> FeedbackState:
    is_resting = window.at_s - state.services_active_s > _REST_S
    harm = _worst(state, window, tuning)
    is_harmful = harm is not None and _can_cut(state, window, tuning)
    # One window of mild harm may be noise.
    is_sure = state.was_harmful
    state = replace(state, was_harmful=is_harmful)
    if harm and is_harmful and is_sure:
        return _cut(state, window, harm, _MILD_CUT, tuning)
    state = _learn(state, window, tuning)
    if state.limit is None:
        return state
    if is_resting or window.at_s - state.limit_used_s > _UNUSED_S:
        return _released(state, window.at_s)
    return state if harm else _grow(replace(state, trial=None), state.limit, window, tuning)


def _judge_trial(
    state: FeedbackState, trial: Trial, readings: Sequence[Reading], tuning: FeedbackTuning
) -> FeedbackState:
    """Decide whether the cut to the floor helped the service, or wait for more readings.

    A disk can take seconds to finish what was queued before the cut. Undoing a cut by mistake
    leaves the service unprotected, so "it did not help" waits longer for that queue to empty.
    """
    window = _summary(readings, tuning)
    delay = window.delays.get(trial.harm.service)
    waited_s = window.at_s - state.changed_s
    drained = 2 * tuning.floor
    if delay is None:
        is_due = waited_s > _REST_S
    elif _has_helped(trial.harm, delay):
        is_due = window.batch <= drained or waited_s > _REST_S
    else:
        is_due = (
            all(reading.batch <= drained for reading in readings) or waited_s > _LONGEST_TRIAL_S
        )
    return _verdict(state, trial, window, delay, tuning) if is_due else state


def _has_helped(harm: Harm, delay: ServiceDelay) -> bool:
    return delay.mean <= (harm.delay + (harm.baseline or 0)) / 2


def _can_cut(state: FeedbackState, reading: Reading, tuning: FeedbackTuning) -> bool:
    return not (state.is_at_floor or is_quiet(reading.batch, tuning))


def is_quiet(rate: float, tuning: FeedbackTuning) -> bool:
    return rate <= 1.25 * tuning.floor


# --- Who suffers ---


def _worst(
    state: FeedbackState, reading: Reading, tuning: FeedbackTuning, leeway: float = 1
) -> Harm | None:
    """Return the service that suffers most, if any does. `leeway` scales the tolerance."""
    harms = []
    for service, delay in reading.delays.items():
        baseline = state.baselines.get(service)
        allowed = leeway * max(tuning.slack, tuning.least_stall * reading.elapsed_s / delay.amount)
        if baseline:
            allowed += baseline.mean + leeway * (
                _TOLERANCE * baseline.mean + 2 * baseline.deviation
            )
        elif state.excused:
            continue  # Or each service that came into view would cost batch work a trial.
        excused_up_to, _ = state.excused.get(service, (0, 0))
        if delay.mean > max(allowed, excused_up_to):
            known = baseline.mean if baseline else None
            harms.append(Harm(service, delay.mean, known, delay.mean / allowed))
    return max(harms, key=lambda harm: harm.strain, default=None)


def _learn(state: FeedbackState, window: Reading, tuning: FeedbackTuning) -> FeedbackState:
    """Update the baselines.

    Beside busy batch work, a baseline only falls, and only when it is far too high.

    It rises slowly, because the first moment of a flood can pass for a quiet one.
    """
    now_s = window.at_s
    is_alone = is_quiet(window.batch, tuning)
    baselines = {name: b for name, b in state.baselines.items() if now_s - b.heard_s < _FORGET_S}
    for service, delay in window.delays.items():
        old = baselines.get(service)
        if old is None:
            if is_alone:
                baselines[service] = Baseline(delay.mean, 0, now_s)
        elif delay.mean < old.mean / 2:
            mean = max(2 * delay.mean if is_alone else (old.mean + delay.mean) / 2, tuning.slack)
            baselines[service] = Baseline(min(mean, old.mean), min(old.deviation, mean / 2), now_s)
        elif is_alone:
            error = min(delay.mean - old.mean, old.mean + tuning.slack)
            deviation = old.deviation + _GAIN * (abs(error) - old.deviation)
            baselines[service] = Baseline(old.mean + _GAIN * error, deviation, now_s)
        else:
            baselines[service] = old._replace(heard_s=now_s)
    excused = {name: excuse for name, excuse in state.excused.items() if now_s < excuse[1]}
    return replace(state, baselines=baselines, excused=excused)


def _summary(window: Sequence[Reading], tuning: FeedbackTuning) -> Reading:
    by_service: dict[str, list[ServiceDelay]] = {}
    for reading in window:
        for service, delay in reading.delays.items():
            by_service.setdefault(service, []).append(delay)
    delays = {
        service: ServiceDelay(statistics.median_low(delay.mean for delay in readings), 1)
        if tuning.by_median
        else ServiceDelay(*map(sum, zip(*readings, strict=True)))
        for service, readings in by_service.items()
    }
    elapsed_s = sum(reading.elapsed_s for reading in window)
    batch = sum(reading.batch * reading.elapsed_s for reading in window) / elapsed_s
    others = sum(reading.others * reading.elapsed_s for reading in window) / elapsed_s
    return Reading(window[-1].at_s, elapsed_s, batch, delays, others)


# --- Changing the limit ---


def _cut(
    state: FeedbackState, reading: Reading, harm: Harm, factor: float, tuning: FeedbackTuning
) -> FeedbackState:
    """Lower the limit.

    The first cut goes to the floor, to end the harm and to show whose it was.
    """
    if state.trial is None:
        is_near_the_knee = state.limit is not None and state.limit > 0.8 * state.knee
        has_run_into_it = state.limit is None or (state.growth > 0 and is_near_the_knee)
        state = replace(
            state,
            trial=Trial(harm, state.limit, state.knee),
            knee=min(reading.batch + reading.others, state.limit or math.inf),
            probe_at_s=reading.at_s + (_PROBE_LATER_S if has_run_into_it else _PROBE_SOON_S),
            demand=max(state.demand, reading.batch),
        )
    share = 0.0
    if state.limit is not None and harm.baseline is not None:
        share = factor * min(reading.batch, state.limit - reading.others)
    state = replace(state, harm=harm, growth=0, limit_used_s=reading.at_s)
    return _with_share(state, share, reading, tuning)


def _verdict(
    state: FeedbackState,
    trial: Trial,
    window: Reading,
    delay: ServiceDelay | None,
    tuning: FeedbackTuning,
) -> FeedbackState:
    """End a trial. The delays with batch work at its floor become the baselines."""
    now_s = window.at_s
    harm = trial.harm
    baselines = dict(state.baselines)
    for service, delays in window.delays.items():
        deviation = baselines[service].deviation if service in baselines else 0
        baselines[service] = Baseline(delays.mean, min(deviation, delays.mean / 2), now_s)
    state = replace(state, trial=None, baselines=baselines)
    if delay and _has_helped(harm, delay):
        return _with_share(replace(state, is_proven=True), 2 * tuning.floor, window, tuning)

    excuse = 2 * max(harm.delay, delay.mean if delay else 0), now_s + _EXCUSED_S
    state = replace(state, excused={**state.excused, harm.service: excuse})
    if trial.limit is None:
        return _released(state, now_s)
    return _with_share(replace(state, knee=trial.knee), trial.limit - window.others, window, tuning)


def _grow(
    state: FeedbackState, limit: float, window: Reading, tuning: FeedbackTuning
) -> FeedbackState:
    share = limit - window.others
    if window.batch + tuning.floor < 0.8 * share or not window.delays:
        return state  # Nothing shows that more is wanted, or that more would be harmless.
    state = replace(state, limit_used_s=window.at_s)
    share = max(share, tuning.floor)
    if _worst(state, window, tuning, _COMFORT):
        return replace(
            state, growth=0, probe_at_s=max(state.probe_at_s, window.at_s + _PROBE_SOON_S)
        )
    aim = _UNDER_THE_KNEE * state.knee - window.others
    if share < 0.99 * aim:
        return _with_share(replace(state, growth=_MOST_GROWTH), min(2 * share, aim), window, tuning)
    if window.at_s < state.probe_at_s:
        return replace(state, growth=0)
    is_probing = 0 < state.growth < _MOST_GROWTH
    growth = min(2 * state.growth, 0.8 * _MOST_GROWTH) if is_probing else _FIRST_PROBE
    return _with_share(replace(state, growth=growth), share * (1 + growth), window, tuning)


def _with_share(
    state: FeedbackState, share: float, reading: Reading, tuning: FeedbackTuning
) -> FeedbackState:
    is_at_floor = share <= 1.25 * tuning.floor and state.trial is not None
    return replace(
        state,
        limit=reading.others + (tuning.floor if is_at_floor else max(share, tuning.floor)),
        is_at_floor=is_at_floor,
        changed_s=reading.at_s,
        window=(),
        severe_readings=0,
        was_harmful=False,
    )


def _released(state: FeedbackState, now_s: float) -> FeedbackState:
    return FeedbackState(changed_s=now_s, baselines=state.baselines, excused=state.excused)


# --- For the caller ---


def observe(
    state: FeedbackState, reading: Reading, tuning: FeedbackTuning
) -> tuple[FeedbackState, FeedbackState]:
    """Step with no limit applied. Return the state to go on from, and what would be done."""
    would = step(state, reading, tuning)
    if would.limit is None:
        return would, would
    return replace(state, window=()), would


def postponed(state: FeedbackState, now_s: float) -> FeedbackState:
    """Wait anew before judging whether a cut helped, since another cause has just turned up."""
    return replace(state, changed_s=now_s, window=()) if state.is_at_floor else state


def leaving_out(state: FeedbackState, spared: float) -> FeedbackState:
    """Take the use of batch work that a first cut spares out of what that cut has noted."""
    return replace(state, knee=state.knee - spared, demand=state.demand - spared)


def has_trial_failed(before: FeedbackState, after: FeedbackState) -> bool:
    """Return whether a step has found that holding batch work to the floor does not help."""
    if not before.trial or after.trial:
        return False
    service = before.trial.harm.service
    return service in after.excused and after.excused[service] != before.excused.get(service)


def is_troubled(state: FeedbackState) -> bool:
    """Return whether a service suffers, and no cut has been seen to help it yet."""
    return state.is_at_floor or state.severe_readings >= _SEVERE_READINGS


def is_starving(state: FeedbackState, others: float, tuning: FeedbackTuning) -> bool:
    """Return whether batch work is held near its floor, and far under what it would use."""
    if state.limit is None:
        return False
    return state.limit - others <= min(2 * tuning.floor, state.demand / 4)


def eased(state: FeedbackState, others: float) -> FeedbackState:
    """Raise the limit to a tenth of batch work's demand, for a daemon that is stopping."""
    if state.limit is None:
        return state
    return replace(state, limit=max(state.limit, others + state.demand / 10))
