"""Who lengthened workloads' round trips: their own limits, or neighbours that filled the link."""

import math
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

from koordlet.api.bandwidth import Direction, format_bits
from koordlet.attribution.inference import Contention, InferenceTuning, Window
from koordlet.attribution.usage import on_the_link
from koordlet.collectors.usage import growth
from koordlet.host.kernel import Kernel
from koordlet.host.meters import processes
from koordlet.host.net.connections import connections
from koordlet.host.net.links import Links, default_interfaces
from koordlet.host.net.netlink import Netlink
from koordlet.model.blame import THE_SYSTEM, Blame, Cause, Contended
from koordlet.model.sample import Connection, Traffic
from koordlet.node.controllers.attribution.readings import Readings
from koordlet.node.controllers.workloads import Workload
from koordlet.qos.network import own_limits
from koordlet.qos.protection import network
from koordlet.qos.protection.feedback import ServiceDelay

# Use is bits a second. The delay is a round trip, and a workload waits one for each segment.
_TUNING = InferenceTuning(Contended.NETWORK, least_rise=network.TUNING.floor, slack=0.001)
_LIST_LINKS_S = 30
_LEAST_BITS = 8000  # a second. A workload that sends less is resting.
# Listing a pod's connections takes about a millisecond, so pods take turns.
_PODS_A_WINDOW = 3
_PODS_A_STALLED_WINDOW = 12
_AT_ITS_LIMIT = 0.8
_THE_HOST = ""  # in place of a pod's cgroup, for the host's network namespace

_Rates = Mapping[Direction, float]  # bits a second


