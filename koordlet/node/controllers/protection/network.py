"""Limit batch work's traffic on each link where it lengthens services' round trips.

A round trip grows when a queue stands somewhere on the way, and a queue stands only on a link that
is full. So what the NIC carries at that moment is the link's real rate, whatever the NIC reports.
"""

import heapq
import os
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from koordlet.api.bandwidth import Direction, format_bits
from koordlet.collectors.usage import growth
from koordlet.host.kernel import Kernel
from koordlet.host.meters import processes
from koordlet.host.net.connections import connections
from koordlet.host.net.links import Links, default_interfaces
from koordlet.host.net.netlink import Netlink
from koordlet.model.controller_output import BatchLimits, Limit
from koordlet.model.sample import Connection, Traffic
from koordlet.node.apply.network.uplinks import foreign_qdisc
from koordlet.node.controllers.protection.loop import (
    Decision,
    FeedbackLoop,
    ProtectionInputs,
    ReadingSchedule,
)
from koordlet.node.controllers.workloads import Workload
from koordlet.qos.protection import network
from koordlet.qos.protection.feedback import Reading, ServiceDelay

_LIST_LINKS_S = 10
_RECENT_S = 2  # a survey takes what has moved since the last one to have moved in this time
_HOSTS_BATCH_S = 60  # for which batch work on the host's network counts as busy
_MOST_SERVICES = 2  # All services share the link, so the busiest can speak for the rest.
_LEAST_BITS = 8000  # a service that sends less is resting
_LEAST_BATCH_BITS = 200_000  # batch work that moves less is not worth limiting
_ACKNOWLEDGEMENTS = 0.1  # one direction's share of the other's, up to which it only answers that
_ON_THE_HOST = "a service on the host's network"

_Rates = Mapping[Direction, float]  # bits a second
_Key = tuple[str, Direction]  # a NIC's name
_NO_RATES: _Rates = dict.fromkeys(Direction, 0.0)


class _Sample(NamedTuple):
    at_s: float
    traffic: Mapping[str, Traffic | None]  # by a NIC's name, or a workload's cgroup

    def rates(self, key: str, before: "_Sample") -> _Rates:
        new = self.traffic.get(key)
        old = before.traffic.get(key)
        if not (new and old):
            return _NO_RATES
        grown = (growth(*pair) or 0 for pair in zip(new, old, strict=True))
        return {
            way: 8 * size / (self.at_s - before.at_s)
            for way, size in zip(Direction, grown, strict=True)
        }


