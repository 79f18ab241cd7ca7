"""Allocate on this node, for a pod that has no scheduler's results."""

import dataclasses
from collections.abc import Iterable
from itertools import chain

from msgspec.structs import replace

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import PartitionChoice
from koordlet.api.errors import RefusedError
from koordlet.api.placement import NumaPolicy, Scoring
from koordlet.api.quantity import round_bytes
from koordlet.model.allocation import Allocation
from koordlet.model.node import NodeState
from koordlet.sched import gpus, search
from koordlet.sched.cpus import CpuPicker
from koordlet.sched.device_requests import DeviceRequest
from koordlet.sched.devices import DevicePicker, nodes_of
from koordlet.sched.free import FreeResources
from koordlet.sched.numa import NumaAligner
from koordlet.sched.request import CpuRequest, PodRequest


def _strategy(node: NodeState) -> Scoring:
    return node.policy.numa_strategy or node.options.numa_scoring


def allocate(blank: Allocation, request: PodRequest, node: NodeState) -> Allocation:
    """Fill in `blank`, or raise RefusedError with what was requested and what is free."""
    free = FreeResources(node, is_isolated=blank.is_isolated)
    cpu_request = request.cpus
    devices = DevicePicker(request, free)
    cpus = CpuPicker(cpu_request, free, _strategy(node)) if cpu_request else None
    choice = devices.within()
    if choice is None or (cpu_request and cpu_request.count > free.spare_cpus):
        raise _refusal(request, free)
    if cpu_request:
        reason = f"allocated here, by {cpu_request.manner}"
        blank = replace(blank, repels=cpu_request.repels, reason=reason)

    if request.policy is not NumaPolicy.NONE:
        aligner = NumaAligner(request, free, cpus, devices, _strategy(node))
        try:
            nodes = aligner.choose()
            note = ""
        except search.GaveUpError:
            nodes = None
            note = "there were too many sets of NUMA nodes to try them all"
        if nodes:
            shares = aligner.split(nodes)
            counts = {zone: share.get(keys.CPU, 0) // 1000 for zone, share in shares.items()}
            picks = (cpus.pick(n, [zone]) for zone, n in counts.items() if cpus and n)
            return replace(
                blank,
                cpus=CpuSet.union(filter(None, picks)),
                policy=request.policy,
                numa=shares,
                devices=devices.grants(devices.within(nodes) or {}),
            )
        if request.policy.is_strict and request.may_widen:
            return _widened(blank, request, node)
        if request.policy.is_strict:
            raise _refusal(request, free, note)
        why = note or f"wanted {request}; {free.describe_zones(request.amounts, bool(cpu_request))}"
        blank = replace(blank, warnings=(f"not aligned to NUMA nodes: {why}",))

    pinned: CpuSet | None = NO_CPUS
    if cpu_request and cpus:
        near = request.anchors | nodes_of(chain.from_iterable(choice.values()))
        if not (
            pinned := cpus.pick(cpu_request.count, near) or cpus.pick(cpu_request.count, free.zones)
        ):
            raise _refusal(request, free)
    return replace(blank, cpus=pinned, devices=devices.grants(choice))


def _widened(blank: Allocation, request: PodRequest, node: NodeState) -> Allocation:
    warning = (
        f"{request.policy} cannot be met for the pod as a whole, so it is aligned by BestEffort"
    )
    allocation = allocate(blank, dataclasses.replace(request, policy=NumaPolicy.BEST_EFFORT), node)
    return replace(allocation, warnings=(warning, *allocation.warnings))


def _current_nodes(old: Allocation, free: FreeResources) -> Iterable[int]:
    return old.numa.keys() & free.zones.keys() if old.numa else free.topology.nodes_of(old.cpus)


def repin(request: CpuRequest, old: Allocation, node: NodeState) -> CpuSet:
    """Choose new CPUs for a running pod, on its NUMA nodes if possible.

    An aligned pod must stay on them.
    """
    free = FreeResources(node)
    picker = CpuPicker(request, free, _strategy(node))
    nodes = _current_nodes(old, free)
    cpus = picker.pick(request.count, nodes) or (
        not old.numa and picker.pick(request.count, free.zones)
    )
    if not cpus or request.count > free.spare_cpus:
        raise RefusedError(free.describe_zones({}, pinned=True))
    return cpus


def resize(request: CpuRequest, old: Allocation, node: NodeState) -> CpuSet:
    """Choose CPUs for a resized pod.

    It keeps as many of its CPUs, and so of its warm caches, as it can.
    """
    free = FreeResources(node)
    picker = CpuPicker(request, free, _strategy(node))
    kept = old.cpus if request.count > len(old.cpus) else NO_CPUS
    for zone, cpus in picker.candidates.items():
        picker.candidates[zone] = cpus - kept if kept else cpus & old.cpus
    nodes = _current_nodes(old, free)
    more = picker.pick(request.count - len(kept), nodes)
    return kept | more if more and request.count <= free.spare_cpus else repin(request, old, node)


def _refusal(request: PodRequest, free: FreeResources, note: str = "") -> RefusedError:
    facts = [note] if note else []
    if request.cpus or request.amounts:
        facts.append(free.describe_zones(request.amounts, pinned=bool(request.cpus)))
    if request.cpus and len(free.cpus) >= request.cpus.count > free.spare_cpus:
        facts.append(f"--min-shared-cpus keeps {free.node.options.min_shared_cpus} unpinned")
    if request.policy.is_strict and request.keeps_apart:
        single, spanned = free.tenancy()
        rule = "singleNUMANodeExclusive keeps"
        if spanned:
            facts.append(f"{rule} one-node pods off NUMA nodes {spanned}")
        if single and request.policy is not NumaPolicy.SINGLE_NODE:
            facts.append(f"{rule} wider pods off NUMA nodes {single}")
    for device_request in request.devices:
        facts.append(_too_small(device_request, free) or free.describe_devices(device_request.type))
        if device_request.type is DeviceType.GPU and gpus.is_bound_to_table(
            device_request, request.partition, free
        ):
            facts.append(_partitions(device_request.count, request, free))
    return RefusedError(f"wanted {request}, but {'; '.join(facts)}")


def _too_small(request: DeviceRequest, free: FreeResources) -> str:
    """Say so if every GPU has too little memory. Whether they are free is then beside the point."""
    cards = free.node.inventory.by_type[request.type]
    largest = max((card.resources.get(keys.GPU_MEMORY, 0) for card in cards), default=0)
    if not largest or any(map(request.fits_when_unused, cards)):
        return ""
    return f"no GPU here has that much memory: the largest has {round_bytes(largest)}"


def _partitions(count: int, request: PodRequest, free: FreeResources) -> str:
    table = free.node.inventory.partitions
    spec = request.partition
    groups = " or ".join(str(CpuSet.of(p.minors)) for p in table if len(p.minors) == count)
    if not groups:
        lack = f"the table has none of {count}" if table else "this node has no table"
        return f"the GPUs must be a partition, and {lack}"
    rule = f"the GPUs must be a partition ({groups})"
    if spec and spec.allocate_policy is PartitionChoice.RESTRICTED:
        rule += ", with the best score"
    if spec and spec.ring_bus_bandwidth:
        rule += ", with enough ringBusBandwidth"
    return rule
