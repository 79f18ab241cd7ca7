"""Limits on batch work's traffic.

Each busy batch pod is held inside its own namespace, which works under any CNI and touches nobody
else's packets. A NIC that is free also gets classes, in which other traffic has no limit and batch
work gets what that leaves of the link. They answer a service's burst at once, and they are all that
can hold batch work on the host's network.
"""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from koordlet.api.bandwidth import Band, Direction, NetClass, format_bits
from koordlet.model.applications import managed_applications
from koordlet.model.network import Member, Shaping
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings
from koordlet.model.pod import Pod
from koordlet.model.sample import Connection, Traffic
from koordlet.qos import network
from koordlet.qos.protection import scope
from koordlet.qos.protection.feedback import FeedbackTuning
from koordlet.qos.protection.scope import ProtectionFeature
from koordlet.qos.tenant import for_whole

# The delay is a round trip.
TUNING = FeedbackTuning(floor=4e6, slack=0.001, by_median=True)
LEAST_SHARE = 1_000_000  # of one pod, however many there are
# Classes put all of a NIC's packets through one lock, which would slow a faster link down.
FASTEST_WITH_CLASSES = 10**10
UNLIMITED_BITS = 400 * 10**9


def round_trips_s(connections: Mapping[str, Iterable[Connection]]) -> dict[str, float]:
    """Return each service's round trip, from the connections that have sent since the last reading.

    The quickest trip to a peer counts, whichever service made it, because a delayed acknowledgement
    lengthens the others. Peers on this node never see the link, so of two peers the slower counts.
    """
    trips_s = {service: _quickest_by_peer(samples) for service, samples in connections.items()}
    quickest_s: dict[bytes, float] = {}
    for samples in trips_s.values():
        for peer, trip_s in samples.items():
            quickest_s[peer] = min(trip_s, quickest_s.get(peer, trip_s))
    return {
        service: statistics.median_high(quickest_s[peer] for peer in samples) if samples else 0
        for service, samples in trips_s.items()
    }


def _quickest_by_peer(connections: Iterable[Connection]) -> dict[bytes, float]:
    """Return the quickest round trip to each peer, among the busy connections.

    The kernel smooths a round trip over eight samples, so only those are current.
    """
    by_peer: dict[bytes, list[Connection]] = {}
    for connection in connections:
        if connection.segments_sent:
            by_peer.setdefault(connection.peer, []).append(connection)
    trips_s = {}
    for peer, peer_connections in by_peer.items():
        busy = max(connection.segments_sent for connection in peer_connections) / 4
        trips_s[peer] = min(
            connection.round_trip_s
            for connection in peer_connections
            if connection.segments_sent >= busy
        )
    return trips_s


def since(now: Iterable[Connection], before: Iterable[Connection]) -> list[Connection]:
    """Return each connection with its totals since the last reading. A new one starts from now."""
    known = {connection.id: connection for connection in before}
    found = []
    for connection in now:
        old = known.get(connection.id)
        segments = connection.segments_sent - old.segments_sent if old else connection.is_sending
        traffic = (
            new - was
            for new, was in zip(connection.traffic, (old or connection).traffic, strict=True)
        )
        found.append(connection._replace(segments_sent=segments, traffic=Traffic(*traffic)))
    return found


def bit_rates(connections: Sequence[Connection], elapsed_s: float) -> dict[Direction, float]:
    """Return the bits a second that some connections have moved, from what `since` returns."""
    return {
        way: 8 * sum(connection.traffic[n] for connection in connections) / elapsed_s
        for n, way in enumerate(Direction)
    }


def bands(link_bits: int) -> dict[NetClass, Band]:
    """Return the classes' rates. Services never wait, and batch work gets what they leave."""
    free = Band(UNLIMITED_BITS, UNLIMITED_BITS)
    batch = Band(min(int(TUNING.floor), link_bits), link_bits)
    return {NetClass.L0: free, NetClass.L1: free, NetClass.L2: batch}


def _pod_rates(pod: Pod, node: NodeState) -> dict[Direction, int]:
    """Return protection's limits for a pod, where they are below the pod's own."""
    own_limits = network.own_limits(pod)
    rates = node.controller_output.batch.pod_rates.get(pod.uid, {})
    return {
        way: limit.value
        for way, limit in rates.items()
        if limit.value < own_limits.get(way, limit.value + 1)
    }


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    limits = node.controller_output.batch.pod_rates.get(pod.uid)
    if not (limits and scope.is_batch(pod) and scope.is_on(FEATURE, node)):
        return DesiredSettings()
    settings = [
        scope.setting(
            network.LIMIT_CONTROLS[way], format_bits(bits), FEATURE, limits[way].reason, node
        )
        for way, bits in _pod_rates(pod, node).items()
    ]
    return for_whole(pod, settings)


def added_to(
    shaping: Shaping, node: NodeState, pods: Sequence[Pod], member_of: Callable[[Pod], Member]
) -> Shaping:
    """Add protection's limits to the shaping that the policy and the pods ask for."""
    limits = node.controller_output.batch
    is_holding = limits.pod_rates or limits.link_rates
    if not (is_holding and scope.is_enforced(FEATURE, node)) or shaping.by_terway:
        return shaping
    members = {member.owner: member for member in shaping.members}
    for pod in filter(scope.is_batch, pods):
        if (rates := _pod_rates(pod, node)) or limits.link_rates:
            own_limits = members[pod.uid].limits if pod.uid in members else {}
            members[pod.uid] = replace(member_of(pod), limits={**own_limits, **rates})
    for application in filter(
        scope.is_batch, managed_applications(node) if limits.link_rates else ()
    ):
        members[application.title] = Member(
            application.title, application.title, (application.cgroup,), NetClass.L2
        )
    # Only what was declared batch is held, and not every pod of class BE.
    batch = {pod.uid for pod in pods if scope.is_batch(pod)}
    for owner in {member.owner for member in shaping.members} - batch:
        members[owner] = replace(members[owner], net_class=NetClass.L0)
    link_rates = {
        name: {way: limit.value for way, limit in rates.items()}
        for name, rates in limits.link_rates.items()
    }
    return replace(shaping, members=tuple(members.values()), link_rates=link_rates)


FEATURE = ProtectionFeature(
    name="NetworkProtection",
    resource="network bandwidth",
    related=network.TC,
    policy_in_charge=lambda node: "networkQOS" if network.has_classes(node) else "",
    mechanisms=("tc", "nftables"),
    precedence=112,
    for_pod=decide,
)
