"""Cycles per instruction, and other perf events, for containers and host applications.

A cgroup takes a descriptor for each event on each of its CPUs: 512 for CPI on 256 CPUs. So
cgroups are counted in turns, as many at a time as the descriptors allow.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial

from koordlet.api.cpuset import CpuSet
from koordlet.api.errors import RefusedError
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.targets import ScrapeTargets, TargetKind
from koordlet.control.pacing import CpuThrottle
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.meters import perf
from koordlet.model import controls, layout
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.sample import NODE

log = logging.getLogger(__name__)

CPI_EVENTS = ("cycles", "instructions")
_GATE = "CPICollector"
_SHORTEST_WINDOW_S = 1  # long enough for multiplexing to even out

Rates = dict[str, dict[str, float]]  # by target, then event


def turns(needs: Mapping[str, int], most: int) -> Iterator[list[str]]:
    """Split cgroups into turns of at most `most` descriptors. One that needs more is left out."""
    turn: list[str] = []
    taken = 0
    for cgroup, need in needs.items():
        if need > most:
            continue
        if taken + need > most:
            yield turn
            turn = []
            taken = 0
        turn.append(cgroup)
        taken += need
    if turn:
        yield turn


def rolled_up(counted: Rates, targets: ScrapeTargets) -> Rates:
    """Add sums for pods, QoS-class cgroups and the node to what was counted."""

    def total(keys: Iterable[str]) -> dict[str, float]:
        sums: dict[str, float] = {}
        for key in keys:
            for event, rate in counted.get(key, {}).items():
                sums[event] = sums.get(event, 0) + rate
        return sums

    outermost = layout.outermost(counted)
    sums = {pod.key: total(pod.parts) for pod in targets.of(TargetKind.POD)}
    for qos_class in targets.of(TargetKind.QOS_CLASS):
        sums[qos_class.key] = total(
            key for key in outermost if layout.is_within(key, qos_class.key)
        )
    return {NODE: total(outermost), **sums, **counted}


class EventCollector:
    def __init__(self, context: CollectorContext) -> None:
        self._context = context
        self._worker = Worker()
        gates = context.source.node.options.gates
        further = context.options.perf_events
        self._is_on = gates.allow(_GATE) and (gates.is_switched_on(_GATE) or bool(further))
        self._groups: list[perf.EventGroup] = []
        self._lacks: dict[tuple[str, ...], str] = {}  # why a group cannot be counted at all
        self._failure = ""  # what went wrong in the last round
        for names in dict.fromkeys((CPI_EVENTS, *further)) if self._is_on else ():
            try:
                group = perf.EventGroup(names, use_libpfm=gates.allow("Libpfm4"))
                group.try_out()
                self._groups.append(group)
            except RefusedError as error:
                self._lacks[names] = str(error)

    def status(self) -> FeatureStatus:
        status = partial(FeatureStatus, _GATE, "perf")
        if not self._is_on:
            not_requested = status(
                "it is not asked for", f"--feature-gates={_GATE}=true", is_only_off=True
            )
            return self._context.gate_is_off(_GATE) or not_requested
        if not perf.hierarchy(self._context.cgroups):
            return status("the perf_event cgroup controller is not mounted", "mount it")
        return status(self._lacks.get(CPI_EVENTS) or self._failure)

    def further_status(self) -> FeatureStatus:
        status = partial(FeatureStatus, "PerfEventCollector", "perf")
        if not (self._context.options.perf_events and self._is_on):
            return status(
                "no further events are asked for", "--perf-events=NAME,...", is_only_off=True
            )
        lacks = (self._lacks.get(names, "") for names in self._context.options.perf_events)
        return status("; ".join(filter(None, (*lacks, self._failure))))

    def start(self, supervisor: Supervisor) -> None:
        for lack in self._lacks.values():
            log.warning("%s", lack)
        if self._groups and perf.hierarchy(self._context.cgroups):
            interval_s = self._context.options.perf_interval_s
            # A round is held to a CPU budget, and so can take any time.
            supervisor.periodic("collect-perf", interval_s, self._collect, stalled_after_s=math.inf)

    async def _collect(self) -> None:
        context = self._context
        started_s = self._context.clock.now_s()
        targets = await context.targets.current()
        cpus = context.source.node.host.topology.online
        events = await self._worker.run(self._count_all, targets, cpus)
        took_s = self._context.clock.now_s() - started_s
        context.metrics.scan_seconds.labels("perf").set(took_s)
        context.post(context.options.perf_interval_s + 2 * took_s, events=events)

    def _count_all(self, targets: ScrapeTargets, online: CpuSet) -> Rates:
        options = self._context.options
        pace = CpuThrottle(self._context.options.scan_cores).pace
        cpusets: dict[str, CpuSet] = {}
        for target in targets.of(TargetKind.CONTAINER, TargetKind.APPLICATION):
            effective = self._context.cgroups.effective(target.key, controls.CPUSET_CPUS)
            cpusets[target.key] = effective & online or online
            pace()
        events = sum(len(group.names) for group in self._groups)
        needs = {cgroup: len(cpus) * events for cgroup, cpus in cpusets.items()}
        failures = []
        if (most := max(needs.values(), default=0)) > options.perf_descriptors:
            failures.append(f"a container needs {most} descriptors; raise --perf-descriptors")
        order = list(turns(needs, options.perf_descriptors))
        share_s = max(options.perf_interval_s / max(len(order), 1), _SHORTEST_WINDOW_S)
        counted: Rates = {}
        for turn in order:
            turn_cpusets = {cgroup: cpusets[cgroup] for cgroup in turn}
            counted |= self._count(
                turn_cpusets, min(options.perf_window_s, share_s), pace, failures
            )
        if failures and failures[0] != self._failure:
            log.warning("%s", failures[0])
        self._failure = failures[0] if failures else ""
        return rolled_up(counted, targets)

    def _count(
        self,
        cpusets: Mapping[str, CpuSet],
        window_s: float,
        pace: Callable[[], None],
        failures: list[str],
    ) -> Rates:
        counters: list[tuple[str, perf.Counter]] = []
        counted: Rates = {}
        with ExitStack() as opened:
            for cgroup, cpus in cpusets.items():
                for group in self._groups:
                    try:
                        if counter := perf.count(self._context.cgroups, cgroup, group, cpus):
                            opened.callback(pace)
                            counters.append((cgroup, opened.enter_context(closing(counter))))
                    except OSError as error:
                        failures.append(f"cannot count {group}: {perf.explain(error)}")
                    pace()
            time.sleep(window_s)
            for cgroup, counter in counters:
                counted[cgroup] = counter.rates() | counted.get(cgroup, {})
                pace()
        return counted
