"""The node and the pods that `plan` and `topology` are about: from files, or from this machine."""

import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from koordlet.api.errors import InputError, RefusedError, suggest
from koordlet.api.limits import read_bounded
from koordlet.api.manifest import Manifest, parse_manifests
from koordlet.api.policy import POLICY_KINDS, Policy, policy_of
from koordlet.cli import control
from koordlet.cli.settings import Settings
from koordlet.cli.surroundings import KubeletFiles, scanner_for
from koordlet.engine import ledger, state
from koordlet.host import sysfs
from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_input
from koordlet.host.kernel import Kernel
from koordlet.host.systemd import Systemd
from koordlet.model import layout, objects, workloads
from koordlet.model.applications import named_units
from koordlet.model.device import Inventory, Isolation
from koordlet.model.knob import lacking_in_mainline
from koordlet.model.node import Host, NodeState
from koordlet.model.topology import Topology
from koordlet.model.workloads import Described

_NODE_KINDS = (*POLICY_KINDS, objects.TOPOLOGY_KIND)
_PER_NODE = ("Node", objects.TOPOLOGY_KIND, "Device")
_CLUSTER_KINDS = ("NodeMetric", "Reservation", "KubeSchedulerConfiguration")
_KINDS = ("Pod", *workloads.WORKLOADS, *_NODE_KINDS, *_CLUSTER_KINDS)
_CONFIG_MAP = "slo-controller-config"
_OTHER_MACHINE = {"sys-root-dir", "proc-root-dir", "dev-root-dir", "nvidia-driver-root"}


@dataclass(slots=True)
class Inputs:
    pods: list[Described] = field(default_factory=list)
    about_node: dict[str, tuple[str, Manifest]] = field(default_factory=dict)  # by kind; its file
    about_cluster: list[tuple[str, Manifest]] = field(default_factory=list)
    several: str = ""  # says so, if the files are about more than one node
    warnings: list[str] = field(default_factory=list)

    @property
    def is_for_a_cluster(self) -> bool:
        kinds = {manifest.kind for _, manifest in self.about_cluster}
        return bool(self.several or kinds & {"Reservation", "KubeSchedulerConfiguration"})


@contextmanager
def within(place: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_files(names: Sequence[str]) -> Inputs:
    inputs = Inputs()
    for name, data in _contents(names):
        with within(name):
            for manifest in parse_manifests(data, _KINDS):
                with within(manifest):
                    _take(manifest, name, inputs)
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


def _take(manifest: Manifest, file: str, inputs: Inputs) -> None:
    kind, spelt = manifest.kind, unicodedata.normalize("NFKC", manifest.kind)
    if kind in _CLUSTER_KINDS:
        _take_for_cluster(manifest, file, inputs)
    # Unknown kinds with a template count as workloads, and a misspelt Reservation has one too.
    elif workloads.has_pods(manifest) and not suggest(spelt, ["Reservation"], cutoff=0.85):
        _take_pods(manifest, inputs)
    elif kind == "ConfigMap" and manifest.name not in ("", _CONFIG_MAP):
        inputs.warnings.append(f"{file}: {manifest} is skipped: it is not {_CONFIG_MAP}")
    elif kind in _NODE_KINDS:
        _take_for_node(manifest, file, inputs)
    elif spelt != "DeschedulerConfiguration" and (hint := suggest(spelt, _KINDS, cutoff=0.8)):
        raise InputError(f"kind: unknown{hint}")
    else:
        inputs.warnings.append(f"{file}: {manifest} is skipped: it has no pods")


def _take_pods(manifest: Manifest, inputs: Inputs) -> None:
    for new in workloads.pods_of(manifest, f"pod-{len(inputs.pods)}"):
        if any(old.pod.uid == new.pod.uid for old in inputs.pods):
            raise InputError(f"pod {new.pod.title} is given twice")
        inputs.pods.append(new)


def _take_for_cluster(manifest: Manifest, file: str, inputs: Inputs) -> None:
    for place, earlier in inputs.about_cluster if manifest.name else ():
        if (earlier.kind, earlier.name) == (manifest.kind, manifest.name):
            raise InputError(f"expected one {manifest.kind}, and {place} has {earlier}")
    inputs.about_cluster.append((file, manifest))


def _take_for_node(manifest: Manifest, file: str, inputs: Inputs) -> None:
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


def node_of(inputs: Inputs, settings: Settings, cgroup_version: int | None = None) -> NodeState:
    """The described node if there is a NodeResourceTopology, else this machine."""
    if inputs.several:
        raise InputError(inputs.several)
    said = {kind: manifest for kind, (_, manifest) in inputs.about_node.items()}
    if settings.slo_file and objects.TOPOLOGY_KIND not in said:
        with within(settings.slo_file):
            _, data = next(_contents([str(settings.slo_file)]))
            theirs = {one.kind: one for one in parse_manifests(data, _KINDS)}
        if "ConfigMap" in said:
            theirs.pop("NodeSLO", None)  # it would win
        said = theirs | said
    policy = policy_of(one for kind, one in said.items() if kind in POLICY_KINDS)

    if objects.TOPOLOGY_KIND not in said:
        node = _this_machine(policy, settings, cgroup_version)
        if "Device" in inputs.about_node and not node.discovered.devices:
            node = replace(node, discovered=_described_devices(policy, settings))
        return state.derive(node)
    file, report = inputs.about_node[objects.TOPOLOGY_KIND]
    with within(f"{file}: {report}"):
        host = _mainline(objects.read_topology(report), cgroup_version or 2)
        node = NodeState(host, settings.options, policy, units=_usual_places(policy))
        node = objects.with_reported_settings(node, report)
    return state.derive(replace(node, discovered=_described_devices(policy, settings)))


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
    known = KubeletFiles(settings).load()
    node = NodeState(host, settings.options, policy, units=_usual_places(policy), **known)
    if "state-dir" in settings.given or not settings.given & _OTHER_MACHINE:
        with suppress(control.NotRunningError):  # only the daemon knows of Xids, and of holders
            held = control.ask(settings.state_dir, "/holdings")
            found = msgspec.convert(held["discovered"], Inventory)
            return replace(node, discovered=found, ledger=ledger.decode(held["ledger"].encode()))
    with closing(scanner_for(settings)) as scanner:
        return replace(node, discovered=scanner.scan(policy.labels))
