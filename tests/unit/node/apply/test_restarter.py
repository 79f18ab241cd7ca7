from koordlet.control.action_queue import ActionQueue
from koordlet.model.plan import Plan
from koordlet.node.apply.restarter import Restarter
from tests.support.fakes.fake_clock import FakeClock, on_a_loop, supervising


@on_a_loop
async def test_a_container_is_restarted_once():
    stopped = []
    clock = FakeClock()
    restarter = Restarter(
        lambda container_id, grace_s: stopped.append(container_id), clock, ActionQueue()
    )
    async with supervising(clock) as supervisor:
        restarter.start(supervisor)
        status = supervisor.health.loops["restart-containers"]
        for due, expected in (({}, []), ({"c": 30}, ["c"]), ({"c": 30}, ["c"])):
            restarter.restart_missed(Plan("u", "default/u", missed={"c": ["a card"]}), due)
            await status.queue.wait_until_idle()
            assert stopped == expected
            assert restarter.missed_containers == 1
        restarter.restart_missed(Plan("u", "default/u"), {})
        assert restarter.missed_containers == 0
