"""The feedback loop: against models of a disk and a link, and on traces of real ones."""

import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

from koordlet.model.sample import DiskIo
from koordlet.qos.protection import cpu, disks, feedback, network
from koordlet.qos.protection.feedback import FeedbackState, FeedbackTuning, Reading, ServiceDelay
from lab.machines import invented_topology
from tests.support.model import a_node
from tests.support.pods import MI

TICK_S = 0.2
TUNING = FeedbackTuning(floor=4, slack=0.1)
CAPACITY = 1000


def link(batch, at_s):
    """Nothing waits until it is full."""
    return 25 if batch >= CAPACITY else 1


def disk(batch, at_s):
    """Every bit of batch work adds to the wait."""
    return 1 + batch / 200


class Run:
    """Batch work floods from second 5. `delay` gives a service's, or None while it rests."""

    def __init__(self, delay, seconds, noise=0.0, seed=0, demand=lambda at_s: CAPACITY):
        self.state = FeedbackState()
        self.rows = []
        chance = random.Random(seed)
        for n in range(round(seconds / TICK_S)):
            at_s = n * TICK_S
            limit = self.state.limit
            batch = min(demand(at_s), limit or CAPACITY) if at_s >= 5 else 0
            waited = delay(batch, at_s)
            delays = {"web": ServiceDelay(waited * chance.gauss(1, noise), 1)} if waited else {}
            self.rows.append((at_s, batch, waited, limit))
            self.state = feedback.step(self.state, Reading(at_s, TICK_S, batch, delays), TUNING)

    def between(self, start_s, end_s=1e9):
        return [row for row in self.rows if start_s <= row[0] < end_s]

    def mean_batch(self, start_s, end_s=1e9):
        rows = self.between(start_s, end_s)
        return sum(batch for _, batch, _, _ in rows) / len(rows)

    def cuts(self, start_s=0):
        limits = [limit or CAPACITY * 9 for *_, limit in self.between(start_s)]
        return sum(new < old for old, new in pairwise(limits))


@pytest.mark.parametrize("delay", [link, disk])
def test_the_service_is_relieved_within_a_second_of_a_flood(delay):
    assert max(waited for _, _, waited, _ in Run(delay, 10).between(5.6)) < 1.4


def test_a_cut_is_not_judged_while_the_disk_works_off_what_was_queued():
    state = FeedbackState()
    for n in range(50):
        at_s = n * TICK_S
        is_flooded = 5 <= at_s < 8.5  # whatever the limit is
        batch = CAPACITY if is_flooded else state.limit or 0
        delays = {"web": ServiceDelay(25 if is_flooded else 1, 1)}
        state = feedback.step(state, Reading(at_s, TICK_S, batch, delays), TUNING)
        assert state.limit or at_s < 5.3
    assert state.baselines["web"].mean == 1


def test_a_trial_waits_for_the_cut_of_another_cause():
    state = FeedbackState()
    for n in range(50):
        at_s = n * TICK_S
        batch = (state.limit or CAPACITY) if at_s >= 5 else 0
        delays = {"web": ServiceDelay(25 if 5 <= at_s < 6.6 else 1, 1)}
        state = feedback.step(state, Reading(at_s, TICK_S, batch, delays), TUNING)
        state = feedback.postponed(state, at_s) if n == 31 else state
    assert state.is_proven


def test_writeback_counts_as_the_disk_does_it_and_not_as_it_is_queued():
    first = disks.served([DiskIo(0, 64 * MI, 0, 64)], queued=0, done=5 * MI)
    assert first == (5 * MI, 59 * MI, 0)
    assert disks.served([], first.queued, done=60 * MI) == (59 * MI, 0, MI)
    small_reads = DiskIo(MI, 0, 256, 0)
    assert disks.served([small_reads], queued=0, done=MI).cost == 256 * disks.BYTES_AN_IO


