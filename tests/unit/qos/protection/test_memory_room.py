import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.model.sample import Counters
from koordlet.qos.protection import memory_room
from koordlet.qos.protection.memory_room import MIB, BatchRoom, Holder, WorkingSet

GIB = 1024 * MIB


def cached(at_s, active, inactive=0, refaulted=0):
    sizes = {"cache_bytes": (active + inactive) * MIB, "inactive_cache_bytes": inactive * MIB}
    return Counters(at_s, refaulted_pages=refaulted, **sizes)


def test_only_page_cache_that_is_in_use_counts():
    assert memory_room.working_set(WorkingSet(), cached(1, 100, 900), None).cache_bytes == 100 * MIB


def test_all_of_it_counts_where_the_kernel_does_not_say_what_is_in_use():
    used = memory_room.working_set(
        WorkingSet(), cached(1, 100, 900), None, inactive_is_unused=False
    )
    assert used.cache_bytes == 1000 * MIB


def test_a_cache_that_was_pushed_out_is_remembered_for_a_while():
    before = memory_room.working_set(WorkingSet(), cached(1, 300), None)
    assert memory_room.working_set(before, cached(60, 100), None).cache_bytes == 300 * MIB
    assert memory_room.working_set(before, cached(400, 100), None).cache_bytes == 100 * MIB


def test_a_service_that_reads_back_what_it_lost_needs_more_than_it_has():
    now = cached(2, 100, 100, refaulted=5000)
    before = cached(1, 100, 100)
    assert memory_room.working_set(WorkingSet(), now, before).cache_bytes > 200 * MIB


@pytest.mark.parametrize(
    ("request_bytes", "kept"), [(1000, 300), (400, 200), (100, 0), (0, 0), (None, 300)]
)
def test_a_service_keeps_its_working_set_up_to_its_request(request_bytes, kept):
    assert memory_room.protected_cache(WorkingSet(300), 200, request_bytes) == kept


def test_the_room_is_what_services_leave_but_never_nothing():
    assert BatchRoom(20 * GIB, 6 * GIB, 3 * GIB).size == 10 * GIB
    assert BatchRoom(100 * GIB, 90 * GIB, 10 * GIB).size == 2 * GIB


def test_a_pod_full_of_cache_takes_no_room_from_one_that_is_about_to_grow():
    limits = memory_room.share_out(1000, {"reader": Holder(100, 850), "new": Holder(50, 0)})
    assert limits == {"reader": 950, "new": 900}


def test_pods_full_of_cache_share_the_spare_evenly():
    holders = {"a": Holder(100, 700), "b": Holder(300, 650), "small": Holder(0, 20)}
    limits = memory_room.share_out(1000, holders)
    assert limits["a"] == 100 + 290
    assert limits["b"] == 300 + 290


def test_work_that_cannot_be_evicted_is_held_short_of_what_evicts_others():
    holders = {"backup": Holder(500, 0, is_evictable=False), "job": Holder(100, 0)}
    grown = memory_room.share_out(1000, holders)["backup"]
    assert memory_room.excess(1000, grown + 100) == 0


SIZES = st.tuples(st.integers(0, 100), st.integers(0, 2000))


@given(st.lists(SIZES, min_size=1, max_size=8))
def test_what_batch_work_may_keep_of_what_it_has_fits_the_room(sizes):
    holders = {str(n): Holder(*own) for n, own in enumerate(sizes)}
    limits = memory_room.share_out(1000, holders)
    kept = [min(limits[name], one.anonymous + one.cache) for name, one in holders.items()]
    assert sum(kept) <= 1000 + 1e-6
    assert all(limits[name] >= one.anonymous for name, one in holders.items())


def next_limit(old, wanted, holder, can_be_passed=False):
    return memory_room.next_limit(old, wanted, holder, can_be_passed=can_be_passed)


def test_a_limit_that_can_be_passed_does_not_follow_a_workload_past_it():
    past = Holder(540 * MIB, 0)
    assert next_limit(500 * MIB, 400 * MIB, past, can_be_passed=True) == 500 * MIB
    assert next_limit(500 * MIB, 520 * MIB, past, can_be_passed=True) == 520 * MIB


def test_a_limit_is_never_under_what_cannot_be_reclaimed_and_does_not_creep():
    first = next_limit(None, 100 * MIB, Holder(500 * MIB, 0))
    assert first == 516 * MIB
    assert next_limit(first, 100 * MIB, Holder(515 * MIB, 0)) == first


def test_a_limit_stays_while_the_room_only_flickers():
    assert next_limit(8 * GIB, 7.6 * GIB, Holder(GIB, 0)) == 8 * GIB
    assert next_limit(8 * GIB, 6 * GIB, Holder(GIB, 0)) == 6 * GIB


def test_a_large_cache_is_taken_back_in_steps():
    assert next_limit(40 * GIB, GIB, Holder(0, 40 * GIB)) == 39 * GIB


@pytest.mark.parametrize(
    ("anonymous", "coming", "excess"),
    [
        pytest.param(900, 0, 0, id="it fits"),
        pytest.param(960, 0, 110, id="nearly full"),
        pytest.param(900, 60, 50, id="about to be"),
        pytest.param(500, 2000, 0, id="a quick start may level off"),
    ],
)
def test_eviction_comes_before_the_room_is_full(anonymous, coming, excess):
    assert memory_room.excess(1000, anonymous, coming) == excess
