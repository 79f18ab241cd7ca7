"""Devices as the kubelet's pod-resources API names them. Pure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.devices import DeviceType
from koordlet.model.allocation import Grant
from koordlet.model.device import ANYWHERE
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.qos.devices.gpu_shares import divide_gpus

_RESOURCES = {
    DeviceType.GPU: keys.WHOLE_GPUS[0],
    DeviceType.RDMA: keys.RDMA,
    DeviceType.FPGA: keys.FPGA,
}


class HeldDevices(NamedTuple):
    resource: str
    ids: tuple[str, ...]
    numa_nodes: tuple[int, ...]


def by_container(
    pod: Pod, names: Sequence[str], node: NodeState
) -> Iterator[tuple[str, HeldDevices]]:
    """What none of `names` asked for goes to the first. Multus must see a VF only once."""
    grants = held.devices if (held := node.ledger.get(pod.uid)) and names else ()
    for kind, resource in _RESOURCES.items():
        if not (own := [grant for grant in grants if grant.type is kind]):
            continue
        if kind is DeviceType.GPU:
            hands = {
                n: hand.grants for n, hand in divide_gpus(pod.specs, own).items() if n in names
            }
        else:
            askers = [s.name for s in pod.specs if s.name in names and s.requests.get(resource)]
            hands = dict.fromkeys(askers[:1], tuple(own))
        for name, some in (hands or {names[0]: tuple(own)}).items():
            yield name, _holding(resource, some, node)


def allocatable(node: NodeState) -> Iterator[HeldDevices]:
    for kind, resource in _RESOURCES.items():
        for device in node.inventory.by_type[kind]:
            if not device.obstacle:
                ids = device.id, *(vf.bus_id for vf in device.vfs)
                yield HeldDevices(resource, ids, (device.node,) * (device.node != ANYWHERE))


def _holding(resource: str, grants: Sequence[Grant], node: NodeState) -> HeldDevices:
    devices = (node.inventory.find(one.type, one.id, one.minor) for one in grants)
    nodes = {device.node for device in devices if device} - {ANYWHERE}
    ids = (id_ for grant in grants for id_ in grant.vfs or [grant.id])
    return HeldDevices(resource, tuple(ids), tuple(sorted(nodes)))
