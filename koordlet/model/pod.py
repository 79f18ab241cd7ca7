"""Pods and containers, with the fields that a node needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from koordlet.api import keys
from koordlet.api.annotations import (
    Requirements,
    ResourceStatus,
)
from koordlet.api.classes import KubeQos, Priority, Qos, default_qos
from koordlet.api.devices import DeviceAllocated, Hints, IsolationProvider, Joint, PartitionSpec
from koordlet.api.placement import NumaSpec, ResourceSpec
from koordlet.api.qos_overrides import (
    NO_OVERRIDES,
    QosOverrides,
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
from koordlet.model.dra.pod_claims import PodClaim


class ContainerRole(Enum):
    INIT = auto()
    SIDECAR = auto()  # an init container that keeps running
    MAIN = auto()


@dataclass(frozen=True, slots=True)
class ContainerSpec:
    """A container's requests and limits, whether or not the container exists yet."""

    name: str
    role: ContainerRole
    requests: Mapping[str, int]
    limits: Mapping[str, int]
    volumes: Mapping[str, str] = field(default_factory=dict)  # volume names, by mount path
    # The limits that are in the pod's spec, and so were charged. Others are from an annotation.
    charged: frozenset[str] = frozenset()
    restart_policy: str = ""  # the container's, if it overrides the pod's

    @classmethod
    def of(cls, name: str, resources: Requirements, *, init: bool) -> "ContainerSpec":
        role = ContainerRole.MAIN
        if init:
            is_sidecar = resources.restart_policy.lower() == "always"
            role = ContainerRole.SIDECAR if is_sidecar else ContainerRole.INIT
        requests = {**resources.limits, **resources.requests}
        return cls(name, role, requests, resources.limits, restart_policy=resources.restart_policy)

    @property
    def is_batch(self) -> bool:
        names = (keys.BATCH_CPU, keys.BATCH_MEMORY)
        return any(self.requests.get(name) or self.limits.get(name) for name in names)


def pod_total(specs: Sequence[ContainerSpec], need: Callable[[ContainerSpec], int]) -> int:
    """Return what a pod needs at its peak, by Kubernetes' rule.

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

    return {name: total(name) for name in {name: None for spec in specs for name in spec.requests}}


@dataclass(frozen=True, slots=True)
class CreationSpec:
    """What a container got at its creation, and cannot get later."""

    env: Mapping[str, str] = field(default_factory=dict)  # only what concerns devices
    devices: frozenset[str] = frozenset()  # their paths
    privileged: bool = False
    # From our container annotations: the pod's allocation, and each value that we replaced, as
    # the requested value and ours.
    allocation: Allocation | None = None
    replaced: Mapping[Control, tuple[Value, Value]] = field(default_factory=dict)
    mounts: Mapping[str, str] = field(default_factory=dict)  # their sources, by destination
    oom_score: int | None = None  # the kubelet's, if the runtime reports it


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
        """Return the CPU quota that the kubelet requested, or 0 for none."""
        return amount(self.requested, controls.CPU_QUOTA)


CRITICAL_PRIORITY = 2_000_000_000  # Kubernetes' own priority classes begin here
FINISHED_PHASES = ("Succeeded", "Failed")
_SANDBOXED_HANDLERS = ("kata", "runsc", "gvisor")
_NO_DEVICES = DeviceAllocated()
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
    """A pod's policies for choosing CPUs and devices, and what a scheduler has chosen."""

    cpus: ResourceSpec = field(default_factory=ResourceSpec)
    numa: NumaSpec = field(default_factory=NumaSpec)
    hints: Hints = field(default_factory=Hints)
    joint: Joint = field(default_factory=Joint)
    partition: PartitionSpec | None = None
    isolation: IsolationProvider | None = None
    status: ResourceStatus = field(default_factory=ResourceStatus)
    allocated: DeviceAllocated = field(default_factory=DeviceAllocated)
    # The same, with the results that a node wrote back. Those are a record, and not a request.
    as_written_back: "PlacementSpec | None" = field(default=None, compare=False)

    @property
    def has_results(self) -> bool:
        has_devices = self.allocated != _NO_DEVICES
        return bool(self.status.cpuset or self.status.numa_node_resources or has_devices)


