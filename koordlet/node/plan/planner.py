"""Compose the features' desired settings into a pod's plan. Pure."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from koordlet.control.faults import report_fault
from koordlet.model import controls, layout
from koordlet.model.controls import UNSET, Control, Values, amount
from koordlet.model.node import NodeState
from koordlet.model.plan import CgroupPlan, DesiredSettings, Level, Plan, Setting
from koordlet.model.pod import Pod
from koordlet.qos import claimed
from koordlet.qos.feature import PodPolicy
from koordlet.qos.registry import FEATURES

POLICIES = tuple(feature.for_pod for feature in FEATURES.values() if feature.for_pod)
_REFINEMENTS = tuple(feature.refine_pod for feature in FEATURES.values() if feature.refine_pod)

_SMALLEST_REPLY_MEMORY = 12 << 20  # CRI-O refuses to create a container with less
_KUBELETS_VOLUME = re.compile(r"/volumes/[^/]+~[^/]+/([^/]+)")


def plan_pod(pod: Pod, node: NodeState, policies: Sequence[PodPolicy] = POLICIES) -> Plan:
    if not is_ours(pod.parent, node) or pod.is_expected:
        return Plan(pod.uid, pod.title)
    desired = _merged([_call_policy(policy, pod, node) for policy in policies], node)
    refined = [_call_policy(refine, pod, node, desired) for refine in _REFINEMENTS]
    if any(part.pod or part.containers or part.warnings for part in refined):
        desired = _merged([desired, *refined], node)

    warnings = [*pod.warnings, *desired.warnings]
    if allocation := node.ledger.get(pod.uid):
        warnings += allocation.warnings
    if objection := claimed.objection(pod, node):
        warnings.append(objection)
    missed: dict[str, list[str]] = {}
    for container_id, what in desired.missed:
        missed.setdefault(container_id, []).append(what)
    warnings += (
        f"container {pod.containers[id_].name} started without {', '.join(things)}; restart it"
        for id_, things in missed.items()
    )
    groups = _groups(pod, node, desired, warnings)
    return Plan(
        pod.uid,
        pod.title,
        groups,
        tuple(warnings),
        desired.injections,
        missed,
        desired.refusal or objection,
        _volumes(pod) if pod.overrides.blkio or _names_volumes(node) else {},
    )


def _call_policy(
    policy: Callable[..., DesiredSettings], pod: Pod, *arguments: object
) -> DesiredSettings:
    try:
        return policy(pod, *arguments)
    except Exception as error:  # one policy's fault must not cost the pod the others
        module = policy.__module__
        report_fault(f"{module}, for {pod.title}", error)
        return DesiredSettings(warnings=[f"internal fault in {module}: {error!r}"])


def _merged(many: Iterable[DesiredSettings], node: NodeState) -> DesiredSettings:
    """Merge desired settings, so that each cgroup has at most one for each control."""
    whole = DesiredSettings()
    for part in many:
        whole.pod += part.pod
        whole.sandbox += part.sandbox
        for container_id, settings in part.containers.items():
            whole.containers.setdefault(container_id, []).extend(settings)
        whole.injections |= part.injections
        whole.missed += part.missed
        whole.warnings += part.warnings
        whole.refusal = whole.refusal or part.refusal
    for settings in (whole.pod, whole.sandbox, *whole.containers.values()):
        settings[:] = compose(settings, node)
    return whole


def _groups(
    pod: Pod, node: NodeState, desired: DesiredSettings, warnings: list[str]
) -> tuple[CgroupPlan, ...]:
    groups = []
    if pod.cgroup:
        groups.append(CgroupPlan(Level.POD, pod.name, pod.cgroup, tuple(desired.pod)))
    elif desired.pod and not pod.is_standalone:
        warnings.append(
            f"the pod has no cgroup of its own (its parent is {pod.parent or 'not given'}),"
            " so only its containers are set"
        )
    for sandbox in pod.sandboxes.values():
        if sandbox.running and sandbox.cgroup and is_ours(sandbox.cgroup, node):
            groups.append(CgroupPlan(Level.SANDBOX, "", sandbox.cgroup, tuple(desired.sandbox)))
    for container in pod.containers.values():
        settings = tuple(desired.containers.get(container.id, ()))
        if container.cgroup and is_ours(container.cgroup, node):
            groups.append(
                CgroupPlan(Level.CONTAINER, container.name, container.cgroup, settings, container)
            )
        elif settings:
            warnings.append(
                f"container {container.name} is not set: the runtime gave no absolute cgroup path"
                " for it, and the pod has no cgroup to derive one from"
            )
    return tuple(groups)


def _names_volumes(node: NodeState) -> bool:
    return any(
        of_class.blkio_qos.enable for of_class in node.policy.slo.resource_qos_strategy.classes
    )


def _volumes(pod: Pod) -> dict[str, str]:
    """Return the volumes' paths on the host, by their directory's name and by the spec's name.

    The two differ for a PersistentVolumeClaim.
    """
    volumes = {}
    specs = {spec.name: spec.volumes for spec in pod.specs}
    for container in pod.containers.values():
        for destination, source in container.creation_spec.mounts.items():
            if match := _KUBELETS_VOLUME.search(source):
                volumes[match[1]] = source
            if name := specs.get(container.name, {}).get(destination):
                volumes[name] = source
    return volumes


def is_ours(cgroup: str | None, node: NodeState) -> bool:
    root = node.options.cgroup_root
    return root is None or layout.is_within(cgroup or "/", root)


def compose(settings: Iterable[Setting], node: NodeState) -> tuple[Setting, ...]:
    """Keep the last setting for each control, unless only an earlier one can be applied."""
    chosen: dict[Control, Setting] = {}
    for setting in settings:
        if obstacle := _obstacle(setting, node):
            chosen.setdefault(setting.control, replace(setting, withheld=obstacle))
        else:
            chosen[setting.control] = setting.over(chosen.get(setting.control))
    return tuple(chosen.values())


def _obstacle(setting: Setting, node: NodeState) -> str:
    if gate := FEATURES[setting.feature].closed_gate(node):
        return f"the {gate} gate is off"
    if setting.control in node.options.ceded:
        return "ceded to another plugin"
    missing = node.host.missing
    return missing.get(setting.control) or missing.get(setting.control.base) or setting.withheld


def reply_for(group: CgroupPlan, node: NodeState) -> Values:
    """Return the planned values that differ from what the runtime would set.

    One that could fail the container is left out. The writer sets it before the container runs.
    """
    assert group.container
    spec = {**UNSET, **group.container.spec}
    lasting = {s.control: s.value if s.lasting is None else s.lasting for s in group.applied}
    reply = {
        control: lasting[control]
        for control in UNSET
        if lasting.get(control, spec[control]) != spec[control]
    }
    # NRI sets a swap limit beside any memory limit, which runc cannot write on some v1 hosts.
    if not node.host.limits_swap or amount(reply, controls.MEMORY_LIMIT) < _SMALLEST_REPLY_MEMORY:
        reply.pop(controls.MEMORY_LIMIT, None)
    return {control: value for control, value in reply.items() if value}