class NetworkController:
    feature = network.FEATURE

    def __init__(self, kernel: Kernel, named: Sequence[str]) -> None:
        self._kernel = kernel
        self._named = named
        self._links = Links(Netlink(socket.NETLINK_ROUTE))
        self.fault = ""  # why services' round trips cannot be read
        self.reset()

    def reset(self) -> Decision:
        self._uplinks: dict[str, int] = {}  # their indexes
        self._listed_s = -float("inf")
        self._surveyed = _Sample(-float("inf"), {})
        self._at_links = self._last = _Sample(-float("inf"), {})
        self._pace = ReadingSchedule(network.TUNING.floor)
        self._has_heard_services = False
        self._watched_services: list[Workload] = []
        self._batch: list[Workload] = []
        # The ids of the cgroups of those on the host's network.
        self._hosts_services: set[int] = set()
        self._hosts_batch: set[int] = set()
        self._hosts_batch_busy_s = -float("inf")
        self._listed: dict[str, list[Connection]] = {}  # by a witness's cgroup
        self._loops: dict[_Key, FeedbackLoop] = {}
        self._used: dict[Direction, dict[str, float]] = {way: {} for way in Direction}  # by UID
        self._is_free: dict[str, bool] = {}  # of someone else's qdisc, by NIC
        return Decision(BatchLimits())

    def step(self, inputs: ProtectionInputs) -> Decision:
        now_s = inputs.now_s
        before = self._at_links
        if now_s - self._listed_s > _LIST_LINKS_S:
            names = self._named or default_interfaces()
            self._listed_s = now_s
            self._is_free = {}
            self._uplinks = {name: index for name in names if (index := self._links.index(name))}
        if not self._uplinks:
            return Decision(BatchLimits())
        self._at_links = _Sample(
            now_s, {name: self._traffic_of_link(name) for name in self._uplinks}
        )
        rates = (self._at_links.rates(name, before).values() for name in self._uplinks)
        has_batch = self._batch or now_s - self._hosts_batch_busy_s < _HOSTS_BATCH_S
        watching = {"has_services": self._has_heard_services, "has_batch": bool(has_batch)}
        loops = self._loops.values()
        last_s = self._last.at_s
        if self._pace.is_survey_due(sum(map(sum, rates)), loops, now_s, **watching):
            known = {workload.cgroup for workload in self._batch}
            self._survey(inputs)
            if any(workload.cgroup not in known for workload in self._batch):
                self._postpone_verdicts(now_s)
        # Only a reading can show that batch work on the host's network has begun.
        may_have_begun = self._hosts_batch and self._pace.has_jumped(now_s)
        may_be_busy = bool(has_batch or self._batch or may_have_begun)
        if self._pace.is_reading_due(loops, last_s, now_s, has_batch=may_be_busy):
            on_trial = self._on_trial()
            self._feed_loops(inputs)
            if self._on_trial() - on_trial:  # A round trip meets the queues of both directions.
                self._postpone_verdicts(now_s)
        return self._decision(inputs)

    def stop(self, inputs: ProtectionInputs) -> Decision:
        for loop in self._loops.values():
            loop.stop()
        return self._decision(inputs)

    def _on_trial(self) -> set[_Key]:
        return {key for key, loop in self._loops.items() if loop.decided.is_at_floor}

    def _postpone_verdicts(self, now_s: float) -> None:
        for loop in self._loops.values():
            loop.postpone_verdict(now_s)

    # --- Whom to watch ---

    def _survey(self, inputs: ProtectionInputs) -> None:
        workloads = inputs.workloads
        before = self._surveyed
        pods = [
            workload
            for workload in (*workloads.batch, *workloads.services)
            if workload.has_own_network
        ]
        self._surveyed = now = _Sample(
            inputs.now_s, {workload.cgroup: self._traffic_of(workload) for workload in pods}
        )
        since_s = max(before.at_s, now.at_s - _RECENT_S)
        before = _Sample(
            since_s,
            {
                workload.cgroup: before.traffic.get(workload.cgroup) or Traffic(0, 0)
                for workload in pods
            },
        )
        rates = {workload: now.rates(workload.cgroup, before) for workload in pods}

        held = {uid for used in self._used.values() for uid in used}
        self._batch = [
            workload
            for workload in workloads.batch
            if workload in rates
            and (workload.owner in held or max(rates[workload].values()) > _LEAST_BATCH_BITS)
        ]
        services = [workload for workload in workloads.services if workload in rates]
        # One with a limit of its own has a queue of its own.
        sent = {
            workload: rates[workload][Direction.EGRESS]
            for workload in services
            if workload.pod
            and not workload.pod.overrides.network
            and rates[workload][Direction.EGRESS] > _LEAST_BITS
        }
        self._watched_services = heapq.nlargest(_MOST_SERVICES, sent, key=sent.__getitem__)
        kept = {_ON_THE_HOST, *(workload.cgroup for workload in self._watched_services)}
        self._listed = {key: listing for key, listing in self._listed.items() if key in kept}
        self._hosts_services = self._ids_on_the_host(workloads.services)
        self._hosts_batch = self._ids_on_the_host(workloads.batch)

    def _ids_on_the_host(self, workloads: Sequence[Workload]) -> set[int]:
        return {
            cgroup_id
            for workload in workloads
            if not workload.has_own_network
            for cgroup_id in self._kernel.cgroups.unified_ids(workload.cgroup)
        }

    # --- Measuring ---

    def _traffic_of_link(self, name: str) -> Traffic | None:
        try:
            return self._links.traffic(self._uplinks[name])
        except OSError:  # It has been made again, under another index.
            self._listed_s = -float("inf")
            return None

    def _traffic_of(self, workload: Workload) -> Traffic | None:
        return processes.traffic(self._kernel.cgroups, self._kernel.roots.proc, workload.leaves)

    def _connections(self, key: str, namespace_file: str | None) -> list[Connection]:
        """List a namespace's connections, with what each has done since the last time."""
        try:
            found = connections(namespace_file)
        except OSError as error:
            if not namespace_file or os.path.exists(namespace_file):
                self.fault = f"services' TCP connections cannot be listed: {error.strerror}"
            return []
        self.fault = ""
        before = self._listed.get(key, ())
        self._listed[key] = found
        return network.since(found, before)

    def _round_trips(
        self, now: _Sample, last: _Sample, on_host: Sequence[Connection]
    ) -> dict[str, ServiceDelay]:
        """Return each watched service's round trip. One with no open connection shows no harm."""
        kernel = self._kernel
        found = {}
        for workload in self._watched_services:
            is_sending = now.rates(workload.cgroup, last)[Direction.EGRESS] > _LEAST_BITS
            if is_sending and (pid := processes.first_process(kernel.cgroups, workload.leaves)):
                namespace_file = f"{kernel.roots.proc}/{pid}/ns/net"
                found[workload.title] = self._connections(workload.cgroup, namespace_file)
        pod_connections = [
            connection
            for connection in on_host
            if connection.cgroup_id in self._hosts_services and connection.segments_sent
        ]
        if pod_connections:
            found[_ON_THE_HOST] = pod_connections
        return {
            name: ServiceDelay(trip_s, 1) for name, trip_s in network.round_trips_s(found).items()
        }

    def _hosts_batch_rates(self, on_host: Sequence[Connection], elapsed_s: float) -> _Rates:
        """Return the rates of batch work on the host's network, from its connections' counters."""
        of_batch = [one for one in on_host if one.cgroup_id in self._hosts_batch]
        return network.bit_rates(of_batch, elapsed_s)

    def _feed_loops(self, inputs: ProtectionInputs) -> None:
        pods = {
            workload.cgroup: self._traffic_of(workload)
            for workload in (*self._watched_services, *self._batch)
        }
        last = self._last
        now = _Sample(inputs.now_s, {**self._at_links.traffic, **pods})
        self._last = now
        if not last.traffic or any(workload.cgroup not in last.traffic for workload in self._batch):
            return  # Batch work that has only just been found would be missing from this reading.
        has_host = self._hosts_services or self._hosts_batch
        on_host = self._connections(_ON_THE_HOST, None) if has_host else []
        delays = self._round_trips(now, last, on_host)
        elapsed_s = now.at_s - last.at_s
        self._has_heard_services = bool(delays)
        of_host = self._hosts_batch_rates(on_host, elapsed_s)
        if max(of_host.values()) > _LEAST_BATCH_BITS:
            self._hosts_batch_busy_s = now.at_s
        by_pod = {workload.owner: now.rates(workload.cgroup, last) for workload in self._batch}
        for name in self._uplinks:
            whole = now.rates(name, last)
            batch = {}
            for way in Direction:
                of_pods = sum(rates[way] for rates in by_pod.values())
                batch[way] = min(of_pods + of_host[way], whole[way])
            for way in Direction:
                loop = self._loop_for(name, way)
                is_answering = batch[way] < _ACKNOWLEDGEMENTS * max(batch.values())
                batch_rate = 0 if is_answering and loop.share is None else batch[way]
                reading = Reading(now.at_s, elapsed_s, batch_rate, delays, whole[way] - batch[way])
                use = {uid: rates[way] for uid, rates in by_pod.items()}
                loop.take(reading, use, is_observing=inputs.is_observing)
        for way, before in self._used.items():
            is_held = any(self._loop_for(name, way).share is not None for name in self._uplinks)
            self._used[way] = {
                uid: 0.8 * before.get(uid, rates[way]) + 0.2 * rates[way]
                for uid, rates in by_pod.items()
                if is_held and (uid in before or _is_flooding(rates, way))
            }

    def _loop_for(self, name: str, way: Direction) -> FeedbackLoop:
        if (name, way) not in self._loops:
            self._loops[name, way] = FeedbackLoop(
                f"{name} {way}", network.TUNING, _format_delay, _format_rate
            )
        return self._loops[name, way]

    # --- Deciding ---

    def _decision(self, inputs: ProtectionInputs) -> Decision:
        pod_rates: dict[str, dict[Direction, Limit[int]]] = {}
        link_rates: dict[str, dict[Direction, Limit[int]]] = {}
        actions = []
        starved = set[str]()
        for (name, way), loop in self._loops.items():
            shares = loop.shares(self._used[way], network.LEAST_SHARE)
            if (limit := loop.decided.limit) is None or name not in self._uplinks:
                continue
            actions.append(reason := loop.reason)
            for uid, share in shares.items():  # A pod's counters do not say which link it uses.
                other = pod_rates.setdefault(uid, {}).get(way, Limit(0))
                pod_rates[uid][way] = Limit(share + other.value, reason)
            # Changing a NIC's qdisc drops what it has queued, so that waits until a cut has helped.
            is_worth_it = (
                loop.decided.is_proven or inputs.now_s - self._hosts_batch_busy_s < _HOSTS_BATCH_S
            )
            if is_worth_it and self._can_have_classes(name, loop):
                bits = round(limit + sum(self._used[way].get(uid, 0) for uid in loop.spared))
                link_rates.setdefault(name, {})[way] = Limit(bits, reason)
            if loop.is_starved:
                starved.update(shares)
        return Decision(BatchLimits(pod_rates=pod_rates, link_rates=link_rates), actions, starved)

    def _can_have_classes(self, name: str, loop: FeedbackLoop) -> bool:
        if name not in self._is_free:
            self._is_free[name] = not foreign_qdisc(
                self._links.qdiscs().get(self._uplinks[name], [])
            )
        return self._is_free[name] and loop.decided.knee <= network.FASTEST_WITH_CLASSES


def _is_flooding(rates: _Rates, way: Direction) -> bool:
    """Return whether a pod sends data this way. Limiting mere ACKs would slow the other way."""
    return rates[way] > max(_LEAST_BATCH_BITS, _ACKNOWLEDGEMENTS * max(rates.values()))


def _format_delay(seconds: float) -> str:
    return f"{1000 * seconds:.2f} ms for a round trip"


def _format_rate(bits: float) -> str:
    return f"{format_bits(int(round(bits, -5)))}bit/s"
