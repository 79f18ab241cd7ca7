"""What `explain` and `doctor` print, as JSON values. The keys are public."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from koordlet.api.errors import RefusedError, suggest
from koordlet.engine import features, node_plans, planner
from koordlet.engine.engine import Engine
from koordlet.engine.link import Link
from koordlet.engine.network.shaper import Shaper
from koordlet.engine.reading import Reading
from koordlet.host.cgroups import Cgroups
from koordlet.manager.offer import Sum
from koordlet.model import layout
from koordlet.model.allocation import results_json
from koordlet.model.applications import PREFIX, Application, applications_on, governed_applications
from koordlet.model.feature import Feature, FeatureStatus
from koordlet.model.knob import ON_NETWORK, UNSET
from koordlet.model.node import NodeState
from koordlet.model.plan import (
    ABOVE_PODS,
    BATCH_PARENTS,
    CACHES,
    NODE,
    PROTECTION,
    SUPPRESSION,
    Group,
    Plan,
    Setting,
    injection_json,
)
from koordlet.model.pod import Pod
from koordlet.qos import cdi, eviction

Json = dict[str, Any]
HOST_TITLE = "host"  # `explain host` is about what is set outside all pods


async def explain(engine: Engine, shaper: Shaper, title: str) -> Json:
    """A name alone is a pod's in the default namespace, or else a host application's."""
    node = engine.node
    in_full = title if "/" in title else f"default/{title}"
    applications = {one.title: one for one in applications_on(node)}
    if pods := [pod for pod in engine.pods if pod.title == in_full]:
        return await _explain_pod(engine, shaper, sorted(pods, key=lambda pod: pod.running)[-1])
    if application := applications.get(title) or applications.get(PREFIX + title):
        return await _explain_application(engine, shaper, application)
    if title == HOST_TITLE:
        plans = [node_plans.plan_for(owner, node, engine.running_pods()) for owner in ABOVE_PODS]
        plans = [plan for plan in plans if plan.owner != CACHES]
        return {
            "kind": "Host",
            "name": title,
            **await _outcome(engine, shaper, plans, node_warnings(node)),
        }
    if engine.link.problem and not engine.is_without_runtime:
        raise RefusedError(f"no pod {in_full} is known: {engine.link.problem}")
    hint = suggest(in_full, [*(pod.title for pod in engine.pods), *applications])
    raise RefusedError(f"no pod {in_full} on this node{hint}")


async def _explain_pod(engine: Engine, shaper: Shaper, pod: Pod) -> Json:
    node = engine.node
    plan = engine.plan(pod)
    warnings = [*plan.warnings, *features.unmet_requests(node)]
    allocation = node.ledger.get(pod.uid)
    if not (is_ours := planner.is_ours(pod.parent, node)):
        warnings.append(
            f"left alone: it is outside --kubelet-cgroup-root {node.options.cgroup_root}"
        )
    if engine.link.problem:
        warnings.append(f"this may be out of date: {engine.link.problem}")
    plans = [*_above(pod.parent, engine), plan] if is_ours and pod.parent else [plan]
    return {
        "kind": "Pod",
        "namespace": pod.namespace,
        "name": pod.name,
        "uid": pod.uid,
        "running": pod.running,
        "qosClass": pod.qos,
        "qosClassLabelled": pod.qos_label is not None,
        "kubeQosClass": pod.kube_qos,
        "priorityClass": pod.priority,
        "admitted": not (plan.refusal or pod.uid in engine.placement.refusals),
        "evictableBy": eviction.gates_for(pod, node),
        "allocatedBy": allocation and ("node" if allocation.local else "scheduler"),
        **results_json(allocation),
        "injections": [
            {
                "name": pod.containers[container_id].name,
                **injection_json(injection),
                "reason": injection.reason,
                "missed": plan.missed.get(container_id, []),
            }
            for container_id, injection in plan.injections.items()
        ],
        **await _outcome(engine, shaper, plans, warnings),
    }


async def _explain_application(engine: Engine, shaper: Shaper, one: Application) -> Json:
    plan = node_plans.plan_application(one, engine.node)
    warnings = [*plan.warnings, *features.unmet_requests(engine.node)]
    return {
        "kind": "HostApplication",
        "name": one.said.name,
        "cgroup": one.cgroup or None,
        "qosClass": one.qos,
        "priorityClass": one.said.priority,
        **await _outcome(engine, shaper, [*_above(one.cgroup, engine), plan], warnings),
    }


def _above(cgroup: str, engine: Engine) -> list[Plan]:
    """What is set on the cgroups that hold this one."""
    owners = (NODE, SUPPRESSION, PROTECTION, BATCH_PARENTS)
    node = engine.node
    plans = (node_plans.plan_for(owner, node, engine.running_pods()) for owner in owners)
    return [
        replace(plan, groups=tuple(g for g in plan.groups if layout.is_within(cgroup, g.cgroup)))
        for plan in plans
    ]


async def _outcome(engine: Engine, shaper: Shaper, plans: list[Plan], warnings: list[str]) -> Json:
    def read() -> list[Json]:
        return [_row(*found) for plan in plans for found in engine.writer.read_back(plan)]

    rival = engine.node.rival
    rows = await engine.reconciler.worker.run(read)
    for plan in plans:
        for group, setting in ((g, s) for g in plan.groups for s in g.settings):
            if setting.knob in ON_NETWORK:
                rows.append(_row(group, setting, await shaper.read_back(plan, setting)))
    return {
        "dryRun": engine.node.is_passive,
        "settings": rows,
        "warnings": warnings + [f"nothing is applied: {rival}"] * bool(rival),
    }


def _row(group: Group, setting: Setting, reading: Reading) -> Json:
    return {
        "level": group.level,
        "name": group.name,
        "cgroup": group.cgroup,
        "file": reading.file,
        "wanted": reading.wanted,
        "actual": reading.actual,
        "enforced": reading.in_step and not setting.withheld,
        "feature": setting.feature,
        "reason": setting.reason,
        "problem": setting.withheld or reading.problem,
    }


def node_warnings(node: NodeState) -> list[str]:
    plans = (node_plans.plan_for(owner, node) for owner in node_plans.owners(node))
    named = (
        f"{plan.title}: {text}" if plan.owner.startswith(PREFIX) else text
        for plan in plans
        for text in plan.warnings
    )
    return list(dict.fromkeys(named))


def missing_cgroups(node: NodeState, cgroups: Cgroups) -> list[str]:
    """Blocks. A wrong path in the policy would otherwise govern nothing, and say nothing."""
    return [
        f"{one.title}: nothing is set: its cgroup {one.cgroup} does not exist"
        for one in governed_applications(node)
        if not any(cgroups.exists(one.cgroup, knob) for knob in UNSET)
    ]


def diagnose(
    node: NodeState,
    link: Link,
    others: Iterable[FeatureStatus],
    faults: Mapping[Feature, str] | None = None,
    actions: Mapping[str, str] | None = None,
) -> Json:
    host = node.host
    kubepods = node.host.kubepods
    return {
        "runtime": {
            "name": link.runtime.strip(),
            "channel": link.channel,
            "problem": link.problem,
            "isNeeded": not features.has_only_applications(node),
        },
        "cgroups": {
            "version": host.cgroup_version,
            "kubepods": kubepods and kubepods.path,
            "driver": kubepods and ("systemd" if kubepods.systemd else "cgroupfs"),
            "origin": host.kubepods_origin,
            "systemdVersion": host.systemd_version,
        },
        "cpus": {
            "all": str(host.cpus),
            "shared": str(node.pools.shared),
            "bestEffort": str(node.pools.best_effort),
        },
        "features": [
            status_json(status)
            for status in (*features.statuses(node, link.problem, faults, actions), *others)
        ],
        "warnings": [*node_warnings(node), *cdi.library_warnings(node)],
    }


def status_json(status: FeatureStatus) -> Json:
    return {
        "feature": status.feature,
        "available": status.available,
        "enforced": status.enforced,
        "acting": status.acting,
        "action": status.action,
        "mechanism": status.mechanism,
        "reason": status.reason,
        "remedy": status.remedy,
    }


def sum_json(offer: Sum) -> Json:
    return {
        "resource": offer.resource,
        "capacity": offer.capacity,
        "thresholdPercent": offer.threshold_percent,
        "system": offer.system,
        "prodAndMidPods": offer.pods,
        "thirdParties": offer.third_parties,
        "offered": offer.offered,
        "batchIsStarved": offer.is_starved,
    }
