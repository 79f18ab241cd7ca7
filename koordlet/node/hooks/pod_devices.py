"""Devices as the kubelet's pod-resources API names them. Pure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.device_types import GENERIC_TYPES, DeviceType
from koordlet.model.allocation import Grant
from koordlet.model.device import ANYWHERE
from koordlet.model.dra import holdings
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.qos.devices.gpu_shares import divide_gpus

_RESOURCES = {
    DeviceType.GPU: keys.WHOLE_GPUS[0],
    **{kind: kind.definition.resource for kind in GENERIC_TYPES},
}


class HeldDevices(NamedTuple):
    resource: str
    ids: tuple[str, ...]
    numa_nodes: tuple[int, ...]


def by_container(
    pod: Pod, names: Sequence[str], node: NodeState
) -> Iterator[tuple[str, HeldDevices]]:
    """Yield each container's devices.

    A device that none of `names` requested goes to the first of them. Multus must see a VF only
    once.
    """
    yield from _claimed(pod, names, node)
    grants = held.devices if (held := node.ledger.get(pod.uid)) and names else ()
    for kind, resource in _RESOURCES.items():
        if not (of_kind := [grant for grant in grants if grant.type is kind]):
            continue
        if kind is DeviceType.GPU:
            by_name = {
                n: gpus.grants for n, gpus in divide_gpus(pod.specs, of_kind).items() if n in names
            }
        else:
            requesters = [s.name for s in pod.specs if s.name in names and s.requests.get(resource)]
            by_name = dict.fromkeys(requesters[:1], tuple(of_kind))
        for name, container_grants in (by_name or {names[0]: tuple(of_kind)}).items():
            yield name, _holding(resource, container_grants, node)


def _claimed(pod: Pod, names: Sequence[str], node: NodeState) -> Iterator[tuple[str, HeldDevices]]:
    """The kubelet lists claims too, in a field that older readers do not know."""
    listed: list[Grant] = []
    for name in names if pod.claims else ():
        devices = holdings.claimed_devices(pod, name, node.ledger)
        grants = [device.grant for device in devices if device.grant and not device.is_admin]
        grants = [grant for grant in grants if not (grant.vfs and grant in listed)]
        listed += grants
        for kind, resource in _RESOURCES.items():
            if of_kind := [grant for grant in grants if grant.type is kind]:
                yield name, _holding(resource, of_kind, node)


def allocatable(node: NodeState) -> Iterator[HeldDevices]:
    for kind, resource in _RESOURCES.items():
        for device in node.inventory.by_type[kind]:
            if not device.obstacle_for_claims:
                ids = device.id, *(vf.bus_id for vf in device.vfs)
                numa_nodes = () if device.node == ANYWHERE else (device.node,)
                yield HeldDevices(resource, ids, numa_nodes)


def _holding(resource: str, grants: Sequence[Grant], node: NodeState) -> HeldDevices:
    devices = (node.inventory.find(grant.type, grant.id, grant.minor) for grant in grants)
    nodes = {device.node for device in devices if device} - {ANYWHERE}
    ids = (id_ for grant in grants for id_ in grant.vfs or [grant.id])
    return HeldDevices(resource, tuple(ids), tuple(sorted(nodes)))
