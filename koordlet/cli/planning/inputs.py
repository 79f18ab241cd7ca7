"""The node and the pods that `plan` and `topology` are about: from files, or from this machine."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from koordlet.api.errors import InputError, RefusedError
from koordlet.api.parsing.decode import decode
from koordlet.api.parsing.limits import read_bounded
from koordlet.api.parsing.manifest import Manifest, check_spelling, parse_manifests
from koordlet.api.policy import POLICY_KINDS, Policy, policy_of
from koordlet.api.quantity import Amounts
from koordlet.host import sysfs
from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_input
from koordlet.host.kernel import Kernel
from koordlet.host.systemd import Systemd
from koordlet.model import layout
from koordlet.model.applications import named_units
from koordlet.model.controls import lacking_in_mainline
from koordlet.model.device import Inventory, Isolation
from koordlet.model.manifests import distributed, objects, replicas, workloads
from koordlet.model.manifests.workloads import ManifestPod
from koordlet.model.node import Host, NodeState
from koordlet.model.topology import Topology
from koordlet.node.daemon import control_socket
from koordlet.node.daemon.host import KubeletFiles, scanner_for
from koordlet.node.state import derived, ledger
from koordlet.settings.settings import Settings

_NODE_KINDS = (*POLICY_KINDS, objects.TOPOLOGY_KIND)
_PER_NODE = ("Node", objects.TOPOLOGY_KIND, "Device")
_CLUSTER_KINDS = ("NodeMetric", "Reservation", "KubeSchedulerConfiguration")
# These call for a plan of a cluster, if the files have a node.
_RULE_KINDS = (
    "ElasticQuota",
    "ElasticQuotaProfile",
    "PodGroup",
    "ClusterColocationProfile",
    "ClusterNetworkTopology",
)
_CONTEXT_KINDS = ("Namespace", "PriorityClass", "LimitRange", "ResourceQuota")
_DRA_KINDS = ("ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "ResourceSlice")
_RULE_GROUPS = ("scheduling.sigs.k8s.io/", "scheduling.k8s.io/")
_KINDS = (
    "Pod",
    *replicas.WORKLOADS,
    *_NODE_KINDS,
    *_CLUSTER_KINDS,
    *_RULE_KINDS,
    *_CONTEXT_KINDS,
    *_DRA_KINDS,
    *distributed.KINDS,
)
_CONFIG_MAP = "slo-controller-config"
_OTHER_MACHINE = {"sys-root-dir", "proc-root-dir", "dev-root-dir", "nvidia-driver-root"}


@dataclass(slots=True)
class PlanInputs:
    pods: list[ManifestPod] = field(default_factory=list)
    about_node: dict[str, tuple[str, Manifest]] = field(default_factory=dict)  # by kind; its file
    about_cluster: list[tuple[str, Manifest]] = field(default_factory=list)
    # Quotas, gangs, profiles and what those refer to, each with its file.
    rules: dict[replicas.Key, tuple[str, Manifest]] = field(default_factory=dict)
    about_dra: dict[replicas.Key, tuple[str, Manifest]] = field(default_factory=dict)
    # Pods and workloads, each with its place in the files. Those without a name go by a number.
    sources: dict[replicas.Key | int, tuple[str, list[replicas.PodSource]]] = field(
        default_factory=dict
    )
    files_by_object: dict[tuple[str, str], str] = field(default_factory=dict)  # by kind and name
    several: str = ""  # says so, if the files are about more than one node
    warnings: list[str] = field(default_factory=list)

    @property
    def is_for_a_cluster(self) -> bool:
        kinds = {manifest.kind for _, manifest in self.about_cluster}
        has_rules = kinds.intersection(_PER_NODE) and any(k.kind in _RULE_KINDS for k in self.rules)
        has_settings = kinds & {"Reservation", "KubeSchedulerConfiguration"}
        # A dump of a node that has DRA on has its devices only in its slices.
        has_slices = "Node" in kinds and any(k.kind == "ResourceSlice" for k in self.about_dra)
        return bool(self.several or has_settings or has_rules or has_slices)

    def allocatable(self) -> Amounts:
        """Return the Node object's allocatable resources. Empty if there is no Node."""
        if "Node" not in self.about_node:
            return Amounts()
        file, node = self.about_node["Node"]
        with within(f"{file}: {node}"):
            status = decode(node.body.get("status") or {}, dict[str, Any], path="status")
            return decode(status.get("allocatable") or {}, Amounts, path="status.allocatable")


