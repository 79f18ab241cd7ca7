"""Check what the scheduler has allocated to a claim, and make the ledger's entry for it. Pure.

A refusal's text becomes an Event on the pod, so it says what the pod's owner can do.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from koordlet.api import dra, keys
from koordlet.api.cpuset import CpuSet
from koordlet.api.devices import WHOLE
from koordlet.api.dra import Driver
from koordlet.api.errors import RefusedError, quote
from koordlet.api.resource_claims import ClaimAllocation, ClaimResult, ResourceClaim
from koordlet.dra.offers import (
    KEPT_SHARED,
    PINNED_TO_A_POD,
    DeviceOffer,
    offers_of,
    sharing_obstacle,
)
from koordlet.model.allocation import Allocation, ClaimedDevice, Grant, PreparedClaim
from koordlet.model.device import Device
from koordlet.model.dra.holdings import claim_key
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.qos import claimed

_AGAIN = "delete the pod, so that its claim is allocated again"
_INSTEAD_OF_PARAMETERS = {
    Driver.GPU: "ask for a share with capacity.requests, and choose cards with selectors",
    Driver.RDMA: "choose a NIC or a VF with selectors",
    Driver.CPU: "ask for cores with count, and choose them with selectors",
}
# What a claim may hold of a device. A GPU's ratio is rounded, so its bytes count instead.
_LIMITED = (keys.GPU_CORE, keys.GPU_MEMORY)


def allocation_for(
    driver: Driver, claim: ResourceClaim, node: NodeState, node_name: str
) -> Allocation:
    """Return the ledger's entry for a driver's part of a claim. Raises RefusedError."""
    if not claim.status.allocation:
        raise RefusedError("the claim is not allocated")
    _check_parameters(driver, claim.status.allocation)
    namespace, name = claim.key
    known = node.ledger.get(claim_key(driver, namespace, name))
    # A device that has become unhealthy since stays with its holder.
    held = set[str]()
    if known and known.claim and known.claim.uid == claim.metadata.uid:
        held = {device.name for device in known.claim.devices}

    offers = offers_of(driver, node)
    devices = []
    for result in claim.results:
        if result.driver == driver:
            offer = _offer_for(result, offers, node_name, is_held=result.device in held)
            devices.append(_claimed_device(result, offer, node))
    prepared = PreparedClaim(
        driver.value, namespace, name, claim.metadata.uid, tuple(claim.pods), tuple(devices)
    )
    return Allocation(
        f"{namespace}/{next(iter(claim.pods.values()), name)}",
        local=False,
        cpus=CpuSet.union(device.cpus for device in devices),
        exclusive=True,
        devices=prepared.grants,
        is_isolated=any(device.is_share for device in devices),
        claim=prepared,
    )


def check(allocation: Allocation, pods: Sequence[Pod], trial: NodeState) -> None:
    """Raise RefusedError unless the entry is sound in `trial`, which is the node with it added.

    `pods` are those that the claim is reserved for. One that may have it is enough, as the hooks
    refuse the containers of the others.
    """
    others = [other for other in trial.ledger.values() if other is not allocation]
    for other in others:
        if twice := allocation.cpus & other.cpus:
            raise RefusedError(f"CPUs {twice} are held by {other.title}; {_AGAIN}")
    shared = trial.pools.shared - trial.host.isolated
    if allocation.cpus and len(shared) < (least := trial.options.min_shared_cpus):
        raise RefusedError(f"--min-shared-cpus keeps {least} of this node's CPUs shared; {_AGAIN}")
    for grant in allocation.devices:
        _check_room(grant, [allocation, *others], trial)

    if allocation.cpus and not pods:
        raise RefusedError("no pod on this node uses the claim, so none has requested its CPUs")
    rule = claimed.cpu_objection if allocation.cpus else claimed.share_objection
    objections = [rule(pod, trial) for pod in pods] if allocation.cpus or allocation.devices else []
    if objections and all(objections):
        raise RefusedError(objections[0])


def _check_parameters(driver: Driver, allocation: ClaimAllocation) -> None:
    """Parameters that were ignored would leave their author believing that they hold."""
    for config in allocation.devices.config:
        if config.opaque and config.opaque.driver == driver and config.opaque.parameters:
            given = config.opaque.parameters
            names = ", ".join(map(quote, list(given)[:5])) if isinstance(given, dict) else "some"
            where = "its DeviceClass" if config.source == "FromClass" else "the claim"
            raise RefusedError(
                f"{driver} takes no parameters, and the config of {where} has {names};"
                f" remove that config, and {_INSTEAD_OF_PARAMETERS[driver]}"
            )


def _offer_for(
    result: ClaimResult, offers: Mapping[str, DeviceOffer], node_name: str, *, is_held: bool
) -> DeviceOffer:
    if result.pool != node_name or not (offer := offers.get(result.device)):
        raise RefusedError(f"this node has no device {result.pool}/{result.device}; {_AGAIN}")
    # A pod that we have pinned to a core can move. `check` sees whether it has.
    can_move = offer.obstacle in (PINNED_TO_A_POD, KEPT_SHARED)
    if offer.obstacle and not (is_held or can_move or result.admin_access):
        raise RefusedError(f"{result.device} {offer.obstacle}; wait, or {_AGAIN}")
    return offer


def _claimed_device(result: ClaimResult, offer: DeviceOffer, node: NodeState) -> ClaimedDevice:
    request = result.request.partition("/")[0]  # a container cannot name an alternative
    identity = request, result.pool, result.device
    if (device := offer.device) is None:
        is_admin = result.admin_access
        return ClaimedDevice(*identity, CpuSet() if is_admin else offer.cpus, is_admin=is_admin)
    resources = dict(device.resources)
    vfs = {}
    if offer.vf:
        resources = {}
        vfs = {offer.vf.bus_id: offer.vf.minor}
    elif result.consumed_capacity and not result.admin_access:
        resources = _share(result, device)
    is_share = not offer.vf and resources != device.resources
    if is_share and (obstacle := sharing_obstacle(node)):
        raise RefusedError(f"{result.device} cannot be shared: {obstacle}")
    grant = Grant(device.type, device.id, device.minor, resources, vfs)
    return ClaimedDevice(*identity, grant=grant, is_share=is_share, is_admin=result.admin_access)


def _share(result: ClaimResult, card: Device) -> dict[str, int]:
    total_bytes = card.resources.get(keys.GPU_MEMORY, 0)
    memory_bytes = result.consumed_capacity.get(dra.MEMORY, total_bytes)
    core_percent = result.consumed_capacity.get(dra.CORES, WHOLE)
    if not (0 < memory_bytes <= total_bytes and 0 < core_percent <= WHOLE):
        raise RefusedError(
            f"{result.device} does not have the capacity that was allocated; {_AGAIN}"
        )
    ratio = max(WHOLE * memory_bytes // total_bytes, 1)
    amounts = {keys.GPU_CORE: core_percent, keys.GPU_MEMORY: memory_bytes, keys.GPU_RATIO: ratio}
    return {**card.resources, **amounts}


def _check_room(grant: Grant, ledger: Sequence[Allocation], node: NodeState) -> None:
    """The scheduler frees a claim's devices when its pod is deleted, which may be by force."""
    device = node.inventory.find(grant.type, grant.id, grant.minor)
    assert device
    holders = [
        (allocation.title, other)
        for allocation in ledger
        for other in allocation.devices
        if other.id == grant.id and other.vfs.keys() == grant.vfs.keys()
    ]
    used = sum((Counter(other.resources) for _, other in holders), Counter[str]())
    limited = [name for name in _LIMITED if name in device.resources]
    fits = limited and all(used[name] <= device.resources[name] for name in limited)
    if len(holders) > 1 and not fits:
        what = f"VF {next(iter(grant.vfs))}" if grant.vfs else str(device)
        raise RefusedError(
            f"{what} is still held by {holders[-1][0]}; wait until that pod has gone"
        )
