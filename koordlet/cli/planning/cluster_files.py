"""Build the cluster role's state from `plan`'s files, as its informers and its webhook would."""

import random
import time
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from koordlet.api import keys
from koordlet.api.duration import Delay
from koordlet.api.errors import InputError, RefusedError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import Manifest
from koordlet.api.quantity import format_amounts
from koordlet.cli import scheduling
from koordlet.cli.planning.cluster_claims import ClusterClaims
from koordlet.cli.planning.inputs import PlanInputs, within
from koordlet.cluster import config
from koordlet.cluster.cache import node_properties, reservations
from koordlet.cluster.cache.constraints import Constraints
from koordlet.cluster.cache.ignored import explanation, unknown_annotations
from koordlet.cluster.cache.node_metric import read_metric
from koordlet.cluster.cache.pod_records import read_record
from koordlet.cluster.gang.spec import read_pod_group
from koordlet.cluster.network import topology
from koordlet.cluster.quota.profiles import QuotaProfile, read_quota_profile, top_quota
from koordlet.cluster.quota.quota import read_quota
from koordlet.cluster.state import ClusterState
from koordlet.cluster.webhook import namespace_rules, profiles
from koordlet.cluster.webhook.mutation import PodMutator
from koordlet.model import capacity
from koordlet.model.manifests.objects import TOPOLOGY_KIND
from koordlet.model.manifests.workloads import USUAL_PRIORITIES, ManifestPod
from koordlet.overcommit.offer import device_totals
from koordlet.settings.settings import Settings

Json = dict[str, Any]
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


class _PriorityClass(Shape, frozen=True):
    value: int
    preemption_policy: str = "PreemptLowerPriority"


class _LimitRange(Shape, frozen=True):
    limits: tuple[dict[str, Any], ...] = ()


class _ScopeExpression(Shape, frozen=True):
    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class _ScopeSelector(Shape, frozen=True):
    match_expressions: tuple[_ScopeExpression, ...] = ()


class _ResourceQuota(Shape, frozen=True):
    hard: dict[str, Any] = msgspec.field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector | None = None


class _Named(Shape, frozen=True):
    name: str


class _Ports(Shape, frozen=True):
    ports: tuple[dict[str, Any], ...] = ()


