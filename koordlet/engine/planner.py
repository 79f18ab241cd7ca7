"""Compose the policies' wishes into a pod's plan. Pure."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from koordlet.control.faults import report_fault
from koordlet.model import layout
from koordlet.model.knob import UNSET, Control, Knob, Values, amount, knob_of
from koordlet.model.node import NodeState
from koordlet.model.plan import Group, Level, Plan, Setting, Wishes
from koordlet.model.pod import Pod
from koordlet.qos import (
    best_effort,
    block_io,
    caches,
    core_sched,
    cpusets,
    devices,
    identity,
    memory,
    memory_nodes,
    network,
    oom_scores,
    quota,
    reclaimed,
    suppression,
)
from koordlet.qos.protection import cpu as cpu_protection
from koordlet.qos.protection import disks as disk_protection
from koordlet.qos.protection import memory as memory_protection
from koordlet.qos.protection import network as network_protection

PodPolicy = Callable[[Pod, NodeState], Wishes]

# Where two want the same knob, the later wins: a pinned pod needs no batch quota, and
# best-effort work gets the least weight whatever it requests.
POLICIES: tuple[PodPolicy, ...] = (
    reclaimed.decide,
    cpusets.decide,
    best_effort.decide,
    identity.decide,
    cpu_protection.decide,
    core_sched.decide,
    memory_protection.decide,
    memory.decide,
    oom_scores.decide,
    memory_nodes.decide,
    caches.decide,
    block_io.decide,
    disk_protection.decide,
    network.decide,
    network_protection.decide,
    devices.decide,
)
# These come last, and start from what the others have chosen.
_REFINEMENTS = quota.refine, suppression.refine, cpu_protection.refine, memory_protection.refine

_SMALLEST_REPLY_MEMORY = 12 << 20  # CRI-O refuses to create a container with less
_KUBELETS_VOLUME = re.compile(r"/volumes/[^/]+~[^/]+/([^/]+)")


def plan_pod(pod: Pod, node: NodeState, policies: Sequence[PodPolicy] = POLICIES) -> Plan:
    if not is_ours(pod.parent, node) or pod.is_expected:
        return Plan(pod.uid, pod.title)
    wishes = _merged([_ask(policy, pod, node) for policy in policies], node)
    refined = [_ask(partial(refine, so_far=wishes), pod, node) for refine in _REFINEMENTS]
    if any(one.pod or one.containers or one.warnings for one in refined):
        wishes = _merged([wishes, *refined], node)

    warnings = [*pod.warnings, *wishes.warnings]
    if allocation := node.ledger.get(pod.uid):
        warnings += allocation.warnings
    missed: dict[str, list[str]] = {}
    for container_id, what in wishes.missed:
        missed.setdefault(container_id, []).append(what)
    warnings += (
        f"container {pod.containers[id_].name} started without {', '.join(things)}; restart it"
        for id_, things in missed.items()
    )
    groups = _groups(pod, node, wishes, warnings)
    return Plan(
        pod.uid,
        pod.title,
        groups,
        tuple(warnings),
        wishes.injections,
        missed,
        wishes.refusal,
        _volumes(pod) if pod.asks.blkio or _names_volumes(node) else {},
    )


def _ask(policy: PodPolicy, pod: Pod, node: NodeState) -> Wishes:
    try:
        return policy(pod, node)
    except Exception as error:  # one policy's fault must not cost the pod the others
        module = getattr(policy, "func", policy).__module__
        report_fault(f"{module}, for {pod.title}", error)
        return Wishes(warnings=[f"internal fault in {module}: {error!r}"])


def _merged(many: Iterable[Wishes], node: NodeState) -> Wishes:
    """With at most one setting a knob in each list."""
    whole = Wishes()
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


def _groups(pod: Pod, node: NodeState, wishes: Wishes, warnings: list[str]) -> tuple[Group, ...]:
    groups = []
    if pod.cgroup:
        groups.append(Group(Level.POD, pod.name, pod.cgroup, tuple(wishes.pod)))
    elif wishes.pod and not pod.is_standalone:
        warnings.append(
            f"the pod has no cgroup of its own (its parent is {pod.parent or 'not given'}),"
            " so only its containers are set"
        )
    for sandbox in pod.sandboxes.values():
        if sandbox.running and sandbox.cgroup and is_ours(sandbox.cgroup, node):
            groups.append(Group(Level.SANDBOX, "", sandbox.cgroup, tuple(wishes.sandbox)))
    for one in pod.containers.values():
        settings = tuple(wishes.containers.get(one.id, ()))
        if one.cgroup and is_ours(one.cgroup, node):
            groups.append(Group(Level.CONTAINER, one.name, one.cgroup, settings, one))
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
        for destination, source in one.outfit.mounts.items():
            if match := _KUBELETS_VOLUME.search(source):
                volumes[match[1]] = source
            if name := specs.get(one.name, {}).get(destination):
                volumes[name] = source
    return volumes


def is_ours(cgroup: str | None, node: NodeState) -> bool:
    root = node.options.cgroup_root
    return root is None or layout.is_within(cgroup or "/", root)


def compose(settings: Iterable[Setting], node: NodeState) -> tuple[Setting, ...]:
    """The last for each knob, unless that cannot be applied and an earlier one can."""
    chosen: dict[Control, Setting] = {}
    for setting in settings:
        if obstacle := _obstacle(setting, node):
            chosen.setdefault(setting.knob, replace(setting, withheld=obstacle))
        else:
            chosen[setting.knob] = setting.over(chosen.get(setting.knob))
    return tuple(chosen.values())


def _obstacle(setting: Setting, node: NodeState) -> str:
    if gate := node.options.gates.obstacle(*setting.feature.gates):
        return f"the {gate} gate is off"
    if setting.knob in node.options.ceded:
        return "ceded to another plugin"
    missing = node.host.missing
    return missing.get(setting.knob) or missing.get(knob_of(setting.knob)) or setting.withheld


def reply_for(group: Group, node: NodeState) -> Values:
    """The planned values that the runtime must be told, because it would set something else.

    One that could fail the container is left out. The writer sets it before the container runs.
    """
    assert group.container
    spec = {**UNSET, **group.container.spec}
    lasting = {s.knob: s.value if s.lasting is None else s.lasting for s in group.applied}
    reply = {knob: lasting[knob] for knob in UNSET if lasting.get(knob, spec[knob]) != spec[knob]}
    # NRI sets a swap limit beside any memory limit, which runc cannot write on some v1 hosts.
    if not node.host.limits_swap or amount(reply, Knob.MEMORY_LIMIT) < _SMALLEST_REPLY_MEMORY:
        reply.pop(Knob.MEMORY_LIMIT, None)
    return {knob: value for knob, value in reply.items() if value}
