import random

import pytest

from koordlet.attribution.inference import Contention, InferenceTuning, Window
from koordlet.attribution.usage import on_the_disk, on_the_link
from koordlet.model.blame import Contended
from koordlet.qos.protection.feedback import ServiceDelay

USUAL_S = 0.1
SLOW_S = 1.1


class Disk:
    """A service does 100 I/Os in each window of two seconds."""

    def __init__(self, **tuning):
        self.contention = Contention(InferenceTuning(Contended.IO, least_rise=2, **tuning))
        self.now_s = 0

    def window(self, waited_s, *, times=1, may_hurt=lambda *_: True, ceiling=1e9, **use):
        for _ in range(times):
            self.now_s += 2
            delays = {"web": ServiceDelay(waited_s, 100)}
            window = Window(self.now_s, 2, delays, {"web": 5, **use}, ceiling)
            blames = self.contention.blame(window, may_hurt)
        return {blame.cause.owner: round(blame.stalled_s, 2) for blame in blames}


@pytest.fixture
def disk():
    disk = Disk()
    assert disk.window(USUAL_S, decoy=500, times=5) == {}
    return disk


def test_the_one_whose_use_rose_is_blamed_for_the_extra_wait_and_a_busier_one_is_not(disk):
    assert disk.window(SLOW_S, decoy=500, job=100) == {"job": 1}


def test_it_stays_blamed_for_as_long_as_the_stall_lasts(disk):
    assert disk.window(SLOW_S, decoy=500, job=100, times=2000) == {"job": 1}


def test_two_culprits_share_the_blame_by_their_rises(disk):
    assert disk.window(SLOW_S, decoy=500, one=300, two=100) == {"one": 0.75, "two": 0.25}


def test_a_flood_that_began_in_the_last_calm_window_is_still_found(disk):
    disk.window(USUAL_S, decoy=500, job=100)
    assert disk.window(SLOW_S, decoy=500, job=100) == {"job": 1}


def test_a_neighbour_that_floods_without_harm_is_not_blamed(disk):
    assert disk.window(1.5 * USUAL_S, decoy=500, job=1000, times=3) == {}


def test_with_no_suspect_the_cause_is_unknown(disk):
    assert disk.window(SLOW_S, decoy=550) == {"unknown": 1}


def test_an_unexplained_delay_becomes_the_usual_one_after_five_minutes(disk):
    assert disk.window(SLOW_S, decoy=500, times=140) == {"unknown": 1}
    assert disk.window(SLOW_S, decoy=500, times=20) == {}


def test_a_stall_that_outlasts_its_culprit_is_the_culprits_for_a_few_seconds(disk):
    disk.window(SLOW_S, decoy=500, job=100)
    assert disk.window(SLOW_S, decoy=500) == {"job": 1}
    assert disk.window(SLOW_S, decoy=500, times=4) == {"unknown": 1}


def test_waiting_behind_its_own_flood_is_no_stall(disk):
    assert disk.window(SLOW_S, decoy=500, web=900) == {}


def test_one_that_cannot_be_in_the_way_is_no_suspect(disk):
    found = disk.window(SLOW_S, near=50, far=900, may_hurt=lambda suspect, _: suspect == "near")
    assert found == {"near": 1}


def test_a_service_that_starts_beside_a_flood_is_judged_by_the_ceiling():
    assert Disk().window(SLOW_S, job=100) == {}
    assert Disk().window(SLOW_S, job=100, ceiling=USUAL_S / 100) == {"job": 1}


def test_where_any_wait_is_a_stall_nothing_is_learnt():
    memory = Disk(is_any_wait_a_stall=True)
    assert memory.window(0.5, times=400) == {"unknown": 0.5}


def test_steady_noisy_neighbours_are_never_blamed():
    chance = random.Random(0)
    disk = Disk()
    owners = set()
    for number in range(2000):
        waited_s = SLOW_S if number > 10 and chance.random() < 0.1 else USUAL_S
        use = {name: 500 * chance.uniform(0.9, 1.1) for name in "abc"}
        owners |= disk.window(waited_s, **use).keys()
    assert owners == {"unknown"}


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        pytest.param({"a": 60, "b": 30}, {"a": 60, "b": 30, "system": 10}, id="the rest"),
        pytest.param({"a": 95, "local": 900}, {"a": 95, "local": 5}, id="traffic within the node"),
    ],
)
def test_only_traffic_on_the_link_counts(rates, expected):
    assert on_the_link(rates, 100) == expected


def test_a_crowd_that_starts_at_once_is_one_cause(disk):
    crowd = {f"job{number}": 10 for number in range(50)}
    assert disk.window(SLOW_S, decoy=500, **crowd) == {"many others": 1}


def test_what_a_disk_does_after_a_burst_of_writeback_is_still_the_writers():
    mib = 1 << 20
    burst = on_the_disk({"job": 64 * mib}, {}, done=24 * mib)
    after = on_the_disk({}, burst.backlog, done=24 * mib)
    assert after.costs == {"job": pytest.approx(24 * mib)}
    assert after.unexplained == pytest.approx(0)
    assert on_the_disk({}, after.backlog, done=24 * mib).unexplained > 8 * mib
