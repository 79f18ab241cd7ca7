"""The requests and the usage of the node's CPU or memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from koordlet.api import keys
from koordlet.api.classes import Priority, Qos
from koordlet.model.capacity import reserved
from koordlet.model.cluster import UsageReport
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.model.sample import Amount

MID = {keys.CPU: keys.MID_CPU, keys.MEMORY: keys.MID_MEMORY}
HIGH_PRIORITIES = (Priority.PROD, Priority.MID)


@dataclass(frozen=True, slots=True)
class Claim:
    """One Prod or Mid pod's request and usage of one resource."""

    request: int
    used: int | None  # None until it has been measured
    is_prod: bool = True
    is_held: bool = False  # nobody else may use its CPUs, however idle they are
    zones: Mapping[int, int] = field(default_factory=dict)  # by NUMA node, if it is aligned


@dataclass(frozen=True, slots=True)
class Account:
    """The node's figures for one resource, in millicores or bytes."""

    capacity: int
    allocatable: int
    reserved: int
    node_used: int
    system_used: int  # with that of host applications of high priority
    claims: tuple[Claim, ...]
    prod_reclaimable: int = 0


def account_of(resource: str, node: NodeState, pods: Iterable[Pod], usage: UsageReport) -> Account:
    """Gather one resource's figures.

    `pods` are those bound to this node, whether or not they have started.
    """

    def part(amount: Amount | None) -> int:
        if amount is None:
            return 0
        return round(amount.cores * 1000 if resource == keys.CPU else amount.memory_bytes)

    measured = {pod.uid: (pod, part(use.amount)) for pod, use in usage.pods}
    claims = []
    for pod in pods:
        used = measured.pop(pod.uid)[1] if pod.uid in measured else None
        if pod.priority in HIGH_PRIORITIES:
            request = pod.requests.get(resource, 0) + pod.requests.get(MID[resource], 0)
            is_held = resource == keys.CPU and pod.qos is Qos.LSE
            shares = held.numa if (held := node.ledger.get(pod.uid)) else {}
            zones = {zone: share[resource] for zone, share in shares.items() if share.get(resource)}
            claims.append(Claim(request, used, pod.priority is Priority.PROD, is_held, zones))
    # What is left was measured but is not listed: it is being deleted, or was started by hand.
    claims += (Claim(0, used) for pod, used in measured.values() if pod.priority in HIGH_PRIORITIES)

    applications = (
        part(use.amount)
        for application, use in usage.applications
        if application.priority in HIGH_PRIORITIES
        or (application.priority is None and application.qos is not Qos.BE)
    )
    capacity = node.listing.capacity.get(resource, 0)
    allocatable = node.listing.allocatable.get(resource, capacity)
    return Account(
        capacity,
        allocatable,
        reserved(resource, node),
        part(usage.node.amount),
        part(usage.system.amount) + sum(applications),
        tuple(claims),
        part(usage.prod_reclaimable),
    )


def in_zone(account: Account, zone: int, capacities: Mapping[int, int]) -> Account:
    """Return one NUMA node's part of an account.

    What is not aligned to NUMA nodes is assumed to be spread evenly.
    """

    def even(amount: int) -> int:
        return amount // len(capacities)

    def share(claim: Claim) -> Claim:
        here = claim.zones.get(zone, 0)
        total = sum(claim.zones.values())
        if not total:
            here = 1
            total = len(capacities)
        used = None if claim.used is None else claim.used * here // total
        return Claim(claim.request * here // total, used, claim.is_prod, claim.is_held)

    return Account(
        capacities[zone],
        capacities[zone] - even(account.reserved),
        even(account.reserved),
        even(account.node_used),
        even(account.system_used),
        tuple(map(share, account.claims)),
    )
