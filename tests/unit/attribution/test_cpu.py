import pytest

from koordlet.attribution.cpu import OWN_THREADS, CpuWindow, blame_holders


def blamed(window, **holders):
    blames = blame_holders("web", window, holders)
    return {blame.cause.owner: pytest.approx(blame.stalled_s) for blame in blames}


def test_the_wait_is_divided_as_the_holders_held_the_cpu():
    """Eight threads waited side by side, so the kernel's sums exceed the window."""
    window = CpuWindow(elapsed_s=2, used_s=0.5, waited_s=1, throttled_s=0)
    assert blamed(window, one=6, two=2) == {"one": 0.75, "two": 0.25}


def test_those_that_ran_while_it_was_throttled_are_not_blamed():
    window = CpuWindow(elapsed_s=2, used_s=0.2, waited_s=1.8, throttled_s=1.7)
    assert blamed(window, decoy=1.8) == {}
    assert window.at_own_limit_s == 1.7


def test_a_little_throttling_does_not_excuse_a_neighbour():
    window = CpuWindow(elapsed_s=2, used_s=0.5, waited_s=1.2, throttled_s=0.2)
    assert blamed(window, job=1.2) == {"job": 1}


@pytest.mark.parametrize(("used_s", "waited_s"), [(1.5, 0.2), (0.001, 0.01)])
def test_a_wait_that_is_small_beside_its_work_or_the_window_is_no_stall(used_s, waited_s):
    assert blamed(CpuWindow(2, used_s, waited_s, 0), job=waited_s) == {}


def test_waiting_behind_its_own_threads_is_its_own_doing():
    (blame,) = blame_holders("a/web", CpuWindow(2, 2, 2, 0), {"a/web": 6})
    assert blame.kind == "own-limit"
    assert blame.cause.limit == OWN_THREADS


def test_a_crowd_of_small_holders_is_one_cause():
    crowd = {f"a/job{number}": 0.015 for number in range(50)}
    assert blamed(CpuWindow(2, 0.5, 1, 0), big=0.25, **crowd) == {"big": 0.25, "many others": 0.75}
