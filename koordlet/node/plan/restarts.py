"""Which containers to stop, so that the kubelet starts them again with their devices. Pure."""

from collections.abc import Iterator

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.model.node import Mode, NodeState
from koordlet.model.plan import Plan
from koordlet.model.pod import Container, ContainerRole, ContainerSpec, Pod
from koordlet.sched.request import device_requests_of

_GRACE_S = 30  # Kubernetes' default


def due(pod: Pod, plan: Plan, node: NodeState) -> Iterator[tuple[str, int]]:
    """Yield the id of each container that is due a restart, with its grace period."""
    for container_id in plan.missed:
        container = pod.containers[container_id]
        injection = plan.injections.get(container_id)
        if injection and injection.obstacle:
            continue  # it would only be refused, so it is better left running
        spec = next((spec for spec in pod.specs if spec.name == container.name), None)
        policy = _restart_policy(pod, spec) if spec else ""
        mode = node.options.restart_missed
        if mode is Mode.ON or (mode is Mode.AUTO and spec and _is_safe(pod, spec, container, node)):
            # Given time, it might exit with 0, and would then count as having succeeded.
            yield container_id, 0 if policy == "OnFailure" else _GRACE_S


def _restart_policy(pod: Pod, spec: ContainerSpec) -> str:
    """Return a container's restart policy. Empty unless the API server has told it."""
    policy = spec.restart_policy or pod.restart_policy
    return "OnFailure" if spec.role is ContainerRole.INIT and policy == "Always" else policy


def _is_safe(pod: Pod, spec: ContainerSpec, container: Container, node: NodeState) -> bool:
    if node.preexisting is None or container.id in node.preexisting:
        return False
    if not pod.is_listed or _restart_policy(pod, spec) not in ("Always", "OnFailure"):
        return False
    try:
        return any(map(spec.requests.get, keys.ANY_DEVICE)) and bool(device_requests_of(pod, node))
    except RefusedError:
        return False
