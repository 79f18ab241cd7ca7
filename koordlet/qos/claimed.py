"""The rules that a pod must keep to have what its ResourceClaims were allocated."""

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.device_types import DeviceType
from koordlet.api.quantity import format_amount
from koordlet.model.dra import holdings
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod


def objection(pod: Pod, node: NodeState) -> str:
    """Return why the pod cannot have its prepared claims, and what its owner can do. Else ""."""
    return (cpu_objection(pod, node) or share_objection(pod, node)) if pod.claims else ""


def cpu_objection(pod: Pod, node: NodeState) -> str:
    count = len(holdings.claimed_cpus(pod, node.ledger))
    if count and pod.uid in node.kubelet.pinned:
        return (
            f"the kubelet's CPU manager has pinned {pod.title} to other CPUs than it claims;"
            " remove its cpu limit, so that the kubelet leaves it alone"
        )
    return request_objection(pod, count)


def request_objection(pod: Pod, cpu_count: int) -> str:
    """Return why a pod may not have cores with so many CPUs on any node, or an empty string."""
    if cpu_count and pod.qos_label is Qos.BE:
        return f"{pod.title} is a BE pod, which cannot have cores of its own; change its QoS class"
    if pod.containers_millis < 1000 * cpu_count:
        # The scheduler does not take claimed cores off the node's CPU, and would sell them again.
        return (
            f"{pod.title} claims cores with {cpu_count} CPUs, and requests cpu:"
            f" {format_amount(keys.CPU, pod.containers_millis)}; request at least cpu: {cpu_count}"
        )
    return ""


def share_objection(pod: Pod, node: NodeState) -> str:
    """HAMi-core reads one limit from a container's variables, and holds all its cards to that."""
    for spec in pod.specs:
        requests = {
            (claim.name, device.request): device.is_share
            for named, claim in holdings.prepared_claims(pod, node.ledger)
            for device in sorted(claim.devices, key=lambda device: device.is_share)
            if device.grant and device.grant.type is DeviceType.GPU
            if named.is_used_by(spec.name, device.request)
        }
        if len(requests) > 1 and any(requests.values()):
            return (
                f"container {spec.name} of {pod.title} uses a share of a GPU beside another"
                " request for GPUs; give it one request, with a count if it needs several shares"
            )
    return ""