class NetworkAttributor:
    def __init__(self, kernel: Kernel, named_uplinks: Sequence[str]) -> None:
        self._kernel = kernel
        self._named = named_uplinks
        self._links = Links(Netlink(socket.NETLINK_ROUTE))
        self._uplinks: dict[str, int] = {}  # their indexes
        self._listed_s = -math.inf
        self._traffic: dict[str, Traffic] = {}  # by a NIC's name or a pod's cgroup
        self._listings: dict[str, tuple[float, list[Connection]]] = {}  # by a pod's cgroup
        self._contention = Contention(_TUNING)

    def blame(self, readings: Readings) -> list[Blame]:
        if not (link := self._link_rates(readings.at_s, readings.elapsed_s)):
            return []
        known = {_THE_HOST, *self._uplinks, *(workload.cgroup for workload in readings.workloads)}
        self._traffic = {key: last for key, last in self._traffic.items() if key in known}
        self._listings = {key: last for key, last in self._listings.items() if key in known}
        pods = [workload for workload in readings.active if workload.has_own_network]
        traffic = {
            pod: processes.traffic(self._kernel.cgroups, self._kernel.roots.proc, pod.leaves)
            for pod in (*readings.active, *readings.resting)
            if pod.has_own_network
        }
        of_all = {
            pod: self._rates(pod.cgroup, now, readings.elapsed_s) for pod, now in traffic.items()
        }
        rates = {pod: of_all[pod] for pod in pods}

        blames = [
            Blame(pod.title, Cause(Contended.NETWORK, pod.title, limit=limit), readings.elapsed_s)
            for pod in pods
            if (limit := _limit_reached(pod, rates[pod], readings))
        ]
        held = {blame.victim for blame in blames}
        senders = [
            pod
            for pod in pods
            if rates[pod][Direction.EGRESS] > _LEAST_BITS and pod.title not in held
        ]
        listed = self._pods_connections(senders, readings)
        for workload, own in self._hosts_connections(readings).items():
            rates[workload] = network.bit_rates(own, readings.elapsed_s)
            if workload.owner:
                listed[workload.title] = own

        use: dict[str, float] = {}
        for way in Direction:
            by_title = {workload.title: own[way] for workload, own in rates.items()}
            for title, rate in on_the_link(by_title, link[way]).items():
                use[title] = use.get(title, 0) + rate
        # A pod whose containers have ended has no counters, so the rest may be its traffic.
        if readings.has_one_ended or None in traffic.values():
            use.pop(THE_SYSTEM, None)
        window = Window(readings.at_s, readings.elapsed_s, _round_trips(listed), use)
        return blames + self._contention.blame(window)

    # --- Traffic ---

    def _link_rates(self, now_s: float, elapsed_s: float) -> _Rates | None:
        if now_s - self._listed_s > _LIST_LINKS_S:
            self._listed_s = now_s
            names = self._named or default_interfaces()
            self._uplinks = {name: index for name in names if (index := self._links.index(name))}
        try:
            rates = [
                self._rates(name, self._links.traffic(index), elapsed_s)
                for name, index in self._uplinks.items()
            ]
        except OSError:  # One has been made again, under another index.
            self._listed_s = -math.inf
            return None
        return {way: sum(own[way] for own in rates) for way in Direction} if rates else None

    def _rates(self, key: str, now: Traffic | None, elapsed_s: float) -> _Rates:
        before = self._traffic.get(key, Traffic(0, 0))
        self._traffic[key] = now or before
        sizes = zip(Direction, map(growth, now or before, before), strict=True)
        return {way: 8 * (size or 0) / elapsed_s for way, size in sizes}

    # --- Connections ---

    def _pods_connections(
        self, pods: Sequence[Workload], readings: Readings
    ) -> dict[str, list[Connection]]:
        """List the connections of the pods that have waited longest for their turn."""
        kernel = self._kernel
        most = _PODS_A_STALLED_WINDOW if self._contention.is_stalled else _PODS_A_WINDOW
        in_turn = sorted(pods, key=lambda pod: self._listings.get(pod.cgroup, (0,))[0])
        return {
            pod.title: self._connections(pod.cgroup, f"{kernel.roots.proc}/{pid}/ns/net", readings)
            for pod in in_turn[:most]
            if (pid := processes.first_process(kernel.cgroups, pod.leaves))
        }

    def _hosts_connections(self, readings: Readings) -> dict[Workload, list[Connection]]:
        """Return the connections of each workload on the host's network."""
        workloads = [workload for workload in readings.active if not workload.has_own_network]
        found: dict[Workload, list[Connection]] = {}
        if workloads and (listed := self._connections(_THE_HOST, None, readings)):
            owners = {
                cgroup_id: workload
                for workload in workloads
                for cgroup_id in self._kernel.cgroups.unified_ids(workload.cgroup)
            }
            for connection in listed:
                if owner := owners.get(connection.cgroup_id or 0):
                    found.setdefault(owner, []).append(connection)
        return found

    def _connections(
        self, key: str, namespace_file: str | None, readings: Readings
    ) -> list[Connection]:
        """List a namespace's connections, with what each has done in a window of this length."""
        then_s, before = self._listings.get(key, (readings.at_s - readings.elapsed_s, []))
        now = []
        with suppress(OSError):  # The pod has ended. Protection reports any other cause.
            now = connections(namespace_file)
        self._listings[key] = (readings.at_s, now)
        part = readings.elapsed_s / (readings.at_s - then_s)
        return [
            connection._replace(segments_sent=math.ceil(part * connection.segments_sent))
            for connection in network.since(now, before)
        ]


def _round_trips(listed: Mapping[str, list[Connection]]) -> dict[str, ServiceDelay]:
    delays = {}
    for title, trip_s in network.round_trips_s(listed).items():
        if segments := sum(connection.segments_sent for connection in listed[title]):
            delays[title] = ServiceDelay(trip_s * segments, segments)
    return delays


def _limit_reached(workload: Workload, rates: _Rates, readings: Readings) -> str:
    """Name the bandwidth limit that a pod is running at, if there is one."""
    assert workload.pod
    for way, bits in own_limits(workload.pod).items():
        if rates[way] > _AT_ITS_LIMIT * bits:
            return f"its {way} limit of {format_bits(bits)}"
    cuts = readings.node.controller_output.batch.pod_rates.get(workload.owner, {})
    held = (way for way, limit in cuts.items() if rates[way] > _AT_ITS_LIMIT * limit.value)
    return next((f"its {way} limit" for way in held), "")
