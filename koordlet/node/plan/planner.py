"""Compose the policies' wishes into a pod's plan. Pure."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from koordlet.control.faults import report_fault
from koordlet.model import controls, layout
from koordlet.model.controls import UNSET, Control, Values, amount
from koordlet.model.node import NodeState
from koordlet.model.plan import CgroupPlan, DesiredSettings, Level, Plan, Setting
from koordlet.model.pod import Pod
from koordlet.qos.feature import PodPolicy
from koordlet.qos.registry import FEATURES

POLICIES = tuple(feature.for_pod for feature in FEATURES.values() if feature.for_pod)
_REFINEMENTS = tuple(feature.refine_pod for feature in FEATURES.values() if feature.refine_pod)

_SMALLEST_REPLY_MEMORY = 12 << 20  # CRI-O refuses to create a container with less
_KUBELETS_VOLUME = re.compile(r"/volumes/[^/]+~[^/]+/([^/]+)")


def plan_pod(pod: Pod, node: NodeState, policies: Sequence[PodPolicy] = POLICIES) -> Plan:
    if not is_ours(pod.parent, node) or pod.is_expected:
        return Plan(pod.uid, pod.title)
    desired = _merged([_ask(policy, pod, node) for policy in policies], node)
    refined = [_ask(refine, pod, node, desired) for refine in _REFINEMENTS]
    if any(one.pod or one.containers or one.warnings for one in refined):
        desired = _merged([desired, *refined], node)

    warnings = [*pod.warnings, *desired.warnings]
    if allocation := node.ledger.get(pod.uid):
        warnings += allocation.warnings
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
        desired.refusal,
        _volumes(pod) if pod.overrides.blkio or _names_volumes(node) else {},
    )


def _ask(policy: Callable[..., DesiredSettings], pod: Pod, *arguments: object) -> DesiredSettings:
    try:
        return policy(pod, *arguments)
    except Exception as error:  # one policy's fault must not cost the pod the others
        module = policy.__module__
        report_fault(f"{module}, for {pod.title}", error)
        return DesiredSettings(warnings=[f"internal fault in {module}: {error!r}"])


def _merged(many: Iterable[DesiredSettings], node: NodeState) -> DesiredSettings:
    """With at most one setting a control in each list."""
    whole = DesiredSettings()
    for one in many:
        whole.pod += one.pod
        whole.sandbox += one.sandbox
        for container_id, settings in one.containers.items():
            whole.containers.setdefault(container_id, []).extend(settings)
        whole.injections |= one.injections
        whole.missed += one.missed
        whole.warnings += one.warnings
        whole.refusal = whole.refusal or one.refusal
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
    for one in pod.containers.values():
        settings = tuple(desired.containers.get(one.id, ()))
        if one.cgroup and is_ours(one.cgroup, node):
            groups.append(CgroupPlan(Level.CONTAINER, one.name, one.cgroup, settings, one))
        elif settings:
            warnings.append(
                f"container {one.name} is not set: the runtime gave no absolute cgroup path"
                " for it, and the pod has no cgroup to derive one from"
            )
    return tuple(groups)


def _names_volumes(node: NodeState) -> bool:
    return any(one.blkio_qos.enable for one in node.policy.slo.resource_qos_strategy.classes)


def _volumes(pod: Pod) -> dict[str, str]:
    """By their directories' names, and by the spec's: a claim's directory is named otherwise."""
    volumes = {}
    specs = {spec.name: spec.volumes for spec in pod.specs}
    for one in pod.containers.values():
        for destination, source in one.creation_spec.mounts.items():
            if match := _KUBELETS_VOLUME.search(source):
                volumes[match[1]] = source
            if name := specs.get(one.name, {}).get(destination):
                volumes[name] = source
    return volumes


def is_ours(cgroup: str | None, node: NodeState) -> bool:
    root = node.options.cgroup_root
    return root is None or layout.is_within(cgroup or "/", root)


def compose(settings: Iterable[Setting], node: NodeState) -> tuple[Setting, ...]:
    """The last for each control, unless that cannot be applied and an earlier one can."""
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
    """The planned values that the runtime must be told, because it would set something else.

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
