from koordlet.control.backoff import Backoff, RetryTable
from tests.support.fakes.fake_clock import FakeClock


def test_backoff_grows_to_its_limit_and_is_jittered():
    delays = [Backoff(1, 8).delay_s(failures) for failures in range(1, 21)]
    limits = [1, 2, 4] + [8] * 17
    assert all(limit / 2 <= s <= limit for s, limit in zip(delays, limits, strict=True))
    assert len(set(delays)) == 20


def test_backoff_stays_at_its_limit_through_an_outage_of_any_length():
    assert Backoff(1, 8, jitter=0).delay_s(10**6) == 8


def test_a_key_waits_only_for_the_attempt_that_failed():
    clock = FakeClock()
    retries = RetryTable(Backoff(1, 8, jitter=0), clock)
    assert retries.failed("file", "busy", attempt="100")
    assert not retries.failed("file", "busy", attempt="100")
    assert retries.wait_s("file", attempt="100") == 2
    assert retries.wait_s("file", attempt="200") == 0
    clock.time_s = 2
    assert retries.wait_s("file", attempt="100") == 0
