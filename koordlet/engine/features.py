"""Which features work on this node, for `doctor`, `explain` and the metrics. Pure."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from koordlet.api.devices import DeviceType
from koordlet.api.slo import BurstPolicy, ClassQos, NodeSlo, SuppressPolicy
from koordlet.host.dialect import Dialect
from koordlet.model.feature import Feature, FeatureStatus
from koordlet.model.knob import RECLAIM, Knob
from koordlet.model.node import Mode, NodeState, Protection
from koordlet.qos import best_effort, cdi, core_sched, eviction, identity, network, quota, system
from koordlet.qos.protection import scope
from koordlet.qos.protection.cpu import uses_cookies
from koordlet.qos.protection.memory import limit_knob

_LIMITS = (Knob.CPU_SHARES, Knob.CPU_QUOTA, Knob.MEMORY_LIMIT)
# What each sets, where that does not depend on the node.
_FIELDS: Mapping[Feature, tuple[str, ...]] = {
    Feature.BATCH_RESOURCE: _LIMITS,
    Feature.MID_RESOURCE: _LIMITS,
    Feature.CPUSET: (Knob.CPUSET_CPUS,),
    Feature.BE_WEIGHT: (Knob.CPU_SHARES,),
    Feature.BE_IDLE: (Knob.CPU_IDLE,),
    Feature.NUMA_MEMORY: (Knob.CPUSET_MEMS,),
    Feature.GPU: ("env", "devices"),
    Feature.GPU_ISOLATION: ("env", "mounts"),
    Feature.RDMA: ("devices",),
    Feature.CORE_SCHED: (Knob.CORE_GROUP,),
    Feature.NORMALIZATION: (Knob.CPU_QUOTA,),
    Feature.MEMORY: (Knob.MEMORY_MIN, Knob.MEMORY_LOW, Knob.MEMORY_HIGH),
    Feature.OOM_SCORE: (Knob.OOM_SCORE,),
    Feature.COLD_RECLAIM: (RECLAIM,),
    Feature.CLASS_CACHE: (Knob.CACHE_SHARE,),
    Feature.OWN_CACHE: (Knob.CACHE_SHARE,),
    Feature.BLOCK_IO: (Knob.READ_BPS,),
    Feature.SYSTEM: ("sysctl",),
    Feature.APPLICATIONS: ("cgroup",),
    Feature.NETWORK: ("tc", "nftables"),
    Feature.TERWAY: ("files",),
    Feature.DISK_PROTECTION: (Knob.WRITE_BPS,),
    Feature.NETWORK_PROTECTION: ("tc", "nftables"),
}
_INJECTED = {
    Feature.GPU: DeviceType.GPU,
    Feature.GPU_ISOLATION: DeviceType.GPU,
    Feature.RDMA: DeviceType.RDMA,
}
_ONLY_FOR_PODS = {
    *_INJECTED,
    Feature.BATCH_RESOURCE,
    Feature.MID_RESOURCE,
    Feature.NUMA_MEMORY,
    Feature.BURST,
    Feature.NORMALIZATION,
    Feature.TERWAY,
}
_NOT_FOR_PODS = Feature.BE_IDLE, Feature.SYSTEM, Feature.APPLICATIONS
_GET_RESCTRL = "use a CPU with Intel RDT, AMD PQoS or Arm MPAM"
_REMEDIES = {
    Feature.CORE_SCHED: "boot Linux 5.14 or later built with CONFIG_SCHED_CORE, with SMT on",
    Feature.MEMORY: "use cgroup v2",
    Feature.COLD_RECLAIM: "use cgroup v2 and Linux 5.19 or later",
    Feature.CLASS_CACHE: _GET_RESCTRL,
    Feature.OWN_CACHE: _GET_RESCTRL,
}
_START_RUNTIME = "start the runtime with NRI on"


def _any_class(asks: Callable[[ClassQos], object]) -> Callable[[NodeState], object]:
    return lambda node: any(map(asks, node.policy.slo.resource_qos_strategy.classes))


def _in_policy(asks: Callable[[NodeSlo], object]) -> Callable[[NodeState], object]:
    return lambda node: asks(node.policy.slo)


def _is_by(feature: Feature, node: NodeState) -> bool:
    return network.feature_on(node) is feature


_has_cpu_qos = _any_class(lambda one: one.cpu_qos.enable)
# How a policy asks for each.
_ASKED: Mapping[Feature, Callable[[NodeState], object]] = {
    Feature.SUPPRESSION: _in_policy(lambda slo: slo.thresholds.enable),
    Feature.BURST: _in_policy(lambda slo: slo.cpu_burst_strategy.policy is not BurstPolicy.NONE),
    Feature.NORMALIZATION: lambda node: quota.ratio_on(node) != 1,
    Feature.GROUP_IDENTITY: lambda node: identity.is_policy(node) and _has_cpu_qos(node),
    Feature.CORE_SCHED: lambda node: core_sched.is_policy(node) and _has_cpu_qos(node),
    Feature.MEMORY: _any_class(lambda one: one.memory_qos.enable),
    Feature.COLD_RECLAIM: _in_policy(lambda slo: slo.reclaims_cold_memory),
    Feature.CLASS_CACHE: _any_class(lambda one: one.resctrl_qos.enable),
    Feature.BLOCK_IO: _any_class(lambda one: one.blkio_qos.enable),
    Feature.SYSTEM: lambda node: any(system.strategy_settings(node)),
    Feature.NETWORK: lambda node: network.has_classes(node) and _is_by(Feature.NETWORK, node),
    Feature.TERWAY: lambda node: _is_by(Feature.TERWAY, node),
}
# These two give their own warnings where they cannot be had.
_ALSO_ASKED: Mapping[Feature, Callable[[NodeState], object]] = {
    Feature.BE_IDLE: _any_class(lambda one: one.cpu_qos.enable and one.cpu_qos.sched_idle),
    Feature.APPLICATIONS: _in_policy(lambda slo: slo.host_applications),
}


def statuses(
    node: NodeState,
    runtime_problem: str,
    faults: Mapping[Feature, str] | None = None,
    actions: Mapping[str, str] | None = None,
) -> list[FeatureStatus]:
    """`faults` show only when a feature is tried. `actions` are what each is doing now."""
    faults = faults or {}
    actions = actions or {}
    found = []
    for feature in Feature:
        mechanism = _mechanism(feature, node)
        fault = faults.get(feature)
        needs_runtime = feature in _ONLY_FOR_PODS or not node.policy.slo.host_applications
        lack = _unavailable(feature, node) or ((fault, "") if fault else None)
        if not lack and runtime_problem and needs_runtime and feature not in _NOT_FOR_PODS:
            lack = runtime_problem, _START_RUNTIME
        if lack:
            found.append(FeatureStatus(feature, mechanism, *_switched_off(feature, node) or lack))
        elif off := _why_off(feature, node, is_acting=feature in actions):
            found.append(FeatureStatus.off(feature, mechanism, *off))
        else:
            found.append(FeatureStatus(feature, mechanism))
    found += (_eviction(gate, node, runtime_problem) for gate in eviction.GATES)
    found.append(_local_allocation(node, runtime_problem))
    return [replace(one, action=actions.get(one.feature, "")) for one in found]


def _why_off(feature: Feature, node: NodeState, *, is_acting: bool) -> tuple[str, str] | None:
    if off := _switched_off(feature, node):
        return off
    if node.is_passive:
        return _why_passive(node)
    if feature in scope.FEATURES:
        if reason := scope.why_off(feature, node):
            return reason, "--protection=on" * (node.options.protection is Protection.OFF)
        return (scope.OBSERVING, "--protection=on") if scope.is_observing(node) else None
    # A pod may have asked for what the policy does not.
    is_asked_for = _ASKED.get(feature) or _ALSO_ASKED.get(feature)
    if is_asked_for and not (is_asked_for(node) or is_acting):
        return "no policy asks for it", ""
    return None


def has_only_applications(node: NodeState) -> bool:
    """Then no runtime is expected, though one is served if it comes."""
    return bool(node.policy.slo.host_applications) and node.host.kubepods is None


def unmet_requests(node: NodeState) -> Iterator[str]:
    """What the policy asks for and will not get."""
    for feature, is_asked_for in _ASKED.items():
        if is_asked_for(node) and (
            lack := _switched_off(feature, node) or _unavailable(feature, node)
        ):
            yield f"{feature} is not enforced: {lack[0]}"
    strategy = node.policy.slo.resource_qos_strategy
    if network.asks_for_terway(node) and not node.host.has_terway:
        yield "netQOSPolicy is terway-qos, but Terway is not here, so koordlet shapes the traffic"
    others = (one.cpu_qos for one in strategy.classes if one is not strategy.be_class)
    if any(one.enable and one.sched_idle for one in others):
        yield "schedIdle is ignored outside beClass: the kubelet must be able to set those weights"
    if strategy.system_class.resctrl_qos.enable:
        yield "systemClass.resctrlQOS is ignored: SYSTEM work stays in the host's default group"


def _fields(feature: Feature, node: NodeState) -> tuple[str, ...]:
    slo = node.policy.slo
    if feature is Feature.GROUP_IDENTITY:
        if not identity.has_stand_in(node):
            return (Knob.CPU_IDENTITY,)
        return (Knob.CPU_SHARES if best_effort.idle_obstacle(node.host) else Knob.CPU_IDLE,)
    if feature is Feature.SUPPRESSION:
        by_quota = slo.thresholds.cpu_suppress_policy is SuppressPolicy.CFS_QUOTA
        return (Knob.CPU_QUOTA if by_quota else Knob.CPUSET_CPUS,)
    if feature is Feature.BURST:
        if slo.cpu_burst_strategy.policy is BurstPolicy.CPU_BURST_ONLY:
            return (Knob.CPU_BURST,)
        return (*[Knob.CPU_BURST] * (Knob.CPU_BURST not in node.host.missing), Knob.CPU_QUOTA)
    if feature is Feature.CPU_PROTECTION:
        return Knob.CPU_SHARES, Knob.CPUSET_CPUS, *[Knob.CORE_GROUP] * uses_cookies(node)
    if feature is Feature.MEMORY_PROTECTION:
        return *[Knob.MEMORY_LOW] * (Knob.MEMORY_LOW not in node.host.missing), limit_knob(node)
    return _FIELDS[feature]


def _mechanism(feature: Feature, node: NodeState) -> str:
    dialect = Dialect(node.host.cgroup_version)
    ours = [field for field in _fields(feature, node) if field not in node.options.ceded]
    names = [dialect.file(field) if isinstance(field, Knob) else field for field in ours]
    return "+".join(names + ["cdi"] * (feature is Feature.GPU and _uses_cdi(node)))


def _switched_off(feature: Feature, node: NodeState) -> tuple[str, str] | None:
    """Which of the operator's flags has a feature off, and what would help."""
    options = node.options
    fields = _fields(feature, node)
    if gate := options.gates.obstacle(*feature.gates):
        return f"the {gate} gate is off", f"--feature-gates={gate}=true"
    if options.ceded.issuperset(fields):
        return "ceded to another plugin", f"take {', '.join(fields)} out of --cede"
    if feature is Feature.NUMA_MEMORY and options.bind_memory is Mode.OFF:
        return "--bind-memory is off", "--bind-memory=auto"
    if feature is Feature.SUPPRESSION and options.gates.ask_for("BECPUManager"):
        return "the BECPUManager gate is on", "--feature-gates=BECPUManager=false"
    return None


