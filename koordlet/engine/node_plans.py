"""The plans for all that is not a pod: the host, the kubelet's tiers, host applications. Pure."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace

from koordlet.api.classes import KubeQos
from koordlet.engine import features
from koordlet.engine.planner import compose, is_ours
from koordlet.model import applications as hosted
from koordlet.model import layout
from koordlet.model.applications import Application
from koordlet.model.feature import Feature
from koordlet.model.knob import Knob
from koordlet.model.node import NodeState
from koordlet.model.plan import (
    ABOVE_PODS,
    BATCH_PARENTS,
    CACHES,
    HOST,
    NODE,
    PROTECTION,
    SUPPRESSION,
    Group,
    Level,
    Plan,
    Setting,
)
from koordlet.model.pod import Pod
from koordlet.qos import (
    applications,
    best_effort,
    block_io,
    caches,
    core_sched,
    identity,
    memory,
    pools,
    suppression,
    system,
)
from koordlet.qos.protection import cpu as cpu_protection
from koordlet.qos.protection import memory as memory_protection


def owners(node: NodeState) -> list[str]:
    """In the order in which they are to be applied, and all before any pod."""
    return [*ABOVE_PODS, *(one.title for one in hosted.applications_on(node))]


def is_owner(owner: str) -> bool:
    return owner in ABOVE_PODS or owner.startswith(hosted.PREFIX)


def plan_for(owner: str, node: NodeState, pods: Iterable[Pod] = ()) -> Plan:
    if owner == PROTECTION:
        return _protection(node, pods)
    planners = {
        HOST: _host,
        NODE: plan_node,
        SUPPRESSION: _tier_share,
        CACHES: _caches,
        BATCH_PARENTS: _batch_parents,
    }
    if owner in planners:
        return planners[owner](node)
    found = (one for one in hosted.applications_on(node) if one.title == owner)
    return next((plan_application(one, node) for one in found), Plan(owner, owner))


def plan_node(node: NodeState) -> Plan:
    """The kubelet's tiers. It also carries the warnings that are about no one plan."""
    warnings = [*node.policy.warnings, *pools.node_warnings(node), *node.inventory.warnings]
    warnings += (f"{d} is unhealthy: {d.fault}" for d in node.inventory.devices if d.fault)
    warnings += features.unmet_requests(node)
    tiers = {
        KubeQos.BEST_EFFORT: [
            *best_effort.decide_tier(node),
            *block_io.decide_tier(node),
            *memory_protection.decide_tier(node),
        ],
        KubeQos.BURSTABLE: cpu_protection.decide_burstable(node),
    }
    groups = [
        _tier(qos, [*own, *identity.decide_tier(qos, node)], node) for qos, own in tiers.items()
    ]
    return _plan(NODE, [one for one in groups if one], warnings)


def plan_application(one: Application, node: NodeState) -> Plan:
    if one.problem:
        return Plan(one.title, one.title, warnings=(f"nothing is set: {one.problem}",))
    settings = compose(applications.decide(one, node), node)
    if not node.options.gates.allow(Feature.APPLICATIONS):  # then only what Koordinator gives them
        off = f"the {Feature.APPLICATIONS} gate is off"
        settings = tuple(
            s if _is_koordinators(s, one) else replace(s, withheld=off) for s in settings
        )
    group = Group(Level.APPLICATION, one.said.name, one.cgroup, settings)
    return Plan(one.title, one.title, (group,), tuple(filter(None, [core_sched.unmet(one, node)])))


def _is_koordinators(setting: Setting, one: Application) -> bool:
    is_pool = setting.feature is Feature.CPUSET and one.said.qos == "LS"
    return is_pool or setting.knob is Knob.CPU_IDENTITY


def _host(node: NodeState) -> Plan:
    groups = [
        Group(Level.HOST, "", "", compose(system.decide_host(node), node)),
        Group(Level.HOST, "root", "/", compose(block_io.decide_root(node), node)),
    ]
    return _plan(HOST, groups)


def _tier_share(node: NodeState) -> Plan:
    group = _tier(KubeQos.BEST_EFFORT, suppression.decide_tier(node), node)
    return _plan(SUPPRESSION, [group] if group else [])


def _batch_parents(node: NodeState) -> Plan:
    groups = [
        Group(Level.TIER, posixpath.basename(cgroup), cgroup, compose([setting], node))
        for cgroup, setting in cpu_protection.decide_parents(node)
    ]
    return _plan(BATCH_PARENTS, groups)


def _caches(node: NodeState) -> Plan:
    def group(setting: Setting) -> Group:
        return Group(Level.HOST, "", "", compose([setting], node))

    reason = "its class has resctrlQOS"
    shares = caches.class_shares(node)
    settings = (Setting(Knob.CACHE_SHARE, one, Feature.CLASS_CACHE, reason) for one in shares)
    return Plan(CACHES, "node", tuple(map(group, settings)))


def _protection(node: NodeState, pods: Iterable[Pod]) -> Plan:
    own = {
        pod.cgroup: held
        for pod in pods
        if (held := memory.protection_of(pod, node) or memory_protection.low_of_pod(pod, node))
        and pod.cgroup
    }
    of_pods = {above for cgroup in own for above in layout.ancestors(cgroup)}
    for one in hosted.governed_applications(node):
        held = [s for s in applications.memory_settings(one, node) if s.knob in memory.PROTECTIONS]
        held = held or memory_protection.low_of_application(one, node)
        if held and node.options.gates.allow(Feature.APPLICATIONS):
            own[one.cgroup] = held
    outermost = [(cgroup, own[cgroup]) for cgroup in layout.outermost(own)]
    groups = [
        Group(Level.TIER, posixpath.basename(cgroup), cgroup, compose(settings, node))
        for cgroup, settings in memory.passed_down(outermost).items()
        if cgroup not in of_pods or is_ours(cgroup, node)
    ]
    return Plan(PROTECTION, "node", tuple(groups))


def _tier(qos: KubeQos, settings: Iterable[Setting], node: NodeState) -> Group | None:
    if not (kubepods := node.host.kubepods):
        return None
    return Group(Level.TIER, qos.lower(), kubepods.tier(qos), compose(settings, node))


def _plan(owner: str, groups: Sequence[Group], warnings: Sequence[str] = ()) -> Plan:
    withheld = (s for group in groups for s in group.settings if s.withheld)
    warnings = [*warnings, *(f"{s.feature} is not enforced: {s.withheld}" for s in withheld)]
    return Plan(owner, "node", tuple(groups), tuple(dict.fromkeys(warnings)))
