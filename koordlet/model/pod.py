"""A pod, as far as this node needs to know it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from koordlet.api import keys
from koordlet.api.annotations import (
    ExtendedResourceSpec,
    Requirements,
    ResourceStatus,
    read_annotation,
    read_label,
)
from koordlet.api.classes import KubeQos, Priority, Qos, default_qos, priority_class
from koordlet.api.devices import DeviceAllocated, Hints, IsolationProvider, Joint, PartitionSpec
from koordlet.api.parsing.limits import within_limits
from koordlet.api.placement import NumaSpec, ResourceSpec
from koordlet.api.qos_overrides import (
    ANNOTATION_KEYS,
    LABEL_KEYS,
    NO_OVERRIDES,
    QosOverrides,
    read_overrides,
)
from koordlet.model import controls, layout
from koordlet.model.allocation import Allocation
from koordlet.model.controls import (
    MAX_SHARES,
    MIN_SHARES,
    PERIOD_US,
    Control,
    Value,
    Values,
    amount,
)


class ContainerRole(Enum):
    INIT = auto()
    SIDECAR = auto()  # an init container that keeps running
    MAIN = auto()


@dataclass(frozen=True, slots=True)
class ContainerSpec:
    """What a container asks for, whether or not it exists yet."""

    name: str
    role: ContainerRole
    requests: Mapping[str, int]
    limits: Mapping[str, int]
    volumes: Mapping[str, str] = field(default_factory=dict)  # their names, by where it has them
    # The limits that are in the pod's spec, and so were charged. Others are from an annotation.
    charged: frozenset[str] = frozenset()
    restart_policy: str = ""  # its own, if it has one

    @classmethod
    def of(cls, name: str, asked: Requirements, *, init: bool) -> "ContainerSpec":
        sidecar = asked.restart_policy.lower() == "always"
        role = (
            ContainerRole.MAIN
            if not init
            else ContainerRole.SIDECAR
            if sidecar
            else ContainerRole.INIT
        )
        requests = {**asked.limits, **asked.requests}
        return cls(name, role, requests, asked.limits, restart_policy=asked.restart_policy)

    @property
    def is_batch(self) -> bool:
        names = (keys.BATCH_CPU, keys.BATCH_MEMORY)
        return any(self.requests.get(name) or self.limits.get(name) for name in names)


def pod_total(specs: Sequence[ContainerSpec], need: Callable[[ContainerSpec], int]) -> int:
    """Kubernetes' rule for what a pod needs at its peak.

    Init containers run one at a time, each beside the sidecars that started before it.
    """
    sidecars = main = peak = 0
    for spec in specs:
        if spec.role is ContainerRole.INIT:
            peak = max(peak, sidecars + need(spec))
        elif spec.role is ContainerRole.SIDECAR:
            sidecars += need(spec)
        else:
            main += need(spec)
    return max(peak, sidecars + main)


def total_requests(specs: Sequence[ContainerSpec]) -> dict[str, int]:
    def total(name: str) -> int:
        return pod_total(specs, lambda spec: spec.requests.get(name, 0))

    return {name: total(name) for name in {name: None for one in specs for name in one.requests}}


@dataclass(frozen=True, slots=True)
class CreationSpec:
    """What a container got at its creation, and cannot get later."""

    env: Mapping[str, str] = field(default_factory=dict)  # only what concerns devices
    devices: frozenset[str] = frozenset()  # their paths
    privileged: bool = False
    # From our stamps: its pod's allocation, and each value asked for beside the one we gave.
    allocation: Allocation | None = None
    replaced: Mapping[Control, tuple[Value, Value]] = field(default_factory=dict)
    mounts: Mapping[str, str] = field(default_factory=dict)  # their sources, by destination
    oom_score: int | None = None  # the kubelet's, if the runtime tells it


@dataclass(frozen=True, slots=True)
class Container:
    """A container that the runtime has created and that has not exited."""

    id: str
    name: str
    cgroup: str | None
    requested: Values  # what the kubelet asked the runtime for
    spec: Values  # what the runtime has stored, which includes our replies
    period_us: int = PERIOD_US
    creation_spec: CreationSpec = field(default_factory=CreationSpec)
    is_new: bool = False  # it is being created, so anything can still be set
    stale: Values = field(default_factory=dict)  # what the runtime wrongly reports of its spec

    @property
    def requested_quota(self) -> int:
        """The CPU quota that the kubelet asked for, or 0 for none."""
        return amount(self.requested, controls.CPU_QUOTA)


CRITICAL_PRIORITY = 2_000_000_000  # Kubernetes' own priority classes begin here
FINISHED_PHASES = ("Succeeded", "Failed")
_SANDBOXED_HANDLERS = ("kata", "runsc", "gvisor")
EXPECTED = "expected"  # the id of a sandbox that is yet to be made


@dataclass(frozen=True, slots=True)
class Sandbox:
    id: str
    cgroup: str | None
    running: bool = True
    has_network: bool = False  # a namespace of its own, rather than the host's
    pid: int = 0


@dataclass(frozen=True, slots=True)
class PlacementSpec:
    """How a pod wants its CPUs and devices chosen, and what a scheduler has chosen."""

    cpus: ResourceSpec = field(default_factory=ResourceSpec)
    numa: NumaSpec = field(default_factory=NumaSpec)
    hints: Hints = field(default_factory=Hints)
    joint: Joint = field(default_factory=Joint)
    partition: PartitionSpec | None = None
    isolation: IsolationProvider | None = None
    status: ResourceStatus = field(default_factory=ResourceStatus)
    allocated: DeviceAllocated = field(default_factory=DeviceAllocated)
    # With results that a node wrote back. They tell what the pod had, and ask for nothing.
    as_written_back: "PlacementSpec | None" = field(default=None, compare=False)

    @property
    def has_results(self) -> bool:
        devices = self.allocated.gpu or self.allocated.rdma or self.allocated.fpga
        return bool(self.status.cpuset or self.status.numa_node_resources or devices)


PLACEMENT_ANNOTATIONS: dict[str, tuple[str, type[Any]]] = {
    keys.RESOURCE_SPEC: ("cpus", ResourceSpec),
    keys.NUMA_TOPOLOGY_SPEC: ("numa", NumaSpec),
    keys.DEVICE_HINT: ("hints", Hints),
    keys.DEVICE_JOINT: ("joint", Joint),
    keys.GPU_PARTITION_SPEC: ("partition", PartitionSpec),
    keys.RESOURCE_STATUS: ("status", ResourceStatus),
    keys.DEVICE_ALLOCATED: ("allocated", DeviceAllocated),
}
_NO_PLACEMENT = PlacementSpec()
# All that a node reads. These are looked up, because a pod may have tens of thousands of others.
_LABELS = (*LABEL_KEYS, keys.QOS_CLASS, keys.PRIORITY_CLASS, keys.GPU_ISOLATION, keys.SKIP_HOOKS)
_ANNOTATIONS = (
    *ANNOTATION_KEYS,
    *PLACEMENT_ANNOTATIONS,
    keys.EXTENDED_RESOURCE_SPEC,
    keys.ALLOCATED_BY,
)
_ANNOTATIONS += (keys.CONFIG_SOURCE, keys.CONFIG_MIRROR)


def our_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return within_limits({key: labels[key] for key in _LABELS if key in labels})


def our_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    return within_limits({key: annotations[key] for key in _ANNOTATIONS if key in annotations})


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    namespace: str
    name: str
    parent: str | None  # the cgroup that the runtime puts its containers in
    kube_qos: KubeQos
    qos_label: Qos | None = None
    priority: Priority = Priority.PROD
    specs: tuple[ContainerSpec, ...] = ()  # init containers first, in starting order
    requests: Mapping[str, int] = field(default_factory=dict)  # the pod's, at its peak
    placement: PlacementSpec = _NO_PLACEMENT
    requested: Values = field(default_factory=dict)  # the kubelet's totals
    warnings: tuple[str, ...] = ()  # about its labels and annotations
    sandboxes: Mapping[str, Sandbox] = field(default_factory=dict)
    containers: Mapping[str, Container] = field(default_factory=dict)
    is_static: bool = False  # the kubelet has it from a file, and the API server only a mirror
    is_listed: bool = False  # its labels, annotations and requests are the API server's
    overrides: QosOverrides = NO_OVERRIDES
    priority_value: int = 0  # spec.priority, if it is known
    is_standalone: bool = False  # one container of Docker's or nerdctl's, which CRI does not list
    skips_hooks: bool = False  # its label asks proxies to leave its calls alone
    overhead: Mapping[str, int] = field(default_factory=dict)  # its RuntimeClass's; in `requests`
    pod_level_limits: Mapping[str, int] = field(default_factory=dict)  # spec.resources, if known
    is_resized: bool = False  # a container's CPU limit has changed, and `requested` has not
    resources_by_claim: frozenset[str] = frozenset()  # of its requests, those that DRA has met
    runtime_handler: str = ""  # its RuntimeClass's
    is_unread: bool = False  # its annotations are yet to be read, so nothing is decided for it
    is_unconfirmed: bool = False  # it is in a cluster, and the API server has not told of it
    awaited: str = ""  # what only its annotation asks for, and so only the API server can confirm
    restart_policy: str = ""  # empty unless it is listed

    @property
    def is_sandboxed(self) -> bool:
        """Whether its containers run inside a VM or a kernel of their own, by the usual names."""
        return any(name in self.runtime_handler for name in _SANDBOXED_HANDLERS)

    @property
    def containers_millis(self) -> int:
        """Its CPU request without the overhead. As for the kubelet, this is what gets pinned."""
        return max(self.requests.get(keys.CPU, 0) - self.overhead.get(keys.CPU, 0), 0)

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def qos(self) -> Qos:
        return default_qos(self.qos_label, self.kube_qos)

    @property
    def is_best_effort(self) -> bool:
        """Whatever its label, a pod in the besteffort directory shares that directory's fate."""
        return self.qos_label is Qos.BE or self.kube_qos is KubeQos.BEST_EFFORT

    @property
    def cgroup(self) -> str | None:
        """The pod's own cgroup, if it has one."""
        return self.parent if self.parent and layout.belongs_to(self.parent, self.uid) else None

    @property
    def kubepods(self) -> layout.Kubepods | None:
        place = layout.locate(self.parent) if self.parent else None
        return place[0] if place else None

    @property
    def is_expected(self) -> bool:
        """All that is known of it is that it is about to have a sandbox."""
        return self.sandboxes.keys() == {EXPECTED}

    @property
    def running(self) -> bool:
        return any(sandbox.running for sandbox in self.sandboxes.values())


