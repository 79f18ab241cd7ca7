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
from koordlet.model.applications import governed_applications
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
    """Each service's round-trip time, from the connections that have sent since the last reading.

    The quickest trip to a peer counts, whichever service made it, because a delayed acknowledgement
    lengthens the others. Peers on this node never see the link, so of two peers the slower counts.
    """
    trips_s = {service: _quickest_by_peer(own) for service, own in connections.items()}
    quickest_s: dict[bytes, float] = {}
    for own in trips_s.values():
        for peer, trip_s in own.items():
            quickest_s[peer] = min(trip_s, quickest_s.get(peer, trip_s))
    return {
        service: statistics.median_high(quickest_s[peer] for peer in own) if own else 0
        for service, own in trips_s.items()
    }


def _quickest_by_peer(connections: Iterable[Connection]) -> dict[bytes, float]:
    """The kernel smooths a round trip over eight samples, so only busy connections are current."""
    by_peer: dict[bytes, list[Connection]] = {}
    for one in connections:
        if one.segments_sent:
            by_peer.setdefault(one.peer, []).append(one)
    trips_s = {}
    for peer, own in by_peer.items():
        busy = max(one.segments_sent for one in own) / 4
        trips_s[peer] = min(one.round_trip_s for one in own if one.segments_sent >= busy)
    return trips_s


def since(now: Iterable[Connection], before: Iterable[Connection]) -> list[Connection]:
    """With their totals since the last reading. One that was not in that starts from now."""
    known = {one.id: one for one in before}
    found = []
    for one in now:
        old = known.get(one.id)
        segments = one.segments_sent - old.segments_sent if old else one.is_sending
        traffic = (new - was for new, was in zip(one.traffic, (old or one).traffic, strict=True))
        found.append(one._replace(segments_sent=segments, traffic=Traffic(*traffic)))
    return found


def bands(link_bits: int) -> dict[NetClass, Band]:
    """A class within its own rate never waits, and what it sends is taken from the link's."""
    free = Band(UNLIMITED_BITS, UNLIMITED_BITS)
    batch = Band(min(int(TUNING.floor), link_bits), link_bits)
    return {NetClass.L0: free, NetClass.L1: free, NetClass.L2: batch}


def _pod_rates(pod: Pod, node: NodeState) -> dict[Direction, int]:
    """Those that are below the pod's own limits."""
    own = network.own_limits(pod)
    rates = node.controller_output.batch.pod_rates.get(pod.uid, {})
    return {way: one.value for way, one in rates.items() if one.value < own.get(way, one.value + 1)}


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
    """`shaping` is what the policy and the pods themselves ask for."""
    limits = node.controller_output.batch
    is_holding = limits.pod_rates or limits.link_rates
    if not (is_holding and scope.is_enforced(FEATURE, node)) or shaping.by_terway:
        return shaping
    members = {one.owner: one for one in shaping.members}
    for pod in filter(scope.is_batch, pods):
        if (rates := _pod_rates(pod, node)) or limits.link_rates:
            own = members[pod.uid].limits if pod.uid in members else {}
            members[pod.uid] = replace(member_of(pod), limits={**own, **rates})
    for one in filter(scope.is_batch, governed_applications(node) if limits.link_rates else ()):
        members[one.title] = Member(one.title, one.title, (one.cgroup,), NetClass.L2)
    # Only what was declared batch is held, and not every pod of class BE.
    batch = {pod.uid for pod in pods if scope.is_batch(pod)}
    for owner in {one.owner for one in shaping.members} - batch:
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
