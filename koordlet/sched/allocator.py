"""The allocator's entry points: admit a new pod, adopt a running one, or update an allocation."""

import dataclasses
from itertools import islice

from msgspec.structs import replace

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.errors import RefusedError
from koordlet.model.allocation import Allocation
from koordlet.model.node import Mode, NodeState
from koordlet.model.pod import Pod
from koordlet.sched import local, results
from koordlet.sched.device_requests import DeviceRequest, InvalidRequestError
from koordlet.sched.request import cpu_request_of, device_requests_of, pins_cpus, request_of

_MOST_OBJECTIONS = 5
_UNCHANGED = "its allocation has not followed its change"


def admit(pod: Pod, node: NodeState) -> Allocation | None:
    """Allocate for a new pod.

    Return None if it needs nothing, and raise RefusedError if its request cannot be met.
    """
    if (earlier := pod.placement.as_written_back) and not node.options.local_allocation:
        pod = dataclasses.replace(pod, placement=earlier)  # the scheduler now counts on these
    if pod.placement.has_results:
        requested_devices = device_requests_of(pod, node)
        _check_isolation(pod, requested_devices, node)
        if objections := _objections(pod, requested_devices, node):
            raise RefusedError("; ".join(objections.values()))
        return _as_annotated(pod, requested_devices, node)
    if not node.options.local_allocation:
        unmet = [
            f"the pod requests {device_request}" for device_request in device_requests_of(pod, node)
        ]
        if pod.qos_label in (Qos.LSE, Qos.LSR) and pins_cpus(pod, node):
            unmet.append("the pod asks for pinned CPUs")
        note = ", but no scheduler named any, and --local-allocation is off"
        return replace(_blank(pod), warnings=tuple(text + note for text in unmet))
    request = request_of(pod, node)
    if request.is_empty:
        return None
    _check_isolation(pod, request.devices, node)
    return local.allocate(_blank(pod), request, node)


def adopt(pod: Pod, node: NodeState, *, has_devices: bool = True) -> Allocation | None:
    """Allocate for a pod that is running already, without taking away anything that it has.

    Devices that its annotation names wrongly, and that it does not have yet, are not given to it.
    """
    if not pod.placement.has_results:
        return admit(pod, node)
    try:
        requested_devices = device_requests_of(pod, node)
    except InvalidRequestError:
        requested_devices = ()
    objections = _objections(pod, requested_devices, node)
    if keys.DEVICE_ALLOCATED in objections and not has_devices:
        raise RefusedError(objections[keys.DEVICE_ALLOCATED])
    allocation = _as_annotated(pod, requested_devices, node)
    kept = tuple(
        f"{objection}; kept, since the pod was running" for objection in objections.values()
    )
    return replace(allocation, warnings=allocation.warnings + kept)


def repair(allocation: Allocation, pod: Pod, node: NodeState) -> Allocation:
    """Pin a pod again if some of its CPUs have gone. `node` must not include this allocation.

    Its devices and its memory cannot move, so it stays on its NUMA nodes. If there is no room,
    nothing changes, and the cpuset policy reports the CPUs that it has lost.
    """
    if not allocation.cpus or allocation.cpus <= node.pools.shared:
        return allocation
    if pod.uid in node.kubelet.pinned:
        numa = {zone: {**share, keys.CPU: 0} for zone, share in allocation.numa.items()}
        return replace(allocation, cpus=NO_CPUS, numa=numa)
    try:
        if not (allocation.local and (request := cpu_request_of(pod, node))):
            return allocation
        cpus = local.repin(request, allocation, node)
    except RefusedError:
        return allocation
    lost = allocation.cpus - node.pools.shared
    reason = f"allocated again, by {request.manner}, since CPUs {lost} could not be kept"
    return _on_cpus(allocation, cpus, reason, node)


