"""The metrics that all kinds of target have, from the node down to containers. Pure."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.colocation import MemoryPolicy
from koordlet.collectors import caches
from koordlet.collectors.events import CPI_EVENTS
from koordlet.collectors.export import exposition
from koordlet.collectors.export.exposition import Series
from koordlet.collectors.metric_store import Snapshot
from koordlet.collectors.targets import ScrapeTargets, Target, TargetKind
from koordlet.host.meters import resctrl
from koordlet.model.sample import NODE, PRESSURE_KINDS, DiskIo, Stall

Read = Callable[[Snapshot, Target], Series]
more = cache(exposition.more)  # only for labels that have few values

_POLICIES = [more(policy=policy) for policy in MemoryPolicy]  # in the order of Memory's fields
UNITS = {
    keys.BATCH_CPU: "integer",
    keys.BATCH_MEMORY: "byte",
    keys.MID_CPU: "integer",
    keys.MID_MEMORY: "byte",
}
_PSI_LABELS = {
    (resource, degree, has_full): [
        more(
            psi_resource_type="mem" if resource == "memory" else resource,
            psi_precision=precision,
            psi_degree=degree,
            cpu_full_supported=str(has_full).lower(),
        )
        for precision in Stall._fields[:-1]
    ]
    for resource, degree in PRESSURE_KINDS
    for has_full in (True, False)
}


class MetricFamily(NamedTuple):
    name: str  # after koordlet_<level>_
    levels: tuple[TargetKind, ...]
    meaning: str
    read: Read
    source: str = "tick"  # the part of a snapshot without which it has no series


def _counter(field: str) -> Read:
    def read(snapshot: Snapshot, target: Target) -> Series:
        counters = snapshot.tick.counters.get(target.key)
        return [("", getattr(counters, field))] if counters else ()

    return read


def _cpu(snapshot: Snapshot, target: Target) -> Series:
    sample = snapshot.tick.computed.get(target.key) or snapshot.tick.counters.get(target.key)
    return [("", sample.cpu_s)] if sample else ()


def _wait(snapshot: Snapshot, target: Target) -> Series:
    return [("", snapshot.wait_s(target.key))]


def _memory(snapshot: Snapshot, target: Target) -> Series:
    return [("", snapshot.tick.memory_bytes(target.key))]


def _memory_by_policy(snapshot: Snapshot, target: Target) -> Series:
    usage = snapshot.tick.usage(target.key)
    return zip(_POLICIES, usage.memory, strict=True) if usage and usage.memory else ()


def _cold(field: str) -> Read:
    def read(snapshot: Snapshot, target: Target) -> Series:
        usage = snapshot.tick.usage(target.key)
        label = more(mechanism=snapshot.tick.cold_mechanism)
        return [(label, getattr(usage.cold, field))] if usage and usage.cold else ()

    return read


def _numa_memory(snapshot: Snapshot, target: Target) -> Series:
    sizes = snapshot.memory_by_numa_node(target.key)
    return [(more(numa_node_id=node), size) for node, size in sizes.items()]


def _numa_cpu(snapshot: Snapshot, target: Target) -> Series:
    rates = snapshot.numa_cores.get(target.key, {})
    return [(more(numa_node_id=node), cores) for node, cores in rates.items()]


def _disk(pair: Callable[[DiskIo], tuple[float | None, ...]]) -> Read:
    labels = more(operation="read"), more(operation="write")

    def read(snapshot: Snapshot, target: Target) -> Series:
        io = snapshot.node_disks if target.key == NODE else snapshot.disks.get(target.key)
        return zip(labels, pair(io), strict=True) if io else ()

    return read


def _network(snapshot: Snapshot, target: Target) -> Series:
    labels = (more(direction="ingress"), more(direction="egress"))
    traffic = snapshot.traffic.get(target.key)
    return zip(labels, traffic, strict=True) if traffic else ()


def _pressure(snapshot: Snapshot, target: Target) -> Series:
    stalls = snapshot.pressure.get(target.key, {})
    for (resource, degree), stall in stalls.items():
        yield from zip(
            _PSI_LABELS[resource, degree, (resource, "full") in stalls], stall, strict=False
        )


def chosen_pressure(kinds: Sequence[tuple[str, str, str]]) -> Read:
    """Make a reader of only some pressure series, each given by resource, degree and precision."""

    def read(snapshot: Snapshot, target: Target) -> Series:
        stalls = snapshot.pressure.get(target.key, {})
        for resource, degree, precision in kinds:
            if stall := stalls.get((resource, degree)):
                place = Stall._fields.index(precision)
                labels = _PSI_LABELS[resource, degree, (resource, "full") in stalls]
                yield labels[place], stall[place]

    return read


def _cpi(snapshot: Snapshot, target: Target) -> Series:
    return [("", snapshot.cpi(target.key))]


def _cpi_fields(snapshot: Snapshot, target: Target) -> Series:
    rates = snapshot.events.get(target.key, {})
    return [(more(cpi_field=name), rates.get(name)) for name in CPI_EVENTS]


def _events(snapshot: Snapshot, target: Target) -> Series:
    return [(more(event=name), rate) for name, rate in snapshot.events.get(target.key, {}).items()]


def _gpus(field: str) -> Read:
    def read(snapshot: Snapshot, target: Target) -> Series:
        cards = snapshot.gpus.get(target.key, {})
        return [(more(id=card), getattr(use, field)) for card, use in cards.items()]

    return read


def _caches(*, occupancy: bool) -> Read:
    def read(snapshot: Snapshot, target: Target) -> Series:
        group = caches.pod_group(target.pod.uid) if target.pod else ""
        for (event, cache_id), value in snapshot.caches.get(group, {}).items():
            if (event == resctrl.OCCUPANCY) == occupancy:
                yield more(cache_id=cache_id) + ("" if occupancy else more(mb_type=event)), value

    return read


def _info(snapshot: Snapshot, target: Target) -> Series:
    pod = target.pod
    return (
        [(more(qos=pod.qos, priority_class=pod.priority, kube_qos=pod.kube_qos), 1)] if pod else ()
    )


def _container_resources(field: str) -> Read:
    def read(snapshot: Snapshot, target: Target) -> Series:
        for spec in target.pod.specs if target.pod else ():
            if target.container and spec.name == target.container.name:
                for name, unit in UNITS.items():
                    yield more(resource=name, unit=unit), getattr(spec, field).get(name)

    return read


def _application(snapshot: Snapshot, target: Target) -> Series:
    usage = snapshot.tick.usage(target.key)
    yield more(resource=keys.CPU), usage.cores if usage else None
    yield more(resource=keys.MEMORY), snapshot.tick.memory_bytes(target.key)


_POD = (TargetKind.POD,)
_CONTAINER = (TargetKind.CONTAINER,)
_APPLICATION = (TargetKind.APPLICATION,)
_CGROUPS = (TargetKind.QOS_CLASS, *_POD, *_CONTAINER, *_APPLICATION)
_ALL = tuple(TargetKind)
_READ = (TargetKind.NODE, *_CGROUPS)  # all but the system, whose figures are only a remainder

# Koordinator serves its metrics in two halves.
INTERNAL = (
    MetricFamily("info", _POD, "1, with the pod's classes as labels.", _info),
    MetricFamily("cpu_usage_seconds_total", _ALL, "CPU time used.", _cpu),
    MetricFamily(
        "cpu_periods_total",
        _CGROUPS,
        "CPU quota periods in which any task ran.",
        _counter("periods"),
    ),
    MetricFamily(
        "cpu_throttled_periods_total",
        _CGROUPS,
        "CPU quota periods that were throttled.",
        _counter("throttled_periods"),
    ),
    MetricFamily(
        "cpu_throttled_seconds_total",
        _CGROUPS,
        "Time throttled by the CPU quota, summed over CPUs.",
        _counter("throttled_s"),
    ),
    MetricFamily(
        "cpu_wait_seconds_total", _READ, "Time in which a runnable task had no CPU.", _wait
    ),
    MetricFamily(
        "memory_usage_bytes", _ALL, "Memory in use, by the node's memory policy.", _memory
    ),
    MetricFamily(
        "memory_by_policy_bytes", _ALL, "Memory in use, by each policy.", _memory_by_policy
    ),
    MetricFamily(
        "cold_memory_bytes",
        _ALL,
        "Memory that has been untouched for the cold age.",
        _cold("total_bytes"),
    ),
    MetricFamily(
        "cold_page_cache_bytes",
        _ALL,
        "The part of cold memory that is page cache.",
        _cold("cache_bytes"),
    ),
    MetricFamily("numa_memory_usage_bytes", _ALL, "Memory in use on a NUMA node.", _numa_memory),
    MetricFamily(
        "numa_cpu_usage_cores",
        (TargetKind.NODE, TargetKind.SYSTEM),
        "CPU in use on a NUMA node.",
        _numa_cpu,
    ),
    MetricFamily("disk_bytes_total", _READ, "Bytes to and from disks.", _disk(lambda io: io[:2])),
    MetricFamily("disk_operations_total", _READ, "Requests to disks.", _disk(lambda io: io[2:])),
    MetricFamily(
        "network_bytes_total", (TargetKind.NODE, *_POD), "Bytes to and from the network.", _network
    ),
    MetricFamily(
        "cycles_per_instruction",
        _READ,
        "Cycles per instruction, which rises when caches or memory are contended.",
        _cpi,
        "events",
    ),
    MetricFamily(
        "perf_events_per_second", _READ, "Perf events, scaled for multiplexing.", _events, "events"
    ),
    MetricFamily(
        "gpu_utilization_ratio",
        _READ,
        "Share of time that a GPU is busy.",
        _gpus("busy_share"),
        "gpus",
    ),
    MetricFamily(
        "gpu_memory_used_bytes", _READ, "GPU memory in use.", _gpus("memory_bytes"), "gpus"
    ),
    MetricFamily(
        "llc_occupancy_bytes", _POD, "Last-level cache held.", _caches(occupancy=True), "caches"
    ),
    MetricFamily(
        "memory_bandwidth_bytes_per_second",
        _POD,
        "Memory bandwidth in use.",
        _caches(occupancy=False),
        "caches",
    ),
    MetricFamily(
        "resource_usage",
        _APPLICATION,
        "CPU in use in cores, and memory in use in bytes.",
        _application,
    ),
)
EXTERNAL = (
    MetricFamily("psi", _READ, "Percentage of time stalled.", _pressure),
    MetricFamily("cpi", _CONTAINER, "Cycles and instructions a second.", _cpi_fields, "events"),
    MetricFamily(
        "resource_requests", _CONTAINER, "Batch and Mid requests.", _container_resources("requests")
    ),
    MetricFamily(
        "resource_limits", _CONTAINER, "Batch and Mid limits.", _container_resources("limits")
    ),
)


def render(snapshot: Snapshot, targets: ScrapeTargets, *, external: bool) -> Iterator[str]:
    for name, levels, meaning, read, source in EXTERNAL if external else INTERNAL:
        for level in levels if getattr(snapshot, source) else ():
            rows = (
                (target.labels, read(snapshot, target)) for target in targets.levels.get(level, ())
            )
            yield from exposition.family(f"koordlet_{level}_{name}", meaning, rows)
