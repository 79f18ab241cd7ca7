"""The plans for all that is not a pod: the host, the QoS-class cgroups, host applications. Pure."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace

from koordlet.api.classes import KubeQos
from koordlet.model import applications as hosted
from koordlet.model import controls, layout
from koordlet.model.applications import Application
from koordlet.model.node import NodeState
from koordlet.model.plan import (
    ABOVE_PODS,
    BATCH_PARENTS,
    CACHES,
    HOST,
    NODE,
    PROTECTION,
    SUPPRESSION,
    CgroupPlan,
    Level,
    Plan,
    Setting,
)
from koordlet.model.pod import Pod
from koordlet.node.plan import feature_statuses
from koordlet.node.plan.planner import compose, is_ours
from koordlet.qos import applications, block_io, caches, system
from koordlet.qos.cpu import core_sched, cpusets, pools, suppression
from koordlet.qos.memory import memory_qos
from koordlet.qos.protection import cpu as cpu_protection
from koordlet.qos.protection import memory as memory_protection
from koordlet.qos.registry import FEATURES


def owners(node: NodeState) -> list[str]:
    """Return the owners that are not pods, in the order in which they are applied."""
    return [*ABOVE_PODS, *(application.title for application in hosted.applications_on(node))]


def is_owner(owner: str) -> bool:
    return owner in ABOVE_PODS or owner.startswith(hosted.PREFIX)


def plan_for(owner: str, node: NodeState, pods: Iterable[Pod] = ()) -> Plan:
    if owner == PROTECTION:
        return _protection(node, pods)
    planners = {
        HOST: _host,
        NODE: plan_node,
        SUPPRESSION: _suppression,
        CACHES: _caches,
        BATCH_PARENTS: _batch_parents,
    }
    if owner in planners:
        return planners[owner](node)
    found = (
        application for application in hosted.applications_on(node) if application.title == owner
    )
    return next((plan_application(application, node) for application in found), Plan(owner, owner))


def plan_node(node: NodeState) -> Plan:
    """Plan the kubelet's QoS-class cgroups. This plan also carries the node's own warnings."""
    warnings = [*node.policy.warnings, *pools.node_warnings(node), *node.inventory.warnings]
    warnings += (f"{d} is unhealthy: {d.fault}" for d in node.inventory.devices if d.fault)
    warnings += feature_statuses.unmet_requests(node)
    policies = [feature.for_qos_cgroup for feature in FEATURES.values() if feature.for_qos_cgroup]
    groups = [
        _qos_cgroup(qos, [setting for policy in policies for setting in policy(qos, node)], node)
        for qos in (KubeQos.BEST_EFFORT, KubeQos.BURSTABLE)
    ]
    return _plan(NODE, [group for group in groups if group], warnings)


def plan_application(application: Application, node: NodeState) -> Plan:
    if application.problem:
        return Plan(
            application.title,
            application.title,
            warnings=(f"nothing is set: {application.problem}",),
        )
    settings = compose(_application_settings(application, node), node)
    if not applications.FEATURE.is_allowed(node):  # then only what Koordinator gives them
        off = f"the {applications.FEATURE.name} gate is off"
        settings = tuple(
            s if _is_koordinators(s, application) else replace(s, withheld=off) for s in settings
        )
    group = CgroupPlan(Level.APPLICATION, application.spec.name, application.cgroup, settings)
    return Plan(
        application.title,
        application.title,
        (group,),
        tuple(filter(None, [core_sched.unmet(application, node)])),
    )


def _application_settings(application: Application, node: NodeState) -> list[Setting]:
    settings: list[Setting] = []
    for feature in FEATURES.values():
        if feature.for_application:
            settings += feature.for_application(application, node)
    for feature in FEATURES.values():
        if feature.refine_application:
            settings += feature.refine_application(application, node, settings)
    return settings


def _is_koordinators(setting: Setting, application: Application) -> bool:
    is_pool = setting.feature == cpusets.FEATURE.name and application.spec.qos == "LS"
    return is_pool or setting.control is controls.CPU_IDENTITY


def _host(node: NodeState) -> Plan:
    groups = [
        CgroupPlan(Level.HOST, "", "", compose(system.decide_host(node), node)),
        CgroupPlan(Level.HOST, "root", "/", compose(block_io.decide_root(node), node)),
    ]
    return _plan(HOST, groups)


def _suppression(node: NodeState) -> Plan:
    group = _qos_cgroup(KubeQos.BEST_EFFORT, suppression.for_besteffort_cgroup(node), node)
    return _plan(SUPPRESSION, [group] if group else [])


def _batch_parents(node: NodeState) -> Plan:
    groups = [
        CgroupPlan(Level.QOS_CLASS, posixpath.basename(cgroup), cgroup, compose([setting], node))
        for cgroup, setting in cpu_protection.decide_parents(node)
    ]
    return _plan(BATCH_PARENTS, groups)


def _caches(node: NodeState) -> Plan:
    def group(setting: Setting) -> CgroupPlan:
        return CgroupPlan(Level.HOST, "", "", compose([setting], node))

    reason = "its class has resctrlQOS"
    shares = caches.class_shares(node)
    settings = (
        Setting(controls.CACHE_SHARE, cache_share, caches.BY_CLASS.name, reason)
        for cache_share in shares
    )
    return Plan(CACHES, "node", tuple(map(group, settings)))


def _protection(node: NodeState, pods: Iterable[Pod]) -> Plan:
    pod_plans = {
        pod.cgroup: held
        for pod in pods
        if (held := memory_qos.protection_of(pod, node) or memory_protection.low_of_pod(pod, node))
        and pod.cgroup
    }
    of_pods = {above for cgroup in pod_plans for above in layout.ancestors(cgroup)}
    for application in hosted.managed_applications(node):
        held = [
            s
            for s in memory_qos.for_application(application, node)
            if s.control in memory_qos.GUARANTEES
        ]
        held = held or memory_protection.low_of_application(application, node)
        if held and applications.FEATURE.is_allowed(node):
            pod_plans[application.cgroup] = held
    outermost = [(cgroup, pod_plans[cgroup]) for cgroup in layout.outermost(pod_plans)]
    groups = [
        CgroupPlan(Level.QOS_CLASS, posixpath.basename(cgroup), cgroup, compose(settings, node))
        for cgroup, settings in memory_qos.passed_down(outermost).items()
        if cgroup not in of_pods or is_ours(cgroup, node)
    ]
    return Plan(PROTECTION, "node", tuple(groups))


def _qos_cgroup(qos: KubeQos, settings: Iterable[Setting], node: NodeState) -> CgroupPlan | None:
    if not (kubepods := node.host.kubepods):
        return None
    return CgroupPlan(
        Level.QOS_CLASS, qos.lower(), kubepods.qos_cgroup(qos), compose(settings, node)
    )


def _plan(owner: str, groups: Sequence[CgroupPlan], warnings: Sequence[str] = ()) -> Plan:
    withheld = (s for group in groups for s in group.settings if s.withheld)
    warnings = [*warnings, *(f"{s.feature} is not enforced: {s.withheld}" for s in withheld)]
    return Plan(owner, "node", tuple(groups), tuple(dict.fromkeys(warnings)))