def make_pod(
    *,
    uid: str,
    namespace: str,
    name: str,
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    parent: str | None,
    requested: Values,
    priority: int = 0,
    own_specs: Sequence[ContainerSpec] = (),
) -> Pod:
    """Read a pod's labels and annotations. Whatever is malformed becomes a warning.

    `own_specs` are from its manifest, if that is known. They count only towards its class.
    """
    warnings: list[str] = []
    qos_label = read_label(labels, keys.QOS_CLASS, Qos, warnings)
    priority_label = read_label(labels, keys.PRIORITY_CLASS, Priority, warnings)
    placement = _placement(labels, annotations, warnings)
    listed = read_annotation(
        annotations, keys.EXTENDED_RESOURCE_SPEC, ExtendedResourceSpec, warnings
    )
    asks = read_overrides(labels, annotations, warnings)
    kube_qos = _kube_qos(parent, requested)
    specs = _specs(listed) if listed else ()
    qos_label = _class_for([*specs, *own_specs], qos_label, warnings)
    return Pod(
        uid,
        namespace,
        name,
        parent,
        kube_qos,
        qos_label,
        priority_class(priority_label, priority, default_qos(qos_label, kube_qos)),
        specs,
        with_runtimes_figures(total_requests(specs), requested),
        placement,
        requested,
        tuple(warnings),
        is_static=annotations.get(keys.CONFIG_SOURCE, "api") != "api",
        overrides=asks,
        priority_value=priority,
        skips_hooks=labels.get(keys.SKIP_HOOKS) == "true",
    )