def after_disk_readings(*spells):
    """A spell is its seconds, batch work's MiB/s, nobody's MiB/s, and a read's delay in ms.

    A disk that finishes nothing while a read waits is behind.
    """
    state = FeedbackState()
    now_s = 0
    for seconds, batch, unexplained, delay_ms in spells:
        for _ in range(round(5 * seconds)):
            now_s += 0.2
            delays = {"db": ServiceDelay(10 * delay_ms / 1000, 10)}
            reading = Reading(now_s, 0.2, batch * MI, delays)
            served = disks.Served(0.2 * batch * MI, 0, 0.2 * unexplained * MI)
            is_behind = delay_ms > 10 and not (batch or unexplained)
            reading = disks.with_backlog(reading, served, state, is_behind=is_behind)
            state = feedback.step(state, reading, disks.TUNING)
    return state


BACKLOGS = pytest.mark.parametrize(
    "backlog", [(3, 0, 24, 18), (3, 0, 0, 18)], ids=["charged to nobody", "not yet finished"]
)


@BACKLOGS
def test_a_wait_behind_a_backlog_is_not_learnt_as_usual(backlog):
    assert after_disk_readings(backlog, (2, 24, 0, 18)).limit is not None


@BACKLOGS
def test_a_cut_is_not_judged_while_the_disk_works_off_a_backlog(backlog):
    assert after_disk_readings((3, 0, 0, 0.3), (1, 24, 0, 18), backlog, (2, 4, 0, 0.3)).is_proven


def test_batch_work_is_busy_while_a_disk_that_finishes_nothing_has_its_writes_queued():
    stuck = Reading(1, 0.2, 0, {"db": ServiceDelay(0.2, 1)})
    served = disks.Served(0, 60 * MI, 0)
    assert disks.with_backlog(stuck, served, FeedbackState(), is_behind=True).batch == 60 * MI
    assert disks.with_backlog(stuck, served, FeedbackState(), is_behind=False) == stuck


@pytest.mark.parametrize("queued_s", [1, 2, 3, 8])
def test_a_cut_is_judged_only_once_what_was_queued_before_it_is_done(queued_s):
    """The first sign of harm was mild, so a little of the queue is enough to spoil a window."""
    for tail_s in (0.2, 0.4, 0.6, 0.8, 1):
        flood = (0.4, 24, 0, 4), (queued_s + tail_s, 24, 0, 18)
        assert after_disk_readings((3, 0, 0, 0.3), *flood, (3, 4, 0, 0.3)).is_proven


def test_batch_work_gets_most_of_a_link_and_the_service_seldom_meets_a_queue():
    run = Run(link, 1800, noise=0.05)
    queued = [row for row in run.between(20) if row[2] > 1]
    assert run.mean_batch(20) > 0.85 * CAPACITY
    assert len(queued) < 0.01 * len(run.between(20))


@pytest.mark.parametrize("seed", range(5))
def test_the_limit_on_a_disk_settles_and_does_not_swing(seed):
    run = Run(disk, 600, noise=0.1, seed=seed)
    used = [batch for _, batch, _, _ in run.between(60)]
    assert max(used) < 3 * min(used)
    assert run.cuts(60) <= 2 * 9  # two a minute
    assert 30 < run.mean_batch(60) < 110


def test_a_link_that_has_grown_faster_is_found_out():
    def upgraded(batch, at_s):
        return 25 if batch >= (300 if at_s < 30 else CAPACITY) else 1

    run = Run(upgraded, 120, demand=lambda at_s: 300 if at_s < 30 else CAPACITY)
    assert run.mean_batch(100) > 0.8 * CAPACITY


def test_batch_work_gets_everything_back_when_services_rest():
    run = Run(lambda batch, at_s: disk(batch, at_s) if at_s < 30 else None, 40)
    assert run.between(29, 30)[-1][3] is not None
    assert {limit for *_, limit in run.between(37)} == {None}


def test_a_limit_that_batch_work_no_longer_uses_is_lifted():
    run = Run(disk, 120, demand=lambda at_s: CAPACITY if at_s < 30 else 1)
    assert run.between(80)[0][3] is not None  # it may only be pausing
    assert run.state.limit is None


def test_a_service_that_is_slow_by_itself_costs_batch_work_one_short_trial():
    run = Run(lambda batch, at_s: 1 if at_s < 20 else 10, 900, noise=0.05)
    assert run.cuts() == 1
    assert len([row for row in run.rows if row[3] is not None]) * TICK_S < 2