def _unavailable(feature: Feature, node: NodeState) -> tuple[str, str] | None:
    """Why the node cannot have a feature, and what would help."""
    host = node.host
    ours = [field for field in _fields(feature, node) if field not in node.options.ceded]
    if lacking := next((host.missing[field] for field in ours if field in host.missing), ""):
        usual = "boot a kernel that has it, with the controller enabled"
        stand_in = "--feature-gates=BECPUWeight=true" * (feature is Feature.GROUP_IDENTITY)
        return lacking, stand_in or _REMEDIES.get(feature, usual)
    if feature is Feature.TERWAY and not host.has_terway:
        return "Terway's directory is not on this host", "install Terway QoS, or set --terway-dir"
    if feature is Feature.BE_IDLE and (obstacle := best_effort.idle_obstacle(host)):
        return obstacle, "use cgroup v2, the systemd driver and systemd 252 or later"
    return _device_lack(feature, node) if feature in _INJECTED else None


def _eviction(gate: str, node: NodeState, runtime_problem: str) -> FeatureStatus:
    status = partial(FeatureStatus, gate, node.options.evicts_by)
    off = partial(FeatureStatus.off, gate, node.options.evicts_by)
    if not node.options.gates.ask_for(gate):
        return off("eviction is off until its gate is on", f"--feature-gates={gate}=true")
    if "Allocatable" in gate and not node.listing.allocatable:
        return status("there is no Node to say what is allocatable", "run it in a cluster")
    if node.is_passive:
        return off(*_why_passive(node))
    if gate not in eviction.gates_on(node):
        return off("no policy asks for it", "set resourceUsedThresholdWithBE.enable")
    return status(runtime_problem, _START_RUNTIME) if runtime_problem else status()


