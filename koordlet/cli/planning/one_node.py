"""`koordlet plan`: what would happen to some pods, by the daemon's own allocator and planner."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from koordlet.api.errors import RefusedError
from koordlet.cli.output import phrases, printing
from koordlet.cli.planning import foreign_resources
from koordlet.cli.planning.claims import claims_json
from koordlet.cli.planning.inputs import PlanInputs
from koordlet.cli.planning.node_claims import NodeClaims
from koordlet.host.cgroup_encoding import CgroupEncoding
from koordlet.model.allocation import results_json
from koordlet.model.applications import managed_applications
from koordlet.model.controller_output import BatchLimits, ControllerOutput
from koordlet.model.dra import holdings
from koordlet.model.manifests.workloads import ManifestPod
from koordlet.model.node import NodeState
from koordlet.model.plan import CACHES, CgroupPlan, Injection, Level, injection_json
from koordlet.model.pod import Pod
from koordlet.node.plan import node_plans, planner
from koordlet.node.reports.doctor import node_warnings
from koordlet.node.state import derived
from koordlet.qos import eviction
from koordlet.qos.cpu import bursting, suppression
from koordlet.qos.protection import cpu as cpu_protection
from koordlet.qos.protection import scope
from koordlet.qos.registry import FEATURES
from koordlet.qos.tenant import Tenant
from koordlet.sched import allocator

Json = dict[str, Any]


def simulate(inputs: PlanInputs, node: NodeState, node_name: str = "node") -> Json:
    claims = NodeClaims(
        inputs, replace(node, options=replace(node.options, cgroup_root=None)), node_name
    )
    node = claims.node
    pods = [replace(described, pod=claims.named(described.pod)) for described in inputs.pods]
    allocatable = inputs.allocatable()
    refusals: dict[str, str] = {}
    notes: dict[str, list[str]] = {described.pod.uid: [] for described in pods}
    for described in sorted(pods, key=lambda described: not described.pod.placement.has_results):
        pod = described.pod
        if described.is_finished or pod.uid in node.ledger:
            continue
        try:
            node = _with_pod(described, node, claims, allocatable, notes[pod.uid])
        except RefusedError as error:
            refusals[pod.uid] = str(error)
    warnings = [*inputs.warnings, *node_warnings(node)]
    staying = [described.pod for described in pods if not described.is_finished]
    admitted = [pod for pod in staying if pod.uid not in refusals]
    node = _beside_batch(node, admitted)
    above = _above_pods(node, admitted)
    is_empty = not (inputs.pods or any(above.values()))
    return {
        "pods": [
            _report(described, node, refusals.get(described.pod.uid, ""), notes[described.pod.uid])
            | {"resourceClaims": claims_json(claims.allocated.get(described.pod.uid, ()))}
            for described in pods
        ],
        "sharedPool": str(node.pools.shared),
        **above,
        "warnings": warnings + (["the files have no pods"] if is_empty else []),
    }


def _with_pod(
    described: ManifestPod,
    node: NodeState,
    claims: NodeClaims,
    allocatable: Collection[str],
    notes: list[str],
) -> NodeState:
    """Return the node with all that a pod gets. Raises RefusedError, and the pod gets nothing."""
    pod = described.pod
    is_running = described.phase == "Running"
    if not is_running:
        notes += foreign_resources.check(pod, node, allocatable)
    node, allocated = claims.prepare(pod, node, notes)
    allocation = allocator.adopt(pod, node) if is_running else allocator.admit(pod, node)
    claims.commit(pod, allocated)
    if allocation and allocation.is_empty:
        notes += allocation.warnings
    return derived.with_allocation(node, pod.uid, allocation) if allocation else node


def _beside_batch(node: NodeState, pods: list[Pod]) -> NodeState:
    """Add the part of protection that needs no measurement."""
    tenants: list[Tenant] = [*pods, *managed_applications(node)]
    millis = cpu_protection.burstable_millis(pods, node)
    limits = BatchLimits(has_batch=any(map(scope.is_batch, tenants)), burstable_millis=millis)
    return replace(node, controller_output=ControllerOutput(batch=limits))


def _above_pods(node: NodeState, pods: list[Pod]) -> Json:
    encoding = CgroupEncoding(node.host.cgroup_version)
    applications = []
    cgroups = dict[str, Json]()
    for owner in node_plans.owners(node):
        for group in node_plans.plan_for(owner, node, pods).groups if owner != CACHES else ():
            if group.level is Level.APPLICATION:
                applications.append({"name": group.name, "cgroup": _files(group, encoding)})
            elif group.applied:
                cgroups.setdefault(group.cgroup or "host", {}).update(_files(group, encoding))
    return {"node": cgroups, "hostApplications": applications, "steered": [*_measured_rules(node)]}


def _measured_rules(node: NodeState) -> Iterator[str]:
    """Describe the settings that depend on measurements, and so have no value in a simulation."""
    slo = node.policy.slo
    if by := suppression.policy_on(node):
        aim = f"the node under {slo.thresholds.cpu_suppress_threshold_percent}% of its CPU"
        if wait := slo.thresholds.cpu_suppress_wait_percent:
            aim = f"services' wait for a CPU under {wait}%"
        yield f"BECPUSuppress: best-effort work is held by {by}, to keep {aim}"
    if slo.cpu_burst_strategy.policy in bursting.BY_QUOTA:
        most = slo.cpu_burst_strategy.cfs_quota_burst_percent
        yield f"CPUBurst: a throttled service's quota is raised, up to {most}% of its limit"
    if node.controller_output.batch.has_batch:
        for feature in FEATURES.values():
            if isinstance(feature, scope.ProtectionFeature) and scope.is_enforced(feature, node):
                yield f"{feature.name}: batch work is held to what services leave"
    if slo.reclaims_cold_memory:
        yield "ColdMemoryReclaim: cold memory is taken back where coldReclaimEnable is set"
    yield from (f"{gate}: it evicts pods when its rule is met" for gate in eviction.gates_on(node))


def _report(described: ManifestPod, node: NodeState, refusal: str, notes: list[str]) -> Json:
    pod = described.pod
    report: Json = {
        "namespace": pod.namespace,
        "name": pod.name,
        "admitted": not refusal,
        "reason": refusal,
        "warnings": list(pod.warnings),
        **results_json(None if refusal else holdings.held_by(pod, node.ledger)),
        "cgroup": {},
        "containers": [],
    }
    if described.is_finished:
        report["warnings"].append(f"it has finished ({described.phase}), and holds nothing")
    elif not refusal:
        plan = planner.plan_pod(pod, node)
        encoding = CgroupEncoding(node.host.cgroup_version)
        withheld = (
            setting for group in plan.groups for setting in group.settings if setting.withheld
        )
        lacks = dict.fromkeys(
            f"{setting.feature} is not applied: {setting.withheld}" for setting in withheld
        )
        report["warnings"] = [*notes, *plan.warnings, *lacks]
        report |= {"admitted": not plan.refusal, "reason": plan.refusal}
        report["evictableBy"] = eviction.gates_for(pod, node)
        report["cgroup"] = _files(plan.group(pod.cgroup), encoding)
        report["containers"] = [
            {
                "name": container.name,
                "cgroup": _files(plan.group(container.cgroup), encoding),
                **injection_json(plan.injections.get(container.id, Injection())),
            }
            for container in pod.containers.values()
        ]
    return report


def _files(group: CgroupPlan | None, encoding: CgroupEncoding) -> dict[str, str]:
    settings = group.applied if group else []
    return {encoding.label(s.control): encoding.encode(s.control, s.value)[0] for s in settings}


def show(report: Json) -> None:
    for pod in report["pods"]:
        title = f"{pod['namespace']}/{pod['name']}"
        if pod["admitted"]:
            printing.say(f"{title}: {phrases.results(pod) or 'admitted'}", "bold")
        else:
            printing.say(f"{title}: REFUSED: {pod['reason']}", "bold red")
        for claim in pod["resourceClaims"]:
            printing.say(f"  {phrases.claim(claim)}")
        parts = [("(pod)", phrases.pairs(pod["cgroup"]))]
        for entry in pod["containers"]:
            parts += [
                (entry["name"], phrases.pairs(entry["cgroup"])),
                (entry["name"], phrases.injection(entry)),
            ]
        for name, text in parts:
            if text:
                printing.say(f"  {name}: {text}")
        for warning in pod["warnings"]:
            printing.say(f"  warning: {warning}", "yellow")
    for entry in report["hostApplications"]:
        printing.say(f"host application {entry['name']}:", "bold")
        printing.say(f"  {phrases.pairs(entry['cgroup']) or 'nothing is set'}")
    for cgroup, files in report["node"].items():
        printing.say(f"{cgroup}: {phrases.pairs(files)}")
    for rule in report["steered"]:
        printing.say(rule)
    printing.say()
    printing.say(f"The shared pool is left with CPUs {report['sharedPool'] or 'none'}.")
    printing.warnings(report["warnings"])
