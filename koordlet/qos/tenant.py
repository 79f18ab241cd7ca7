"""What pods and host applications have in common."""

from typing import Protocol

from koordlet.api.asks import Asks
from koordlet.api.classes import Qos
from koordlet.api.slo import ClassQos, CpuQos
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import Pod


class Tenant(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def qos(self) -> Qos: ...

    @property
    def asks(self) -> Asks: ...


def is_trusted(tenant: Tenant, node: NodeState) -> bool:
    """Whether it may ask for what could hurt others. All that is not a pod is the operator's."""
    if not isinstance(tenant, Pod):
        return True
    return tenant.is_standalone or tenant.namespace in node.options.trusted_namespaces


def held_to_class(key: str, what: str) -> str:
    """The warning for a pod that has asked for more."""
    return f"annotation {key}: outside the trusted namespaces, {what} is at most its class's"


def class_of(tenant: Tenant, node: NodeState) -> ClassQos:
    return node.policy.slo.resource_qos_strategy.of(tenant.qos)


def cpu_class_of(tenant: Tenant, node: NodeState) -> CpuQos:
    """A Guaranteed pod that nobody labelled is at least as much a service as an LS one."""
    own = class_of(tenant, node).cpu_qos
    is_guessed = isinstance(tenant, Pod) and tenant.qos_label is None and tenant.qos is Qos.LSR
    if is_guessed and not own.enable:
        return node.policy.slo.resource_qos_strategy.ls_class.cpu_qos
    return own


def for_whole(pod: Pod, settings: list[Setting]) -> Wishes:
    """On the pod's cgroup, or on each container's if it has none."""
    if pod.cgroup or not settings:
        return Wishes(pod=settings)
    return Wishes(containers={id_: list(settings) for id_ in pod.containers})