class _PodSpec(Shape, frozen=True):
    """The API server checks these before the cluster role reads them. Here nothing else does."""

    containers: tuple[_Ports, ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()
    scheduling_gates: tuple[_Named, ...] = ()
    scheduler_name: str = ""


class _PodCondition(Shape, frozen=True):
    type: str = ""
    message: str = ""


class _PodStatus(Shape, frozen=True):
    conditions: tuple[_PodCondition, ...] = ()


class _Owner(Shape, frozen=True):
    uid: str = ""


@dataclass(slots=True)
class WaitingPod:
    uid: str
    warnings: list[str]
    refusal: str = ""  # why the webhook would not have it created


@dataclass(slots=True)
class _Admission:
    """The objects that the webhook looks at."""

    classes: dict[str, profiles.PriorityClass]
    colocation_profiles: list[profiles.ColocationProfile] = field(default_factory=list)
    quota_profiles: list[QuotaProfile] = field(default_factory=list)
    rules: list[namespace_rules.NamespaceRule] = field(default_factory=list)
    namespaces: dict[str, dict[str, str]] = field(default_factory=dict)  # their labels


class DescribedCluster:
    def __init__(self, inputs: PlanInputs, settings: Settings) -> None:
        self.claims = ClusterClaims(inputs, is_dra_on=settings.dra)
        self.state = _with_nodes(inputs, settings, self.claims)
        self.claims.fill(self.state)
        self.warnings: list[str] = []
        self.reservations: list[tuple[reservations.Reservation, Constraints]] = []  # pending ones
        self.pods: list[WaitingPod] = []
        classes = {name: profiles.PriorityClass(value) for name, value in USUAL_PRIORITIES.items()}
        self._admission = _Admission(classes)
        self._chance = random.Random(0)  # for a profile's probability, the same on every run
        # A profile's top quota takes the place of the one in a dump, which may have fewer nodes.
        for file, manifest in sorted(inputs.rules.values(), key=_is_quota_profile):
            with within(f"{file}: {manifest}"):
                self._add_rule(manifest)
        for number, (file, manifest) in enumerate(inputs.about_cluster):
            if manifest.kind == reservations.KIND:
                with within(f"{file}: {manifest}"):
                    self._add_reservation(
                        replace(manifest, name=manifest.name or f"reservation-{number}")
                    )
        for described in inputs.pods:
            if not described.is_finished:
                with within(f"pod {described.pod.title}"):
                    self._add_pod(described)

    def _add_rule(self, manifest: Manifest) -> None:
        state = self.state
        admission = self._admission
        namespace = manifest.namespace or "default"
        uid = f"{namespace}/{manifest.name}"
        obj = _as_object(replace(manifest, namespace=namespace), uid)
        warnings = list(map(explanation, unknown_annotations(obj)))
        match manifest.kind:
            case "ElasticQuota":
                state.quota_manager.set_quota(uid, quota := read_quota(obj))
                warnings += filter(None, [quota.problem])
            case "ElasticQuotaProfile":
                admission.quota_profiles.append(profile := read_quota_profile(obj))
                nodes = filter(None, map(state.cache.properties, state.cache.names()))
                top = top_quota(profile, nodes, state.quota_manager.claims)
                top["metadata"]["namespace"] = namespace
                state.quota_manager.set_quota(
                    f"{namespace}/{profile.spec.quota_name}", read_quota(top)
                )
            case "PodGroup":
                state.gang_cache.set_pod_group(uid, read_pod_group(obj))
            case "ClusterNetworkTopology" if manifest.name == topology.NAME:
                state.line.set_topology(topology.read_network_topology(obj))
                warnings += filter(None, [state.line.topology.problem])
            case "ClusterNetworkTopology":
                warnings.append(f"it is skipped: only the one named {topology.NAME} counts")
            case "ClusterColocationProfile":
                admission.colocation_profiles.append(profiles.read_profile(obj, warnings))
            case "PriorityClass":
                given = decode(manifest.body, _PriorityClass)
                admission.classes[manifest.name] = profiles.PriorityClass(
                    given.value, given.preemption_policy
                )
            case "Namespace":
                admission.namespaces[manifest.name] = dict(manifest.labels)
            case "LimitRange":
                obj["spec"] = msgspec.to_builtins(decode(obj["spec"], _LimitRange, path="spec"))
                admission.rules += filter(None, [namespace_rules.read_limit_range(obj)])
            case "ResourceQuota":
                obj["spec"] = msgspec.to_builtins(decode(obj["spec"], _ResourceQuota, path="spec"))
                admission.rules += filter(None, [namespace_rules.read_resource_quota(obj)])
        self.warnings += (f"{manifest}: {warning}" for warning in warnings)

    def _add_reservation(self, manifest: Manifest) -> None:
        reservation = reservations.read_reservation(_as_object(manifest, f"_{manifest.name}"))
        if reservation.problem:
            raise InputError(reservation.problem)
        self.state.cache.set_reservation(reservation.uid, reservation)
        if reservation.phase is reservations.ReservationPhase.PENDING:
            spec = reservation.obj["spec"]["template"]["spec"]
            constraints = decode(spec, Constraints, path="spec.template.spec")
            self.reservations.append((reservation, constraints))

    def _add_pod(self, described: ManifestPod) -> None:
        obj = _as_object(described.manifest, described.pod.uid)
        decode(obj["spec"], _PodSpec, path="spec")
        decode(obj["spec"], Constraints, path="spec")
        decode(obj["status"], _PodStatus, path="status")
        owners = list(obj["metadata"]["ownerReferences"])
        uids = decode(owners, tuple[_Owner, ...], path="metadata.ownerReferences")
        obj["metadata"]["ownerReferences"] = [
            owner | {"uid": parsed.uid} for owner, parsed in zip(owners, uids, strict=True)
        ]
        record = read_record(obj)
        if record.pod.node and (described.phase or record.pod.result_keys):
            self.state.set_pod(record.uid, record)
            return
        waiting = WaitingPod(record.uid, [])
        if not described.phase:  # a dump's pods have been through the webhook
            try:
                obj, waiting.warnings = self._admitted(obj, record.pod.namespace)
            except RefusedError as error:
                waiting.refusal = str(error)
        # `plan` places every pod, whatever scheduler it names. One that names its node has it as
        # a constraint.
        constraints = decode(obj["spec"], Constraints, path="spec")
        record = read_record(obj)
        try:
            record = self.claims.with_claims(record)
        except RefusedError as error:
            waiting.refusal = waiting.refusal or str(error)
        self.pods.append(waiting)
        self.state.set_pod(
            record.uid,
            replace(
                record,
                pod=replace(record.pod, node=""),
                scheduler=self.state.cache.config.scheduler_name,
                gates=(),
                refusal="",
                encoded_constraints=msgspec.json.encode(constraints),
            ),
        )

    def _admitted(self, pod: Json, namespace: str) -> tuple[Json, list[str]]:
        admission = self._admission
        spec = pod["spec"]
        if "priority" not in spec and (
            given := admission.classes.get(spec.get("priorityClassName"))
        ):
            pod = pod | {"spec": spec | {"priority": given.value}}
        if not (admission.colocation_profiles or admission.quota_profiles):
            return pod, []
        mutator = PodMutator(
            self.state.cache.config.scheduler_name,
            admission.colocation_profiles,
            admission.classes,
            admission.rules,
            self.state.quota_manager.directory,
            admission.quota_profiles,
            has_pod_groups=True,
            draw_percent=lambda: self._chance.randrange(100),
        )
        labels = admission.namespaces.get(namespace, {}) | {_NAMESPACE_NAME: namespace}
        return mutator.mutate(pod, namespace, labels)


def _is_quota_profile(rule: tuple[str, Manifest]) -> bool:
    return rule[1].kind == "ElasticQuotaProfile"


def _as_object(manifest: Manifest, uid: str) -> Json:
    """Return a manifest with the fields that the API server would have filled in."""
    given = manifest.body.get("metadata") or {}
    meta = {"labels": manifest.labels, "annotations": manifest.annotations, "name": manifest.name}
    meta |= {"namespace": manifest.namespace, "uid": str(given.get("uid") or uid)}
    owners = decode(given.get("ownerReferences") or [], tuple[dict[str, Any], ...], path="metadata")
    parts = {
        key: decode(manifest.body.get(key) or {}, dict[str, Any], path=key)
        for key in ("spec", "status")
    }
    return {**manifest.body, **parts, "metadata": {**given, **meta, "ownerReferences": owners}}


def _with_nodes(inputs: PlanInputs, settings: Settings, claims: ClusterClaims) -> ClusterState:
    policy = scheduling.read_config(settings)
    metrics = {}
    documents = [
        (file, document) for file, document in inputs.about_cluster if document.kind == config.KIND
    ]
    if documents:
        with within(", ".join(dict.fromkeys(file for file, _ in documents))):
            parsed = config.config_of(document for _, document in documents)
        policy = replace(
            parsed,
            min_shared_cpus=policy.min_shared_cpus,
            trusted_namespaces=policy.trusted_namespaces,
        )
    # Nothing ever leaves a plan, so room that is gathered would only be given up again.
    policy = replace(policy, gangs=msgspec.structs.replace(policy.gangs, gather_timeout=Delay(0)))
    objects: dict[str, dict[str, Json]] = {}
    for file, manifest in inputs.about_cluster:
        with within(f"{file}: {manifest}"):
            if manifest.kind == "NodeMetric":
                metrics[manifest.name] = read_metric(_as_object(manifest, ""))
            elif manifest.kind in ("Node", TOPOLOGY_KIND, "Device"):
                objects.setdefault(manifest.name, {})[manifest.kind] = node_properties.slim_object(
                    _as_object(manifest, "")
                )
    if not objects:
        raise InputError("to place pods, the files must have a Node or a NodeResourceTopology")
    # Saved reports are judged as of the latest of them, or all would be stale.
    state = ClusterState(
        policy, max((m.updated_s for m in metrics.values() if m), default=time.time())
    )
    for name, found in objects.items():
        complete = {**found, "Node": _node_among(found, policy)}
        for kind, slim in claims.convert(name, complete, policy.options).items():
            state.set_object(kind, name, slim)
        state.cache.set_metric(name, metrics.get(name))
    return state


def _node_among(found: dict[str, Json], policy: config.SchedulerConfig) -> Json:
    """Return the Node among a node's objects. One with no status offers all of its hardware."""
    node = found.get("Node") or node_properties.slim_object({"metadata": {}})
    if node["status"]:
        return node
    reports = found.get(TOPOLOGY_KIND), found.get("Device")
    state = node_properties.hardware_of(node["metadata"], *reports, policy.options).state
    amounts = {name: capacity.capacity(name, state) for name in (keys.CPU, keys.MEMORY)}
    for zone in state.host.topology.resources.values():
        for name in zone.keys() - {keys.MEMORY}:
            amounts[name] = amounts.get(name, 0) + zone[name]
    return node | {"status": {"allocatable": format_amounts(amounts | device_totals(state))}}
