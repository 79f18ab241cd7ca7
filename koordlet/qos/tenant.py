"""What pods and host applications have in common."""

from koordlet.api.classes import KubeQos, Qos
from koordlet.api.slo import ClassQos, CpuQos
from koordlet.model import layout
from koordlet.model.applications import Application
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod

Tenant = Pod | Application


def is_trusted(tenant: Tenant, node: NodeState) -> bool:
    """Return whether a tenant may ask for what could hurt others.

    All but pods are the operator's.
    """
    if not isinstance(tenant, Pod):
        return True
    return tenant.is_standalone or tenant.namespace in node.options.trusted_namespaces


def held_to_class(key: str, what: str) -> str:
    """Return the warning for a pod that asks for more than its class has."""
    return f"annotation {key}: outside the trusted namespaces, {what} is at most its class's"


def class_of(tenant: Tenant, node: NodeState) -> ClassQos:
    return node.policy.slo.resource_qos_strategy.of(tenant.qos)


def cpu_class_of(tenant: Tenant, node: NodeState) -> CpuQos:
    """Return a tenant's CPU QoS. An unlabelled Guaranteed pod gets at least what an LS pod does."""
    cpu_qos = class_of(tenant, node).cpu_qos
    is_guessed = isinstance(tenant, Pod) and tenant.qos_label is None and tenant.qos is Qos.LSR
    if is_guessed and not cpu_qos.enable:
        return node.policy.slo.resource_qos_strategy.ls_class.cpu_qos
    return cpu_qos


def for_whole(pod: Pod, settings: list[Setting]) -> DesiredSettings:
    """Put settings on the pod's cgroup, or on each container's if it has none."""
    if pod.cgroup or not settings:
        return DesiredSettings(pod=settings)
    return DesiredSettings(containers={id_: list(settings) for id_ in pod.containers})


def besteffort_cgroup(node: NodeState) -> str | None:
    """Return the kubelet's cgroup for BestEffort pods, if the node has one."""
    return node.host.kubepods.qos_cgroup(KubeQos.BEST_EFFORT) if node.host.kubepods else None


def is_in_besteffort(tenant: Tenant, node: NodeState) -> bool:
    if isinstance(tenant, Application):
        besteffort = besteffort_cgroup(node)
        return besteffort is not None and layout.is_within(tenant.cgroup, besteffort)
    is_under_the_kubelet = tenant.kubepods is not None and tenant.kubepods == node.host.kubepods
    return is_under_the_kubelet and tenant.kube_qos is KubeQos.BEST_EFFORT


def has_cpu_qos(node: NodeState) -> bool:
    return any(
        of_class.cpu_qos.enable for of_class in node.policy.slo.resource_qos_strategy.classes
    )


def unique_name(tenant: Tenant) -> str:
    """Return a name that no other pod or host application on the node has."""
    return tenant.uid if isinstance(tenant, Pod) else f"host-{tenant.spec.name}"