def _class_for(
    specs: Sequence[ContainerSpec], label: Qos | None, warnings: list[str]
) -> Qos | None:
    """Batch resources are what services leave idle, so whoever asks for them must give way."""
    if not any(spec.is_batch for spec in specs):
        return label
    if label not in (None, Qos.BE):
        warnings.append(f"it asks for Batch resources, so it is BE and not {label}")
    return Qos.BE


def unconfirmed(pod: Pod) -> Pod:
    """For a pod of a cluster that only the runtime has told of.

    Its owner wrote its annotation, and no scheduler or quota has counted that. So it gives no CPUs,
    memory or devices. Beside a scheduler's results, it may still say which container gets what.
    """
    dropped = {keys.CPU, keys.MEMORY, *(() if pod.placement.has_results else keys.ANY_DEVICE)}

    def without(amounts: Mapping[str, int]) -> dict[str, int]:
        return {name: amount for name, amount in amounts.items() if name not in dropped}

    specs = tuple(
        replace(s, requests=without(s.requests), limits=without(s.limits)) for s in pod.specs
    )
    requests = with_runtimes_figures(total_requests(specs), pod.requested)
    confirmed = with_overhead(replace(pod, specs=specs, requests=requests), pod.overhead)
    wanted = (*keys.ANY_DEVICE, *[keys.CPU] * (pod.qos_label in (Qos.LSE, Qos.LSR)))
    lost = (name for name in wanted if pod.requests.get(name) != confirmed.requests.get(name))
    return replace(confirmed, is_unconfirmed=True, awaited=next(lost, ""))