@contextmanager
def within(place: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_files(names: Sequence[str]) -> PlanInputs:
    inputs = PlanInputs()
    for name, data in _contents(names):
        warnings: list[str] = []
        with within(name):
            for manifest in parse_manifests(data, _KINDS, warnings):
                with within(manifest):
                    _take(manifest, name, inputs)
        inputs.warnings += (f"{name}: {warning}" for warning in warnings)
    inputs.pods = list(_describe_pods(inputs))
    return inputs


def _contents(names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for name in names:
        try:
            if name == "-":
                with within("standard input"):
                    data = read_bounded(sys.stdin.buffer)
                yield "standard input", data
            elif Path(name).is_dir():  # as kubectl does
                files = (p for p in Path(name).iterdir() if p.suffix in (".yaml", ".yml", ".json"))
                yield from _contents(sorted(map(str, files)))
            else:
                with within(name):
                    data = read_input(Path(name))
                yield name, data
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from None


def _take(manifest: Manifest, file: str, inputs: PlanInputs) -> None:
    kind = manifest.kind
    if kind in _CLUSTER_KINDS and not manifest.is_foreign:
        _take_for_cluster(manifest, file, inputs)
    elif kind in (*_RULE_KINDS, *_CONTEXT_KINDS) and _is_of_our_group(manifest):
        _take_named(manifest, file, inputs.rules, inputs.warnings)
    elif kind in _DRA_KINDS and _is_of_our_group(manifest):
        _take_named(manifest, file, inputs.about_dra, inputs.warnings)
    elif replicas.has_pods(manifest):
        # Unknown kinds with a template count as workloads, and a misspelt Reservation has one too.
        check_spelling(manifest, ["Reservation"], cutoff=0.85)
        _take_source(manifest, file, inputs)
    elif kind == "ConfigMap" and manifest.name not in ("", _CONFIG_MAP):
        inputs.warnings.append(f"{file}: {manifest} is skipped: it is not {_CONFIG_MAP}")
    elif kind in _NODE_KINDS and not manifest.is_foreign:
        _take_for_node(manifest, file, inputs)
    else:
        if kind != "DeschedulerConfiguration":
            check_spelling(manifest, _KINDS)
        inputs.warnings.append(f"{file}: {manifest} is skipped: it has no pods")


def _is_of_our_group(manifest: Manifest) -> bool:
    """Volcano's PodGroup, for one, is not."""
    return not manifest.is_foreign or str(manifest.body["apiVersion"]).startswith(_RULE_GROUPS)


def _take_named(
    manifest: Manifest,
    file: str,
    taken: dict[replicas.Key, tuple[str, Manifest]],
    warnings: list[str],
) -> None:
    if not manifest.name:
        raise InputError("metadata.name: missing")
    key = replicas.Key(manifest.namespace or "default", manifest.kind, manifest.name)
    if key in taken:
        warnings.append(f"{file}: {manifest} is given twice; the last counts")
    taken[key] = file, manifest


def _take_source(manifest: Manifest, file: str, inputs: PlanInputs) -> None:
    """Add a pod or a workload. As with `kubectl apply`, a repeat replaces the earlier one."""
    key = replicas.Key(manifest.namespace or "default", manifest.kind, manifest.name)
    identity = key if manifest.name else len(inputs.sources)
    if identity in inputs.sources:
        inputs.warnings.append(f"{file}: {manifest} is given twice; the last counts")
    inputs.sources[identity] = f"{file}: {manifest}", replicas.read_sources(manifest)


def _describe_pods(inputs: PlanInputs) -> Iterator[ManifestPod]:
    placed = [(place, source) for place, sources in inputs.sources.values() for source in sources]
    pods_of_each = replicas.pods_of([source for _, source in placed])
    for (place, source), pods in zip(placed, pods_of_each, strict=True):
        with within(place):
            yield from (workloads.describe(pod, source.spec_path) for pod in pods)


def _take_for_cluster(manifest: Manifest, file: str, inputs: PlanInputs) -> None:
    identity = (manifest.kind, manifest.name)
    if manifest.name and identity in inputs.files_by_object:
        earlier = inputs.files_by_object[identity]
        raise InputError(f"expected one {manifest.kind}, and {earlier} has {manifest}")
    inputs.files_by_object[identity] = file
    inputs.about_cluster.append((file, manifest))


def _take_for_node(manifest: Manifest, file: str, inputs: PlanInputs) -> None:
    if manifest.kind in _PER_NODE:
        _take_for_cluster(manifest, file, inputs)
    if other := inputs.about_node.get(manifest.kind):
        excess = f"expected one {manifest.kind}, and {other[0]} has {other[1]}"
        if manifest.kind not in _PER_NODE or not manifest.name:
            raise InputError(excess)
        inputs.several = f"{file}: {manifest}: {excess}"
    if manifest.kind in POLICY_KINDS:
        policy_of([manifest])  # so that an error names this file
    inputs.about_node[manifest.kind] = file, manifest


def node_of(inputs: PlanInputs, settings: Settings, cgroup_version: int | None = None) -> NodeState:
    """Return the node that a NodeResourceTopology describes, or else this machine."""
    if inputs.several:
        raise InputError(inputs.several)
    inputs.warnings += (
        f"{file}: {manifest} is skipped: it counts only in a plan for a cluster"
        for file, manifest in inputs.rules.values()
    )
    by_kind = {kind: manifest for kind, (_, manifest) in inputs.about_node.items()}
    if settings.slo_file and objects.TOPOLOGY_KIND not in by_kind:
        with within(settings.slo_file):
            _, data = next(_contents([str(settings.slo_file)]))
            manifests = parse_manifests(data, _KINDS, inputs.warnings)
            theirs = {manifest.kind: manifest for manifest in manifests if not manifest.is_foreign}
        if "ConfigMap" in by_kind:
            theirs.pop("NodeSLO", None)  # it would win
        by_kind = theirs | by_kind
    policy = policy_of(manifest for kind, manifest in by_kind.items() if kind in POLICY_KINDS)

    if objects.TOPOLOGY_KIND not in by_kind:
        node = _this_machine(policy, settings, cgroup_version)
        if "Device" in inputs.about_node and not node.discovered.devices:
            node = replace(node, discovered=_described_devices(policy, settings))
        return derived.derive(node)
    file, report = inputs.about_node[objects.TOPOLOGY_KIND]
    with within(f"{file}: {report}"):
        host = _mainline(objects.read_topology(report), cgroup_version or 2)
        node = NodeState(host, settings.options, policy, units=_usual_places(policy))
        node = objects.with_reported_settings(node, report)
    return derived.derive(replace(node, discovered=_described_devices(policy, settings)))


def _mainline(topology: Topology, cgroup_version: int) -> Host:
    missing = lacking_in_mainline(cgroup_version)
    return Host(topology, cgroup_version, workloads.KUBEPODS, missing=missing)


def _usual_places(policy: Policy) -> dict[str, str]:
    return {unit: layout.resolve(unit) or f"/system.slice/{unit}" for unit in named_units(policy)}


def _described_devices(policy: Policy, settings: Settings) -> Inventory:
    with within("Device"):
        inventory = objects.read_devices(policy.devices, policy.device_labels)
    isolation = Isolation(str(settings.hami_library), str(settings.hami_lock_dir))
    return replace(inventory, isolation=isolation)


def _this_machine(policy: Policy, settings: Settings, cgroup_version: int | None) -> NodeState:
    host = _mainline(sysfs.read_topology(settings.sys_root_dir), cgroup_version or 2)
    host = replace(host, memory_bytes=sysfs.read_memory_total(settings.proc_root_dir))
    with suppress(RefusedError):
        cgroups = Cgroups(settings.cgroup_root_dir)
        if cgroup_version in (None, cgroups.version):
            missing = Kernel(cgroups, settings.roots, Systemd(settings.run_root_dir)).missing()
            host = replace(host, cgroup_version=cgroups.version, missing=missing)
    node = NodeState(host, settings.options, policy, units=_usual_places(policy))
    node = derived.with_inputs(node, KubeletFiles(settings).load())
    if "state-dir" in settings.given or not settings.given & _OTHER_MACHINE:
        with suppress(
            control_socket.NotRunningError
        ):  # only the daemon knows of Xids, and of holders
            held = control_socket.ask(settings.state_dir, "/holdings")
            found = msgspec.convert(held["discovered"], Inventory)
            return replace(node, discovered=found, ledger=ledger.decode(held["ledger"].encode()))
    with closing(scanner_for(settings)) as scanner:
        return replace(node, discovered=scanner.scan(policy.labels))
