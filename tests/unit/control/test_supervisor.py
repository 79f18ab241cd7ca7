import asyncio

from koordlet.control.backoff import Backoff
from koordlet.control.faults import FAULTS
from koordlet.control.workqueue import WorkQueue
from koordlet.kube.client import ApiError
from tests.support.fakes.fake_clock import FakeClock, on_a_loop, supervising


class Reconciler:
    """Raises each key's error, if it has one, and notes when it was called for what."""

    def __init__(self, supervisor):
        self.clock = supervisor.clock
        self.errors = {}
        self.calls = []
        self.queue = WorkQueue(self.clock)
        supervisor.controller("things", self.queue, self.reconcile)

    async def reconcile(self, key):
        self.calls.append((key, self.clock.time_s))
        if key in self.errors:
            raise self.errors[key]


@on_a_loop
async def test_a_key_is_queued_once_and_urgent_keys_go_first():
    async with supervising(clock := FakeClock()) as supervisor:
        things = Reconciler(supervisor)
        things.queue.add("a", "b", "a", "c")
        things.queue.add_first("d", "c")
        await clock.advance()
        assert [key for key, _ in things.calls] == ["d", "c", "a", "b"]


@on_a_loop
async def test_a_refused_object_rests_alone_and_its_cause_is_logged_once(caplog):
    async with supervising(clock := FakeClock()) as supervisor:
        things = Reconciler(supervisor)
        things.errors["a"] = ApiError("denied", 403, is_particular=True)
        things.queue.add("a", "b")
        await clock.advance(9)
        things.queue.add("a")
        await clock.advance()
        assert things.calls == [("a", 0), ("b", 0)]
        await clock.advance(2)
        assert things.calls[2:] == [("a", 10)]
        assert caplog.messages == ["a: denied"]
        assert supervisor.health.unready() == []

        refusal = things.errors.pop("a")
        await clock.advance(100)
        assert things.calls[3:] == [("a", 20)]
        things.errors["a"] = refusal
        things.queue.add("a")
        await clock.advance()
        assert caplog.messages == ["a: denied"] * 2


@on_a_loop
async def test_what_would_stop_every_write_pauses_the_whole_controller():
    async with supervising(clock := FakeClock()) as supervisor:
        things = Reconciler(supervisor)
        things.errors = dict.fromkeys(range(100), ApiError("missing permission", 403))
        things.queue.add(*things.errors)
        await clock.advance(10)
        assert len(things.calls) <= 6
        assert supervisor.health.unready() == ["missing permission"]
        things.errors = {}
        await clock.advance(30)
        await things.queue.wait_until_idle()
        assert {key for key, _ in things.calls[-100:]} == set(range(100))
        assert supervisor.health.unready() == []


@on_a_loop
async def test_a_bug_costs_one_key_and_is_counted():
    async with supervising(clock := FakeClock()) as supervisor:
        things = Reconciler(supervisor)
        things.errors["a"] = ZeroDivisionError()
        faults = FAULTS._value.get()
        things.queue.add("a", "b")
        await clock.advance()
        assert things.calls == [("a", 0), ("b", 0)]
        assert FAULTS._value.get() == faults + 1


@on_a_loop
async def test_a_periodic_task_keeps_its_interval_and_a_trigger_runs_it_early():
    runs = []
    trigger = asyncio.Event()

    async def step():
        runs.append(clock.time_s)

    async with supervising(clock := FakeClock()) as supervisor:
        supervisor.periodic("tick", 10, step, trigger=trigger)
        await clock.advance(23)
        trigger.set()
        await clock.advance(10)
    await clock.advance(100)
    assert runs == [0, 10, 20, 23, 33]
    assert supervisor.health.loops == {}


@on_a_loop
async def test_a_periodic_task_backs_off_and_shows_in_the_health_checks_until_it_recovers():
    runs = []

    async def step():
        runs.append(clock.time_s)
        if len(runs) <= 3:
            raise ApiError("pod secret-name is in the way", wait_s=1)

    async with supervising(clock := FakeClock()) as supervisor:
        supervisor.periodic("report", 0.5, step, backoff=Backoff(1, 8, jitter=0))
        await clock.advance(9)
        assert list(supervisor.health.checks()) == ["[-]report failing"]
        await clock.advance(1.5)
        assert runs == [0, 2, 5, 10, 10.5]
        assert list(supervisor.health.checks()) == ["[+]report ok"]
        samples = {
            s.name: s.value for family in supervisor.health.collect() for s in family.samples
        }
    assert samples == {
        "koordlet_controller_healthy": 1,
        "koordlet_controller_runs_total": 5,
        "koordlet_controller_failures_total": 3,
    }


@on_a_loop
async def test_a_loop_that_hangs_shows_as_stalled():
    async with supervising(clock := FakeClock()) as supervisor:
        supervisor.periodic("read", 1, asyncio.Event().wait)
        await clock.advance(59)
        assert list(supervisor.health.checks()) == ["[+]read ok"]
        await clock.advance(2)
        assert list(supervisor.health.checks()) == ["[-]read stalled"]
        assert list(supervisor.health.warnings()) == ["the read loop has been stuck for over 60 s"]


@on_a_loop
async def test_a_connection_backs_off_until_one_has_lasted():
    starts = []

    async def run():
        starts.append(clock.time_s)
        if len(starts) == 4:
            await clock.sleep(60)

    async with supervising(clock := FakeClock()) as supervisor:
        supervisor.connection("watch", run, Backoff(1, 30, jitter=0))
        await clock.advance(69)
    assert starts == [0, 1, 3, 7, 68]


@on_a_loop
async def test_a_stream_of_batched_changes_costs_one_run_for_each_delay():
    async with supervising(clock := FakeClock()) as supervisor:
        things = Reconciler(supervisor)
        for _ in range(8):
            things.queue.add_batched("a", 4)
            await clock.advance(1)
        assert things.calls == [("a", 4), ("a", 8)]


@on_a_loop
async def test_a_key_with_nothing_to_write_does_not_clear_the_controllers_error(caplog):
    caplog.set_level("INFO")
    async with supervising(clock := FakeClock()) as supervisor:
        things = Reconciler(supervisor)
        things.errors["a"] = ApiError("missing permission", 403)
        things.queue.add("a")
        for _ in range(10):
            things.queue.add("idle")
            await clock.advance(1)
        assert caplog.messages == ["missing permission"]
        things.errors = {}
        await clock.advance(30)
        assert caplog.messages == ["missing permission", "no longer so: missing permission"]
