"""What `koordlet doctor` prints, as JSON values. The keys are public."""

from collections.abc import Iterable

from koordlet.host.cgroups import Cgroups
from koordlet.model.applications import PREFIX, managed_applications
from koordlet.model.controls import UNSET
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.manifests.objects import Json
from koordlet.model.node import NodeState
from koordlet.node.plan import feature_statuses, node_plans
from koordlet.node.state.runtime import RuntimeConnection
from koordlet.qos.devices import cdi


def missing_cgroups(node: NodeState, cgroups: Cgroups) -> list[str]:
    """Warn of each host application whose cgroup does not exist. It blocks."""
    return [
        f"{application.title}: nothing is set: its cgroup {application.cgroup} does not exist"
        for application in managed_applications(node)
        if not any(cgroups.exists(application.cgroup, control) for control in UNSET)
    ]


def diagnose(
    node: NodeState,
    runtime: RuntimeConnection,
    statuses: Iterable[FeatureStatus],
) -> Json:
    host = node.host
    kubepods = node.host.kubepods
    return {
        "runtime": {
            "name": runtime.runtime.strip(),
            "channel": runtime.channel,
            "problem": runtime.problem,
            "isNeeded": not feature_statuses.has_only_applications(node),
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
        "features": list(map(status_json, statuses)),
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


def node_warnings(node: NodeState) -> list[str]:
    plans = (node_plans.plan_for(owner, node) for owner in node_plans.owners(node))
    named = (
        f"{plan.title}: {text}" if plan.owner.startswith(PREFIX) else text
        for plan in plans
        for text in plan.warnings
    )
    return list(dict.fromkeys(named))
