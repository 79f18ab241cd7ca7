"""When the gang controller writes, by a clock that only the test moves."""

from koordlet.api import keys
from koordlet.cluster.gang.controller import GangController
from koordlet.cluster.scheduler.controller import PodRetryController
from lab.cluster import fleet
from tests.support.cluster_state import (
    InMemoryCluster,
    RecordingClient,
    fake_clock,
    leader_context,
)
from tests.support.fakes.fake_clock import on_a_loop, supervising


@on_a_loop
async def test_a_burst_of_pods_costs_one_status_write_and_one_event():
    client = RecordingClient(clock := fake_clock())
    context = leader_context(client, clock)
    cluster = InMemoryCluster(a=8)
    controller = GangController(context, cluster, PodRetryController(context, cluster))
    pod_group = fleet.pod_group("job", minMember=30)
    pod_group["metadata"]["uid"] = "job"
    async with supervising(clock) as supervisor:
        controller.start(supervisor)
        cluster.add(pod_group)
        for n in range(20):
            cluster.pod(f"p{n}", 1, {keys.POD_GROUP: "job"})
            await clock.advance(0.01)
        cluster.wait()
        await clock.advance(1)
        assert [write.body["status"] for write in client.writes] == [{"phase": "Pending"}]
        await clock.advance(30)
    (event,) = context.recorder.events
    assert event.message == "default/job has 20 of the 30 pods that it needs"