def _why_passive(node: NodeState) -> tuple[str, str]:
    return (node.rival, "stop it") if node.rival else ("this is a dry run", "run without --dry-run")


def _uses_cdi(node: NodeState) -> bool:
    return any(cdi.delivery_of(card, node) for card in node.inventory.by_type[DeviceType.GPU])


def _device_lack(feature: Feature, node: NodeState) -> tuple[str, str] | None:
    """Why no container can get such a device, and what would help."""
    kind = _INJECTED[feature]
    if not (devices := node.inventory.by_type[kind]):
        hint = "; if its library is elsewhere, set --nvidia-driver-root" * (kind is DeviceType.GPU)
        return f"no {kind.upper()} device was found", f"load its driver{hint}"
    if all(device.obstacle for device in devices):
        return f"{devices[0]} {devices[0].obstacle}", "see `koordlet topology`"
    if feature is Feature.GPU_ISOLATION and (problem := node.inventory.isolation.problem):
        return problem, "install HAMi-core there, or set --hami-library"
    return None


def _local_allocation(node: NodeState, runtime_problem: str) -> FeatureStatus:
    status = partial(FeatureStatus, "LocalAllocation", "ledger")
    off = partial(FeatureStatus.off, "LocalAllocation", "ledger")
    if not node.options.local_allocation:
        return off("only schedulers' annotations are applied", "--local-allocation=on")
    if node.is_passive:
        return off(*_why_passive(node))
    return status(runtime_problem, _START_RUNTIME) if runtime_problem else status()