def with_api_pod(pod: Pod, listed: Pod) -> Pod:
    """The runtime's pod, with what the API server knows better."""
    return replace(
        pod,
        qos_label=listed.qos_label,
        priority=listed.priority,
        specs=listed.specs,
        requests=listed.requests,
        overhead=listed.overhead,
        pod_level_limits=listed.pod_level_limits,
        resources_by_claim=listed.resources_by_claim,
        placement=listed.placement,
        warnings=listed.warnings,
        is_listed=True,
        is_unread=False,
        is_unconfirmed=False,
        awaited="",
        restart_policy=listed.restart_policy,
        overrides=listed.overrides.after(pod.overrides),
        priority_value=listed.priority_value,
    )


def with_overhead(pod: Pod, overhead: Mapping[str, int]) -> Pod:
    """For a pod whose requests are so far only its containers'."""
    requests = {name: own + overhead.get(name, 0) for name, own in pod.requests.items()}
    return replace(pod, requests=requests, overhead=overhead)


def _placement(
    labels: Mapping[str, str], annotations: Mapping[str, str], warnings: list[str]
) -> PlacementSpec:
    said = {"isolation": read_label(labels, keys.GPU_ISOLATION, IsolationProvider, warnings)}
    for key, (name, kind) in PLACEMENT_ANNOTATIONS.items():
        if key in annotations:
            said[name] = read_annotation(annotations, key, kind, warnings)
    given: dict[str, Any] = {name: value for name, value in said.items() if value is not None}
    placement = PlacementSpec(**given) if given else _NO_PLACEMENT
    if keys.ALLOCATED_BY not in annotations:
        return placement
    return replace(
        placement, status=ResourceStatus(), allocated=DeviceAllocated(), as_written_back=placement
    )


def with_runtimes_figures(requests: Mapping[str, int], requested: Values) -> dict[str, int]:
    """Add the CPU request, which shares give exactly, and for memory the limit."""
    figures = dict(requests)
    if (shares := amount(requested, controls.CPU_SHARES)) > MIN_SHARES:
        figures[keys.CPU] = -(-shares * 1000 // 1024)
    if shares == MAX_SHARES:  # 256 CPUs or more
        limit = amount(requested, controls.CPU_QUOTA) * 1000 // PERIOD_US
        figures[keys.CPU] = max(figures[keys.CPU], requests.get(keys.CPU) or limit)
    if memory := amount(requested, controls.MEMORY_LIMIT):
        figures.setdefault(keys.MEMORY, memory)
    return figures


def _specs(listed: ExtendedResourceSpec) -> tuple[ContainerSpec, ...]:
    return tuple(
        ContainerSpec.of(name, asked, init=init)
        for init, containers in ((True, listed.init_containers), (False, listed.containers))
        for name, asked in containers.items()
    )


def _kube_qos(parent: str | None, requested: Values) -> KubeQos:
    """NRI has no field for it, but the tier that holds the pod tells."""
    if parent and (place := layout.locate(parent)):
        return place[1]
    # No kubelet made this pod. Call it best-effort only if it expressly asks for nothing.
    asks = amount(requested, controls.CPU_QUOTA) or amount(requested, controls.MEMORY_LIMIT)
    least = requested.get(controls.CPU_SHARES) == MIN_SHARES
    return KubeQos.BEST_EFFORT if least and not asks else KubeQos.BURSTABLE
