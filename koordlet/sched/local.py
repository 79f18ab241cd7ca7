"""Decide on this node what a pod gets."""

import dataclasses
from itertools import chain

from msgspec.structs import replace

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.devices import DeviceType, PartitionChoice
from koordlet.api.errors import RefusedError
from koordlet.api.placement import NumaPolicy, Scoring
from koordlet.model.allocation import Allocation
from koordlet.model.node import NodeState
from koordlet.sched import gpus, search
from koordlet.sched.cpus import CpuPicker
from koordlet.sched.devices import DevicePicker, nodes_of
from koordlet.sched.free import Free
from koordlet.sched.numa import Aligner
from koordlet.sched.request import CpuWant, Request


def _strategy(node: NodeState) -> Scoring:
    return node.policy.numa_strategy or node.options.numa_scoring


def allocate(blank: Allocation, request: Request, node: NodeState) -> Allocation:
    """Fill in `blank`, or raise RefusedError with what was wanted and what is free."""
    free = Free(node, is_isolated=blank.is_isolated)
    want = request.cpus
    devices = DevicePicker(request, free)
    cpus = CpuPicker(want, free, _strategy(node)) if want else None
    choice = devices.within()
    if choice is None or (want and want.count > free.spare_cpus):
        raise _refusal(request, free)
    if want:
        reason = f"allocated here, by {want.manner}"
        blank = replace(blank, repels=want.repels, reason=reason)

    if request.policy is not NumaPolicy.NONE:
        aligner = Aligner(request, free, cpus, devices, _strategy(node))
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
        why = note or f"wanted {request}; {free.describe_zones(request.amounts, bool(want))}"
        blank = replace(blank, warnings=(f"not aligned to NUMA nodes: {why}",))

    pinned: CpuSet | None = NO_CPUS
    if want and cpus:
        near = request.anchors | nodes_of(chain.from_iterable(choice.values()))
        if not (pinned := cpus.pick(want.count, near) or cpus.pick(want.count, free.zones)):
            raise _refusal(request, free)
    return replace(blank, cpus=pinned, devices=devices.grants(choice))


def _widened(blank: Allocation, request: Request, node: NodeState) -> Allocation:
    warning = (
        f"{request.policy} cannot be met for the pod as a whole, so it is aligned by BestEffort"
    )
    allocation = allocate(blank, dataclasses.replace(request, policy=NumaPolicy.BEST_EFFORT), node)
    return replace(allocation, warnings=(warning, *allocation.warnings))


def repin(want: CpuWant, old: Allocation, node: NodeState) -> CpuSet:
    """Other CPUs for a running pod: on the NUMA nodes that it is on, and only those if aligned."""
    free = Free(node)
    picker = CpuPicker(want, free, _strategy(node))
    homes = old.numa.keys() & free.zones.keys() if old.numa else free.topology.nodes_of(old.cpus)
    cpus = picker.pick(want.count, homes) or (not old.numa and picker.pick(want.count, free.zones))
    if not cpus or want.count > free.spare_cpus:
        raise RefusedError(free.describe_zones({}, pinned=True))
    return cpus


def resize(want: CpuWant, old: Allocation, node: NodeState) -> CpuSet:
    """As `repin`, but it keeps as many of its CPUs, and so of its warm caches, as it can."""
    free = Free(node)
    picker = CpuPicker(want, free, _strategy(node))
    kept = old.cpus if want.count > len(old.cpus) else NO_CPUS
    for zone, cpus in picker.candidates.items():
        picker.candidates[zone] = cpus - kept if kept else cpus & old.cpus
    homes = old.numa.keys() & free.zones.keys() if old.numa else free.topology.nodes_of(old.cpus)
    more = picker.pick(want.count - len(kept), homes)
    return kept | more if more and want.count <= free.spare_cpus else repin(want, old, node)


def _refusal(request: Request, free: Free, note: str = "") -> RefusedError:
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
    for want in request.devices:
        facts.append(free.describe_devices(want.type))
        if want.type is DeviceType.GPU and gpus.is_bound_to_table(want, request.partition, free):
            facts.append(_partitions(want.count, request, free))
    return RefusedError(f"wanted {request}, but {'; '.join(facts)}")


def _partitions(count: int, request: Request, free: Free) -> str:
    table = free.node.inventory.partitions
    spec = request.partition
    groups = " or ".join(str(CpuSet.of(p.minors)) for p in table if len(p.minors) == count)
    if not groups:
        lack = f"the table has none of {count}" if table else "this node has no table"
        return f"the GPUs must be a partition, and {lack}"
    best = ", with the best score" * bool(
        spec and spec.allocate_policy is PartitionChoice.RESTRICTED
    )
    fast = ", with enough ringBusBandwidth" * bool(spec and spec.ring_bus_bandwidth)
    return f"the GPUs must be a partition ({groups}){best}{fast}"
