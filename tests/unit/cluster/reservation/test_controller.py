"""When the reservation controller writes, by a clock that only the test moves."""

from koordlet.cluster.cache.reservations import read_reservation
from koordlet.cluster.reservation.controller import ReservationController
from koordlet.kube.client import ApiError
from tests.support.cluster_state import (
    InMemoryCluster,
    RecordingClient,
    fake_clock,
    leader_context,
)
from tests.support.fakes.fake_clock import on_a_loop, supervising
from tests.support.placing import NOW_S, reservation, stamp


def with_reservation(client, clock, status, **spec):
    """Return a controller whose informer has reported one reservation."""
    obj = reservation("r", {"cpu": 1}, **spec) | {"status": status}
    obj["metadata"] |= {"uid": "r", "resourceVersion": "1", "creationTimestamp": stamp(NOW_S)}
    cache = InMemoryCluster(a=8).cache
    controller = ReservationController(leader_context(client, clock), cache)
    controller._set_reservation("r", read_reservation(obj))
    return controller


@on_a_loop
async def test_a_reservation_is_left_alone_until_it_expires():
    client = RecordingClient(clock := fake_clock())
    status = {"phase": "Available", "nodeName": "a", "allocatable": {"cpu": "1"}}
    async with supervising(clock) as supervisor:
        with_reservation(client, clock, status, ttl="90s").start(supervisor)
        await clock.advance(100)
    phases = {write.at_s: write.body["status"]["phase"] for write in client.writes}
    assert phases == {0: "Available", 90: "Failed"}


@on_a_loop
async def test_a_refused_reserve_pod_shows_in_the_status_and_is_tried_again():
    client = RecordingClient(clock := fake_clock())
    client.errors["create"] = ApiError("exceeded quota", 403, is_particular=True)
    async with supervising(clock) as supervisor:
        with_reservation(client, clock, {}).start(supervisor)
        await clock.advance(15)
        del client.errors["create"]
        await clock.advance(30)
    assert [write.at_s for write in client.writes if write.verb == "create"] == [0, 10, 20]
    assert client.writes[1].body["status"]["conditions"][0]["message"] == "exceeded quota"