NO_PLACEMENT = PlacementSpec()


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
    placement: PlacementSpec = NO_PLACEMENT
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
    claims: tuple[PodClaim, ...] = ()  # known only from the API server
    runtime_handler: str = ""  # its RuntimeClass's
    is_unread: bool = False  # its annotations are yet to be read, so nothing is decided for it
    is_unconfirmed: bool = False  # it is in a cluster, and the API server has not reported it
    awaited: str = ""  # a resource that only its annotation requests, pending the API server
    restart_policy: str = ""  # empty unless it is listed
    # Every loop asks for these two, so they are worked out once.
    cgroup: str | None = field(init=False, compare=False)  # its own, if it has one
    running: bool = field(init=False, compare=False)

    def __post_init__(self) -> None:
        is_own = self.parent and layout.belongs_to(self.parent, self.uid)
        object.__setattr__(self, "cgroup", self.parent if is_own else None)
        is_running = any(sandbox.running for sandbox in self.sandboxes.values())
        object.__setattr__(self, "running", is_running)

    @property
    def is_sandboxed(self) -> bool:
        """Return whether its runtime handler's name suggests a VM or a kernel of its own."""
        return any(name in self.runtime_handler for name in _SANDBOXED_HANDLERS)

    @property
    def containers_millis(self) -> int:
        """Return its CPU request without the overhead.

        As in the kubelet, this is what is pinned.
        """
        return max(self.requests.get(keys.CPU, 0) - self.overhead.get(keys.CPU, 0), 0)

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def qos(self) -> Qos:
        return default_qos(self.qos_label, self.kube_qos)

    @property
    def is_best_effort(self) -> bool:
        """Return whether it is BE, or is in the besteffort cgroup and so shares its limits."""
        return self.qos_label is Qos.BE or self.kube_qos is KubeQos.BEST_EFFORT

    @property
    def kubepods(self) -> layout.Kubepods | None:
        place = layout.locate(self.parent) if self.parent else None
        return place[0] if place else None

    @property
    def is_expected(self) -> bool:
        """Return whether all that is known of it is that it is about to get a sandbox."""
        return self.sandboxes.keys() == {EXPECTED}


def unconfirmed(pod: Pod) -> Pod:
    """Drop the annotated requests of a cluster's pod that only the runtime has reported.

    The pod's owner wrote the annotation, and no scheduler or quota has counted it. So it gives no
    CPUs, memory or devices. Beside a scheduler's results, it may still say which container gets
    what.
    """
    dropped = {keys.CPU, keys.MEMORY, *(() if pod.placement.has_results else keys.ANY_DEVICE)}

    def without(amounts: Mapping[str, int]) -> dict[str, int]:
        return {name: amount for name, amount in amounts.items() if name not in dropped}

    specs = tuple(
        replace(s, requests=without(s.requests), limits=without(s.limits)) for s in pod.specs
    )
    requests = with_runtime_requests(total_requests(specs), pod.requested)
    trimmed = with_overhead(replace(pod, specs=specs, requests=requests), pod.overhead)
    allocated = list(keys.ANY_DEVICE)
    if pod.qos_label in (Qos.LSE, Qos.LSR):
        allocated.append(keys.CPU)
    lost = (name for name in allocated if pod.requests.get(name) != trimmed.requests.get(name))
    return replace(trimmed, is_unconfirmed=True, awaited=next(lost, ""))


def with_api_pod(pod: Pod, listed: Pod) -> Pod:
    """Return the runtime's pod, with the fields for which the API server is the authority."""
    return replace(
        pod,
        qos_label=listed.qos_label,
        priority=listed.priority,
        specs=listed.specs,
        requests=listed.requests,
        overhead=listed.overhead,
        pod_level_limits=listed.pod_level_limits,
        resources_by_claim=listed.resources_by_claim,
        claims=listed.claims,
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
    """Add the RuntimeClass's overhead to a pod whose requests are only its containers'."""
    requests = {name: request + overhead.get(name, 0) for name, request in pod.requests.items()}
    return replace(pod, requests=requests, overhead=overhead)


def with_runtime_requests(requests: Mapping[str, int], requested: Values) -> dict[str, int]:
    """Add the CPU request, which CPU shares give exactly, and the memory limit as a request."""
    figures = dict(requests)
    if (shares := amount(requested, controls.CPU_SHARES)) > MIN_SHARES:
        figures[keys.CPU] = -(-shares * 1000 // 1024)
    if shares == MAX_SHARES:  # 256 CPUs or more
        limit = amount(requested, controls.CPU_QUOTA) * 1000 // PERIOD_US
        figures[keys.CPU] = max(figures[keys.CPU], requests.get(keys.CPU) or limit)
    if memory := amount(requested, controls.MEMORY_LIMIT):
        figures.setdefault(keys.MEMORY, memory)
    return figures
