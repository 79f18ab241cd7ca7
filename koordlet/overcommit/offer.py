"""Everything that a node publishes about itself, and when a change is worth a write."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from koordlet.api import keys
from koordlet.api.annotations import read_annotation
from koordlet.api.classes import Priority
from koordlet.api.colocation import DEFAULTS, Colocation, Origin
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import WHOLE
from koordlet.api.parsing.decode import overlay
from koordlet.api.quantity import format_amounts
from koordlet.model.capacity import normalization_ratio
from koordlet.model.cluster import UsageReport
from koordlet.model.device import NVIDIA
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.overcommit import reclaimed
from koordlet.overcommit.accounts import MID, account_of, in_zone

BATCH = {keys.CPU: keys.BATCH_CPU, keys.MEMORY: keys.BATCH_MEMORY}
RESOURCES_BY_PRIORITY = {Priority.BATCH: BATCH, Priority.MID: MID}
RECLAIMED = (*BATCH.values(), *MID.values())


@dataclass(frozen=True, slots=True)
class ProtectionState:
    """The state of protection, as far as it changes the offer."""

    has_cpu: bool = False  # CPU protection is enforced
    is_starved: bool = False  # batch work has been held near its floor for long


@dataclass(frozen=True, slots=True)
class BatchBreakdown:
    """The terms from which one Batch resource was computed, in millicores or bytes."""

    resource: str
    capacity: int
    threshold_percent: int
    system: int
    pods: int  # Prod and Mid ones
    third_parties: int
    offered: int
    is_starved: bool


@dataclass(frozen=True, slots=True)
class Offer:
    """The resources, labels and annotations that a node publishes."""

    resources: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    zones: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # Batch, by NUMA node
    sums: Sequence[BatchBreakdown] = field(default=(), compare=False)


_UNPROTECTED = ProtectionState()


def offer_of(
    node: NodeState,
    pods: Sequence[Pod],
    usage: UsageReport | None,
    protected: ProtectionState = _UNPROTECTED,
    *,
    mid_caps_sum: bool = False,
) -> Offer:
    """Compute what the node publishes. Without `usage` there is no Batch or Mid."""
    resources = device_totals(node)
    labels = node.inventory.labels
    ratio = normalization_ratio(node)
    annotations = {} if ratio is None else {keys.NORMALIZATION_RATIO: f"{ratio:.2f}"}
    if not (usage and node.policy.colocation.enable):
        return Offer(resources, labels, annotations)

    origin: dict[str, int] = {}
    zones: dict[int, dict[str, int]] = {}
    sums = []
    policy = node.policy.colocation
    if protected.has_cpu:
        higher = policy.protected_cpu_reclaim_threshold_percent
        policy = overlay(Colocation(cpu_reclaim_threshold_percent=higher), policy)
    for resource, name in BATCH.items():
        account = account_of(resource, node, pods, usage)
        reclaim_policy = reclaimed.ReclaimPolicy.of(resource, policy)
        # On faster CPUs a millicore gets less quota, so there are more of them.
        scale = (ratio or 1) if resource == keys.CPU else 1
        origin[name] = round(reclaimed.batch(account, reclaim_policy) * scale)
        third_parties = _third_parties(node, name)
        if protected.is_starved:  # no more than has been taken already
            origin[name] = min(
                origin[name], third_parties + sum(pod.requests.get(name, 0) for pod in pods)
            )
        resources[name] = offered = max(origin[name] - third_parties, 0)
        _, system, by_pods = reclaimed.batch_parts(account, reclaim_policy)
        figures = account.capacity, reclaim_policy.reclaim, system, by_pods, third_parties, offered
        sums.append(BatchBreakdown(name, *figures, protected.is_starved))
        resources[MID[resource]] = reclaimed.mid(account, reclaim_policy, caps_sum=mid_caps_sum)
        for zone in (capacities := _zone_capacities(node, resource)):
            left = reclaimed.batch(in_zone(account, zone, capacities), reclaim_policy)
            zones.setdefault(zone, {})[name] = round(left * scale)
    annotations[keys.ORIGIN_ALLOCATABLE] = json.dumps({"resources": format_amounts(origin)})
    return Offer(resources, labels, annotations, zones, sums)


def _third_parties(node: NodeState, name: str) -> int:
    """Return how much of a resource other schedulers, such as YARN, have taken."""
    allocations = node.policy.third_parties.allocations
    return sum(
        taken.resources.get(name, 0) for taken in allocations if taken.priority is Priority.BATCH
    )


def _zone_capacities(node: NodeState, resource: str) -> dict[int, int]:
    topology = node.host.topology
    if resource == keys.CPU:
        return {zone: 1000 * len(cpus) for zone, cpus in topology.nodes.items()}
    sizes = {zone: topology.resources.get(zone, {}).get(resource) for zone in topology.nodes}
    return {zone: size for zone, size in sizes.items() if size}


def device_totals(node: NodeState) -> dict[str, int]:
    """Sum the resources of the devices that can be allocated.

    A type that has none left shows as zero.
    """
    totals: Counter[str] = Counter()
    is_nvidia = node.inventory.labels.get(keys.GPU_VENDOR, NVIDIA) == NVIDIA
    for device in node.inventory.devices:
        amounts = dict(device.resources)
        if device.type is DeviceType.GPU:
            amounts[keys.GPU_SHARED] = WHOLE
            if is_nvidia:
                amounts[keys.GPU] = amounts.get(keys.GPU_CORE, 0)
        if not device.is_foreign:
            totals.update({name: 0 if device.obstacle else n for name, n in amounts.items()})
    return dict(totals)


def is_oversold(
    published: Mapping[str, int], annotations: Mapping[str, str], node: NodeState
) -> bool:
    """Return whether a third party has taken some of what is still published.

    That must be corrected at once.
    """
    origin = read_annotation(annotations, keys.ORIGIN_ALLOCATABLE, Origin, []) or Origin()
    return any(
        published.get(name, 0) > max(total - _third_parties(node, name), 0)
        for name, total in origin.resources.items()
    )


def is_worth_writing(
    published: Mapping[str, int], desired: Mapping[str, int], age_s: float, colocation: Colocation
) -> bool:
    """Return whether to update the Node.

    Batch and Mid follow usage, which always moves, so a small change waits.
    """
    policy = overlay(DEFAULTS, colocation)
    if published.keys() != desired.keys():
        return True
    is_due = age_s >= (policy.update_time_threshold_seconds or 0)
    slack = 0 if is_due else policy.resource_diff_threshold or 0
    return any(
        abs(desired[name] - old) > (old * slack if name in RECLAIMED else 0)
        for name, old in published.items()
    )