def test_a_service_that_is_slow_now_and_then_costs_batch_work_little():
    run = Run(lambda batch, at_s: 10 if at_s % 20 > 10 else 1, 900)
    assert run.mean_batch(5) > 0.9 * CAPACITY


def test_harm_is_still_answered_after_a_trial_that_did_not_help():
    def delay(batch, at_s):
        return 1 if at_s < 20 else 3 if at_s < 40 or batch < 500 else 50

    assert max(waited for _, _, waited, _ in Run(delay, 45).between(41)) == 3


def test_one_bad_reading_is_no_reason_to_cut():
    assert Run(lambda batch, at_s: 100 if round(at_s, 1) == 20 else 1, 40).cuts() == 0


def test_nothing_is_cut_while_batch_work_is_quiet():
    assert Run(lambda batch, at_s: 1 + at_s**2, 60, demand=lambda at_s: 2).cuts() == 0


@pytest.mark.parametrize("seed", range(20))
def test_batch_work_keeps_its_floor_whatever_services_meet(seed):
    chance = random.Random(seed)
    run = Run(lambda batch, at_s: chance.choice([None, 1, 1, 5, batch + 1]), 120)
    assert min(limit or CAPACITY for *_, limit in run.rows) >= TUNING.floor


def test_batch_work_that_can_have_only_its_floor_is_starving_but_can_live_after_a_stop():
    state = Run(lambda batch, at_s: 50 if batch > 5 else 1, 60).state
    assert feedback.is_starving(state, 0, TUNING)
    assert feedback.eased(state, 0).limit == CAPACITY / 10
    assert not feedback.is_starving(Run(link, 60).state, 0, TUNING)


def test_observing_says_what_would_be_done_and_learns_nothing_from_the_flood():
    state = FeedbackState()
    said = []
    for n in range(100):
        batch = CAPACITY * (n > 25)
        reading = Reading(n * TICK_S, TICK_S, batch, {"web": ServiceDelay(link(batch, 0), 1)})
        state, would = feedback.observe(state, reading, TUNING)
        said.append(would.limit)
    assert set(said[:26]) == {None}
    assert set(said[28:]) == {TUNING.floor}
    assert state.baselines["web"].mean == 1


def replayed(name, tuning):
    """A trace is the daemon's debug log of one loop. Returns its readings, each with the limit."""
    state = FeedbackState()
    rows = []
    for line in Path(__file__).with_name(f"{name}.jsonl").read_text().splitlines():
        at_s, elapsed_s, batch, delays, others, _ = json.loads(line)
        delays = {service: ServiceDelay(*pair) for service, pair in delays.items()}
        reading = Reading(at_s, elapsed_s, batch, delays, others)
        state = feedback.step(state, reading, tuning)
        rows.append((reading, state.limit))
    return rows


@pytest.mark.parametrize(
    ("name", "tuning"),
    [
        ("disk-flood", disks.TUNING),
        ("ingress-flood", network.TUNING),
        ("egress-flood", network.TUNING),
    ],
)
def test_a_recorded_flood_is_cut_at_once_and_then_held_without_swings(name, tuning):
    rows = replayed(name, tuning)
    begins_s = next(one.at_s for one, _ in rows if one.batch > 5 * tuning.floor)
    cut_s = next(one.at_s for one, limit in rows if limit)
    assert 0 <= cut_s - begins_s < 0.7
    assert all(limit for one, limit in rows if one.at_s > cut_s)
    settled = [limit for one, limit in rows if one.at_s > cut_s + 10]
    assert min(settled) > 5 * tuning.floor
    assert max(settled) < 3 * min(settled)


def test_recorded_spinning_at_the_least_weight_is_never_cut():
    rows = replayed("cpu-spinning", cpu.tuning(a_node(topology=invented_topology(1, 2, 1))))
    assert max(one.batch for one, _ in rows) > 1.5
    assert {limit for _, limit in rows} == {None}


def test_a_recorded_service_behind_its_own_queue_costs_batch_work_one_short_trial():
    rows = replayed("own-queue", network.TUNING)
    assert max(delay.mean for one, _ in rows for delay in one.delays.values()) > 0.02
    assert sum(one.elapsed_s for one, limit in rows if limit) < 2.5
    assert rows[-1][1] is None
