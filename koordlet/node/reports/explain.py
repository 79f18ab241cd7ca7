"""What `koordlet explain` prints of plans, as JSON values. The keys are public."""

from collections.abc import Iterable
from dataclasses import replace

from koordlet.api.errors import RefusedError, suggest
from koordlet.model import layout
from koordlet.model.allocation import results_json
from koordlet.model.applications import PREFIX, Application, applications_on
from koordlet.model.controls import ControlScope
from koordlet.model.dra import holdings
from koordlet.model.manifests.objects import Json
from koordlet.model.plan import (
    ABOVE_PODS,
    BATCH_PARENTS,
    CACHES,
    NODE,
    PROTECTION,
    SUPPRESSION,
    CgroupPlan,
    Plan,
    Setting,
    injection_json,
)
from koordlet.model.pod import Pod
from koordlet.node.apply.applier import Applier
from koordlet.node.apply.network.applier import NetworkApplier
from koordlet.node.apply.read_back import ReadBack
from koordlet.node.plan import feature_statuses, node_plans, planner
from koordlet.node.reports.doctor import node_warnings
from koordlet.node.state.store import NodeStore
from koordlet.overcommit.offer import BatchBreakdown
from koordlet.qos import eviction

HOST_TITLE = "host"  # `explain host` is about what is set outside all pods


class Explainer:
    def __init__(self, store: NodeStore, applier: Applier, network: NetworkApplier) -> None:
        self._store = store
        self._applier = applier
        self._network = network

    async def explain(self, title: str) -> Json:
        """Explain a pod, a host application or the host. Raises RefusedError.

        A name alone is a pod's in the default namespace, or else a host application's.
        """
        store = self._store
        in_full = title if "/" in title else f"default/{title}"
        applications = {
            application.title: application for application in applications_on(store.node)
        }
        if pods := [pod for pod in store.pods if pod.title == in_full]:
            return await self._pod(sorted(pods, key=lambda pod: pod.running)[-1])
        if application := applications.get(title) or applications.get(PREFIX + title):
            return await self._application(application)
        if title == HOST_TITLE:
            plans = self._node_plans(owner for owner in ABOVE_PODS if owner != CACHES)
            outcome = await self._outcome(plans, node_warnings(store.node))
            return {"kind": "Host", "name": title, **outcome}
        if store.runtime.problem and not store.is_without_runtime:
            raise RefusedError(f"no pod {in_full} is known: {store.runtime.problem}")
        hint = suggest(in_full, [*(pod.title for pod in store.pods), *applications])
        raise RefusedError(f"no pod {in_full} on this node{hint}")

    async def _pod(self, pod: Pod) -> Json:
        store = self._store
        node = store.node
        plan = store.plan_for(pod)
        plans = [plan]
        warnings = [*plan.warnings, *feature_statuses.unmet_requests(node)]
        if not planner.is_ours(pod.parent, node):
            root = node.options.cgroup_root
            warnings.append(f"left alone: it is outside --kubelet-cgroup-root {root}")
        elif pod.parent:
            plans = [*self._plans_above(pod.parent), plan]
        if store.runtime.problem:
            warnings.append(f"this may be out of date: {store.runtime.problem}")
        allocation = holdings.held_by(pod, node.ledger)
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
            "admitted": not (plan.refusal or pod.uid in store.allocations.refusals),
            "evictableBy": eviction.gates_for(pod, node),
            "allocatedBy": allocation and ("node" if allocation.local else "scheduler"),
            **results_json(allocation),
            "resourceClaims": holdings.claims_json(pod, node.ledger),
            "injections": [
                {
                    "name": pod.containers[container_id].name,
                    **injection_json(injection),
                    "reason": injection.reason,
                    "missed": plan.missed.get(container_id, []),
                }
                for container_id, injection in plan.injections.items()
            ],
            **await self._outcome(plans, warnings),
        }

    async def _application(self, application: Application) -> Json:
        node = self._store.node
        plan = node_plans.plan_application(application, node)
        warnings = [*plan.warnings, *feature_statuses.unmet_requests(node)]
        return {
            "kind": "HostApplication",
            "name": application.spec.name,
            "cgroup": application.cgroup or None,
            "qosClass": application.qos,
            "priorityClass": application.spec.priority,
            **await self._outcome([*self._plans_above(application.cgroup), plan], warnings),
        }

    def _node_plans(self, owners: Iterable[str]) -> list[Plan]:
        store = self._store
        return [node_plans.plan_for(owner, store.node, store.running_pods()) for owner in owners]

    def _plans_above(self, cgroup: str) -> list[Plan]:
        """Return what is planned for the cgroups that hold this one."""
        plans = []
        for plan in self._node_plans((NODE, SUPPRESSION, PROTECTION, BATCH_PARENTS)):
            above = (group for group in plan.groups if layout.is_within(cgroup, group.cgroup))
            plans.append(replace(plan, groups=tuple(above)))
        return plans

    async def _outcome(self, plans: list[Plan], warnings: list[str]) -> Json:
        """Read each planned value back from the kernel."""

        def read_back() -> list[Json]:
            return [
                _row(*found) for plan in plans for found in self._applier.writer.read_back(plan)
            ]

        rows = await self._applier.worker.run(read_back)
        for plan in plans:
            for group in plan.groups:
                for setting in group.settings:
                    if setting.control.scope is ControlScope.NETWORK:
                        rows.append(
                            _row(group, setting, await self._network.read_back(plan, setting))
                        )
        node = self._store.node
        if node.go_koordlet:
            warnings = [*warnings, f"nothing is applied: {node.go_koordlet}"]
        return {"dryRun": node.is_passive, "settings": rows, "warnings": warnings}


def _row(group: CgroupPlan, setting: Setting, reading: ReadBack) -> Json:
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


def sum_json(offer: BatchBreakdown) -> Json:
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
