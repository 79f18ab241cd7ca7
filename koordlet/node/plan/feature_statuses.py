"""Which features work on this node, for `doctor`, `explain` and the metrics. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from koordlet.host.cgroup_encoding import CgroupEncoding
from koordlet.model.controls import Control
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.node import NodeState
from koordlet.qos import eviction
from koordlet.qos.feature import Feature, Obstacle, Subjects
from koordlet.qos.registry import FEATURES

_START_RUNTIME = "start the runtime with NRI on"


def statuses(
    node: NodeState,
    runtime_problem: str,
    faults: Mapping[str, str] | None = None,
    actions: Mapping[str, str] | None = None,
) -> list[FeatureStatus]:
    """Return the status of every feature that changes the node.

    `faults` are errors that showed only when a feature was tried. `actions` say what each feature
    is doing now. Both are by the feature's name.
    """
    faults = faults or {}
    actions = actions or {}
    found = [
        _status(feature, node, runtime_problem, faults.get(name, ""), is_acting=name in actions)
        for name, feature in FEATURES.items()
    ]
    found += (_eviction(gate, node, runtime_problem) for gate in eviction.GATES)
    found.append(_local_allocation(node, runtime_problem))
    return [replace(status, action=actions.get(status.feature, "")) for status in found]


def unmet_requests(node: NodeState) -> Iterator[str]:
    """Yield a warning for each thing that the policy asks for and will not get."""
    for feature in FEATURES.values():
        is_requested = feature.is_requested and feature.is_requested(node)
        if is_requested and not feature.warns_itself:
            obstacle = _switched_off(feature, node) or _unavailable(feature, node)
            if obstacle:
                yield f"{feature.name} is not enforced: {obstacle.reason}"
        if feature.warnings:
            yield from feature.warnings(node)


def _status(
    feature: Feature, node: NodeState, runtime_problem: str, fault: str, *, is_acting: bool
) -> FeatureStatus:
    mechanism = _mechanism(feature, node)
    switched_off = _switched_off(feature, node)
    unavailable = _unavailable(feature, node) or (Obstacle(fault) if fault else None)
    if not unavailable and runtime_problem and _needs_runtime(feature, node):
        unavailable = Obstacle(runtime_problem, _START_RUNTIME)
    if unavailable:
        return FeatureStatus(feature.name, mechanism, *(switched_off or unavailable))
    idle = _why_passive(node) if node.is_passive else feature.why_idle(node, is_acting=is_acting)
    if obstacle := switched_off or idle:
        return FeatureStatus.off(feature.name, mechanism, *obstacle)
    return FeatureStatus(feature.name, mechanism)


def _needs_runtime(feature: Feature, node: NodeState) -> bool:
    if feature.subjects is Subjects.PODS_AND_APPLICATIONS:
        return not node.policy.slo.host_applications
    return feature.subjects is Subjects.PODS


def _not_ceded(feature: Feature, node: NodeState) -> list[str]:
    return [name for name in feature.mechanisms_on(node) if name not in node.options.ceded]


def _mechanism(feature: Feature, node: NodeState) -> str:
    encoding = CgroupEncoding(node.host.cgroup_version)
    names = _not_ceded(feature, node)
    return "+".join(encoding.file(name) if isinstance(name, Control) else name for name in names)


def _switched_off(feature: Feature, node: NodeState) -> Obstacle | None:
    """Say which of the operator's flags has a feature off."""
    if gate := feature.closed_gate(node):
        return Obstacle(f"the {gate} gate is off", f"--feature-gates={gate}=true")
    if not _not_ceded(feature, node):
        ceded = ", ".join(feature.mechanisms_on(node))
        return Obstacle("ceded to another plugin", f"take {ceded} out of --cede")
    return feature.switched_off(node) if feature.switched_off else None


def _unavailable(feature: Feature, node: NodeState) -> Obstacle | None:
    """Say why the node cannot have a feature."""
    for mechanism in _not_ceded(feature, node):
        if reason := node.host.missing.get(mechanism):
            return Obstacle(reason, feature.kernel_remedy)
    return feature.unavailable(node) if feature.unavailable else None


def has_only_applications(node: NodeState) -> bool:
    """Return whether the node has host applications and no kubelet, and so needs no runtime."""
    return bool(node.policy.slo.host_applications) and node.host.kubepods is None


def _eviction(gate: str, node: NodeState, runtime_problem: str) -> FeatureStatus:
    status = partial(FeatureStatus, gate, node.options.evicts_by)
    off = partial(FeatureStatus.off, gate, node.options.evicts_by)
    if not node.options.gates.is_switched_on(gate):
        return off("eviction is off until its gate is on", f"--feature-gates={gate}=true")
    if "Allocatable" in gate and not node.listing.allocatable:
        return status("there is no Node to say what is allocatable", "run it in a cluster")
    if node.is_passive:
        return off(*_why_passive(node))
    if gate not in eviction.gates_on(node):
        return off("no policy asks for it", "set resourceUsedThresholdWithBE.enable")
    return status(runtime_problem, _START_RUNTIME) if runtime_problem else status()


def _why_passive(node: NodeState) -> Obstacle:
    if node.go_koordlet:
        return Obstacle(node.go_koordlet, "stop it")
    return Obstacle("this is a dry run", "run without --dry-run")


def _local_allocation(node: NodeState, runtime_problem: str) -> FeatureStatus:
    status = partial(FeatureStatus, "LocalAllocation", "ledger")
    off = partial(FeatureStatus.off, "LocalAllocation", "ledger")
    if not node.options.local_allocation:
        return off("only schedulers' annotations are applied", "--local-allocation=on")
    if node.is_passive:
        return off(*_why_passive(node))
    return status(runtime_problem, _START_RUNTIME) if runtime_problem else status()