def revise(allocation: Allocation, pod: Pod, node: NodeState) -> Allocation:
    """Follow a running pod's resize or new annotations. `node` must not include this allocation.

    Its CPUs may change. Its devices cannot, and it never loses its pinning.
    """
    warnings = [warning for warning in allocation.warnings if not warning.startswith(_UNCHANGED)]
    try:
        held = {grant.type for grant in allocation.devices}
        if allocation.local and (lacking := {w.type for w in device_requests_of(pod, node)} - held):
            warnings.append(f"{_UNCHANGED}: a running pod cannot be given a {min(lacking).upper()}")
        allocation = _with_cpus_revised(allocation, pod, node)
    except RefusedError as error:
        warnings.append(f"{_UNCHANGED}: {error}")
    exclusive = pod.qos is Qos.LSE if pod.qos in (Qos.LSE, Qos.LSR) else allocation.exclusive
    return replace(allocation, exclusive=exclusive, warnings=tuple(warnings))


def _with_cpus_revised(allocation: Allocation, pod: Pod, node: NodeState) -> Allocation:
    if not allocation.local:
        if (named := results.named_cpus(pod, node)) in (NO_CPUS, allocation.cpus):
            return allocation
        if objection := next(results.status_objections(pod, node), ""):
            raise RefusedError(f"annotation {keys.RESOURCE_STATUS}: {objection}")
        return replace(allocation, cpus=named, numa=results.named_shares(pod))
    if not (request := cpu_request_of(pod, node)) or request.count == len(allocation.cpus):
        return allocation
    reason = f"resized from {len(allocation.cpus)} CPUs, by {request.manner}"
    return _on_cpus(allocation, local.resize(request, allocation, node), reason, node)


def _on_cpus(allocation: Allocation, cpus: CpuSet, reason: str, node: NodeState) -> Allocation:
    numa = {zone: dict(share) for zone, share in allocation.numa.items()}
    for zone, share in numa.items():
        share[keys.CPU] = 1000 * len(cpus & node.host.topology.cpus_of(CpuSet.of([zone])))
    return replace(allocation, cpus=cpus, numa=numa, reason=reason)


def _blank(pod: Pod) -> Allocation:
    is_isolated = bool(pod.placement.isolation)
    return Allocation(pod.title, exclusive=pod.qos is Qos.LSE, is_isolated=is_isolated)


def _as_annotated(
    pod: Pod, requested_devices: tuple[DeviceRequest, ...], node: NodeState
) -> Allocation:
    ours = node.options.own_devices is not Mode.OFF
    grants = results.named_grants(pod, requested_devices, node) if ours else ()
    unmet = (
        request
        for request in requested_devices
        if all(grant.type is not request.type for grant in grants)
    )
    return replace(
        _blank(pod),
        local=False,
        cpus=results.named_cpus(pod, node),
        repels=pod.placement.cpus.preferred_cpu_exclusive_policy,
        numa=results.named_shares(pod),
        devices=grants,
        reason="pinned by resource-status",
        warnings=tuple(
            f"the pod requests {request}, and its scheduler named none" for request in unmet
        ),
    )


def _objections(
    pod: Pod, requested_devices: tuple[DeviceRequest, ...], node: NodeState
) -> dict[str, str]:
    """Return what is wrong with each result annotation, by key. Sound ones are left out."""
    found = {keys.RESOURCE_STATUS: results.status_objections(pod, node)}
    if node.options.own_devices is not Mode.OFF:
        found[keys.DEVICE_ALLOCATED] = results.device_objections(pod, requested_devices, node)
    texts = {
        key: "; ".join(islice(objections, _MOST_OBJECTIONS)) for key, objections in found.items()
    }
    return {key: f"annotation {key}: {text}" for key, text in texts.items() if text}


def _check_isolation(
    pod: Pod, requested_devices: tuple[DeviceRequest, ...], node: NodeState
) -> None:
    problem = node.inventory.isolation.problem
    if (
        pod.placement.isolation
        and problem
        and any(request.is_share for request in requested_devices)
    ):
        raise RefusedError(f"the pod asks for {pod.placement.isolation} isolation, but {problem}")
