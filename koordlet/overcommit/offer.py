"""Everything that a node publishes about itself, and when a change is worth a write."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from koordlet.api import keys
from koordlet.api.annotations import read_annotation
from koordlet.api.classes import Priority
from koordlet.api.colocation import DEFAULTS, Colocation, Origin
from koordlet.api.devices import WHOLE, DeviceType
from koordlet.api.parsing.decode import overlay
from koordlet.api.quantity import format_amounts
from koordlet.model.capacity import normalization_ratio
from koordlet.model.cluster import UsageReport
from koordlet.model.device import NVIDIA
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.overcommit import reclaimed
from koordlet.overcommit.accounts import account_of, in_zone

BATCH = {keys.CPU: keys.BATCH_CPU, keys.MEMORY: keys.BATCH_MEMORY}
MID = {keys.CPU: keys.MID_CPU, keys.MEMORY: keys.MID_MEMORY}
TIERS = {Priority.BATCH: BATCH, Priority.MID: MID}
RECLAIMED = (*BATCH.values(), *MID.values())


@dataclass(frozen=True, slots=True)
class Protected:
    """What protection means for the offer."""

    has_cpu: bool = False  # it is enforced on the CPU
    is_starved: bool = False  # batch work is


@dataclass(frozen=True, slots=True)
class Sum:
    """How one Batch resource was worked out, in millicores or bytes."""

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
    resources: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    zones: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # Batch, by NUMA node
    sums: Sequence[Sum] = field(default=(), compare=False)


_UNPROTECTED = Protected()


def offer_of(
    node: NodeState,
    pods: Sequence[Pod],
    usage: UsageReport | None,
    protected: Protected = _UNPROTECTED,
    *,
    mid_caps_sum: bool = False,
) -> Offer:
    """With no `usage` to go by, there is no Batch or Mid."""
    resources = device_totals(node)
    labels = node.inventory.labels
    ratio = normalization_ratio(node)
    annotations = {} if ratio is None else {keys.NORMALIZATION_RATIO: f"{ratio:.2f}"}
    if not (usage and node.policy.colocation.enable):
        return Offer(resources, labels, annotations)

    whole: dict[str, int] = {}
    zones: dict[int, dict[str, int]] = {}
    sums = []
    said = node.policy.colocation
    if protected.has_cpu:
        higher = said.protected_cpu_reclaim_threshold_percent
        said = overlay(Colocation(cpu_reclaim_threshold_percent=higher), said)
    for resource, name in BATCH.items():
        account = account_of(resource, node, pods, usage)
        terms = reclaimed.Terms.of(resource, said)
        # On faster CPUs a millicore gets less quota, so there are more of them.
        scale = (ratio or 1) if resource == keys.CPU else 1
        whole[name] = round(reclaimed.batch(account, terms) * scale)
        theirs = _third_parties(node, name)
        if protected.is_starved:  # no more than has been taken already
            whole[name] = min(whole[name], theirs + sum(pod.requests.get(name, 0) for pod in pods))
        resources[name] = offered = max(whole[name] - theirs, 0)
        _, system, by_pods = reclaimed.batch_parts(account, terms)
        figures = account.capacity, terms.reclaim, system, by_pods, theirs, offered
        sums.append(Sum(name, *figures, protected.is_starved))
        resources[MID[resource]] = reclaimed.mid(account, terms, caps_sum=mid_caps_sum)
        for zone in (capacities := _zone_capacities(node, resource)):
            left = reclaimed.batch(in_zone(account, zone, capacities), terms)
            zones.setdefault(zone, {})[name] = round(left * scale)
    annotations[keys.ORIGIN_ALLOCATABLE] = json.dumps({"resources": format_amounts(whole)})
    return Offer(resources, labels, annotations, zones, sums)


def _third_parties(node: NodeState, name: str) -> int:
    """What the likes of YARN have taken for work that Kubernetes does not see."""
    theirs = node.policy.third_parties.allocations
    return sum(one.resources.get(name, 0) for one in theirs if one.priority is Priority.BATCH)


def _zone_capacities(node: NodeState, resource: str) -> dict[int, int]:
    topology = node.host.topology
    if resource == keys.CPU:
        return {zone: 1000 * len(cpus) for zone, cpus in topology.nodes.items()}
    sizes = {zone: topology.resources.get(zone, {}).get(resource) for zone in topology.nodes}
    return {zone: size for zone, size in sizes.items() if size}


def device_totals(node: NodeState) -> dict[str, int]:
    """Over those that can be allocated. A kind that has none left shows as zero."""
    totals: Counter[str] = Counter()
    is_nvidia = node.inventory.labels.get(keys.GPU_VENDOR, NVIDIA) == NVIDIA
    for device in node.inventory.devices:
        amounts = dict(device.resources)
        if device.type is DeviceType.GPU:
            amounts[keys.GPU_SHARED] = WHOLE
            amounts |= {keys.GPU: amounts.get(keys.GPU_CORE, 0)} if is_nvidia else {}
        if not device.is_foreign:
            totals.update({name: 0 if device.obstacle else n for name, n in amounts.items()})
    return dict(totals)


def is_oversold(published: Mapping[str, int], notes: Mapping[str, str], node: NodeState) -> bool:
    """Whether a third party has taken some of what is still on offer. That must not wait."""
    origin = read_annotation(notes, keys.ORIGIN_ALLOCATABLE, Origin, []) or Origin()
    return any(
        published.get(name, 0) > max(whole - _third_parties(node, name), 0)
        for name, whole in origin.resources.items()
    )


def is_worth_writing(
    published: Mapping[str, int], wanted: Mapping[str, int], age_s: float, said: Colocation
) -> bool:
    """Batch and Mid follow use, which never holds still. So a small change waits."""
    policy = overlay(DEFAULTS, said)
    if published.keys() != wanted.keys():
        return True
    is_due = age_s >= (policy.update_time_threshold_seconds or 0)
    slack = 0 if is_due else policy.resource_diff_threshold or 0
    return any(
        abs(wanted[name] - old) > (old * slack if name in RECLAIMED else 0)
        for name, old in published.items()
    )
