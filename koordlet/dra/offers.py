"""The devices of each driver, and whether a claim may have them. Pure."""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.dra import Driver
from koordlet.model import controls
from koordlet.model.allocation import Grant
from koordlet.model.device import NVIDIA_VARIABLE, Device, Vf
from koordlet.model.node import NodeState
from koordlet.qos.cpu import cpusets

PINNED_TO_A_POD = "is pinned to another pod"
KEPT_SHARED = "is kept for the shared pool"
_LONGEST_NAME = 63


class DeviceOffer(NamedTuple):
    """A GPU, a NIC, a NIC's VF or a core."""

    device: Device | None = None
    vf: Vf | None = None
    cpus: CpuSet = NO_CPUS
    obstacle: str = ""  # why it is not in the slices


def offers_of(driver: Driver, node: NodeState) -> dict[str, DeviceOffer]:
    """Return a driver's devices, by their names in the slices.

    A name never comes to mean other hardware, since a claim can outlast a reboot that renumbers it.
    """
    if driver is Driver.CPU:
        return {f"core-{min(offer.cpus)}": offer for offer in _cores(node)}
    if driver is Driver.GPU:
        cards = node.inventory.by_type[DeviceType.GPU]
        return {_name("gpu", card.id): _whole(card, node) for card in cards}
    nics = node.inventory.by_type[DeviceType.RDMA]
    offers = {_name("nic", nic.id): _whole(nic, node) for nic in nics}
    for nic in nics:
        holders = list(_holders(nic, node))
        offers |= {_name("vf", vf.bus_id): _vf(nic, vf, holders) for vf in nic.vfs}
    return offers


def sharing_obstacle(node: NodeState) -> str:
    """Return why a share of this node's GPUs could not be enforced, or an empty string."""
    inventory = node.inventory
    cards = inventory.by_type[DeviceType.GPU]
    if not cards:
        return "no GPU device was found"
    if inventory.gpu_variable != NVIDIA_VARIABLE:
        return "HAMi-core works only on NVIDIA's cards"
    if problem := inventory.isolation.problem:
        return f"HAMi-core is needed to hold a claim to its share, but {problem}"
    if not any(card.resources.get(keys.GPU_MEMORY) for card in cards):
        return "the size of the GPUs' memory is not known"
    return ""


def _name(prefix: str, identity: str) -> str:
    """Return a DNS label. One that could be another id's too ends in a hash."""
    is_plain = re.fullmatch(r"GPU-[-0-9a-f]*[0-9a-f]|[0-9a-f]+(:[0-9a-f]{2}){2}\.[0-7]", identity)
    words = re.sub("[^a-z0-9]", "-", identity.lower().removeprefix(f"{prefix}-"))
    name = f"{prefix}-{words}"
    if is_plain and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    return f"{name[: _LONGEST_NAME - len(digest) - 1]}-{digest}"


# --- GPUs and NICs ---


def _holders(device: Device, node: NodeState) -> Iterator[tuple[str, Grant]]:
    """Yield the pods that have some of a device as an extended resource, from before DRA was on."""
    for allocation in node.ledger.values():
        for grant in allocation.devices if not allocation.claim else ():
            if node.inventory.find(grant.type, grant.id, grant.minor) is device:
                yield allocation.title, grant


def _held_by(title: str) -> str:
    return title and f"is held by {title} as an extended resource"


def _whole(device: Device, node: NodeState) -> DeviceOffer:
    holder = next((title for title, _ in _holders(device, node)), "")
    return DeviceOffer(device, obstacle=device.obstacle_for_claims or _held_by(holder))


def _vf(nic: Device, vf: Vf, holders: list[tuple[str, Grant]]) -> DeviceOffer:
    # A pod that was given the NIC itself was promised its bandwidth too.
    holder = next((title for title, held in holders if vf.bus_id in held.vfs or not held.vfs), "")
    return DeviceOffer(nic, vf, obstacle=nic.obstacle_for_claims or _held_by(holder))


# --- Cores ---


def cores_obstacle(node: NodeState) -> str:
    """Return why no claim's cores could be applied, or an empty string."""
    if not node.options.gates.allow(cpusets.FEATURE.name):
        return f"the {cpusets.FEATURE.name} gate is off"
    if controls.CPUSET_CPUS in node.options.ceded:
        return "cpusets are ceded to another plugin"
    return node.host.missing.get(controls.CPUSET_CPUS, "")


def _cores(node: NodeState) -> Iterator[DeviceOffer]:
    """Yield the last core first.

    The scheduler takes the first devices that fit, and our own allocator the lowest cores. So the
    two seldom pick the same core at the same moment.
    """
    taken = _taken_cpus(node)
    any_taken = CpuSet.union(taken.values())
    lacking = cores_obstacle(node)
    for cpus in reversed(node.host.topology.cores.values()):
        obstacle = lacking and f"cannot be applied: {lacking}"
        if not obstacle and cpus.mask & any_taken.mask:
            obstacle = next(why for why, some in taken.items() if some.mask & cpus.mask)
        yield DeviceOffer(cpus=cpus, obstacle=obstacle)


def _taken_cpus(node: NodeState) -> dict[str, CpuSet]:
    """Return the CPUs that keep their cores out of the slices, by the reason."""
    pools = node.pools
    taken = {
        "is outside the pods' cpuset": node.host.topology.online - node.host.cpus,
        "is isolated by the kernel": node.host.isolated,
        "is reserved": pools.reserved | pools.kubelet_reserved,
        "is pinned by the kubelet": pools.kubelet,
        "is kept for SYSTEM pods": node.host.cpus - pools.pinnable,
        PINNED_TO_A_POD: CpuSet.union(held.cpus for held in node.ledger.values() if not held.claim),
    }
    taken[KEPT_SHARED] = _kept_shared(node, CpuSet.union(taken.values()))
    return taken


def _kept_shared(node: NodeState, taken: CpuSet) -> CpuSet:
    """Return the free cores that must stay, so that --min-shared-cpus are left if all others go."""
    shared = node.pools.shared - node.host.isolated
    cores = node.host.topology.cores.values()
    free = [cpus for cpus in cores if cpus <= shared and not cpus.mask & taken.mask]
    staying = len(shared - CpuSet.union(free))
    kept = NO_CPUS
    for cpus in free:
        if staying + len(kept) >= node.options.min_shared_cpus:
            break
        kept |= cpus
    return kept
