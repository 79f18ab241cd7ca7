"""Everything, apart from the pod itself, that a policy or the allocator may look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.gates import Gates
from koordlet.api.placement import Scoring
from koordlet.api.policy import Policy
from koordlet.model.allocation import Ledger
from koordlet.model.cluster import NodeStatus
from koordlet.model.controller_output import ControllerOutput
from koordlet.model.device import Inventory
from koordlet.model.dra.devices import DraDevices
from koordlet.model.kubelet import KubeletConfig, KubeletCpus, KubeletMemory, PluginDevices
from koordlet.model.layout import Kubepods
from koordlet.model.topology import CpuInfo, Topology

EQUAL_WEIGHTS: Mapping[str, int] = dict.fromkeys((*keys.ANY_CPU, *keys.ANY_MEMORY), 1)


class Mode(StrEnum):
    AUTO = "auto"
    ON = "on"
    OFF = "off"


class EvictBy(StrEnum):
    AUTO = "auto"  # the API where there is one
    API = "api"
    KILL = "kill"
    API_THEN_KILL = "api-then-kill"


class Protection(StrEnum):
    ON = "on"
    OBSERVE = "observe"  # it only says what it would do
    OFF = "off"


@dataclass(frozen=True, slots=True)
class Options:
    """The operator's flags."""

    gates: Gates = field(default_factory=Gates)
    ceded: frozenset[str] = frozenset()  # controls and injection parts left to another plugin
    cgroup_root: str | None = None  # pods outside it are not ours
    keep_pinned_quota: bool = False
    dry_run: bool = False
    local_allocation: bool = True
    min_shared_cpus: int = 1
    numa_scoring: Scoring = Scoring.LEAST_ALLOCATED
    numa_weights: Mapping[str, int] = field(default_factory=lambda: EQUAL_WEIGHTS)
    device_scoring: Scoring | None = None  # by default GPUs are packed and the rest are spread
    bind_memory: Mode = Mode.AUTO
    own_devices: Mode = Mode.AUTO
    dra: bool = False
    restart_missed: Mode = Mode.AUTO
    refuse_unisolated: Mode = Mode.AUTO
    evicts_by: EvictBy = EvictBy.KILL
    protection: Protection = Protection.ON
    protection_evicts: bool = True
    trusted_namespaces: frozenset[str] = frozenset({"kube-system", "koordinator-system"})


@dataclass(frozen=True, slots=True)
class Host:
    """What was found on the machine."""

    topology: Topology
    cgroup_version: int = 2
    kubepods: Kubepods | None = None
    kubepods_origin: str = ""  # how it was found, or what was tried
    allowed_cpus: CpuSet = NO_CPUS  # the cpuset of kubepods itself; empty if unknown
    missing: Mapping[str, str] = field(default_factory=dict)  # controls it lacks, and why
    limits_swap: bool = True
    systemd_version: int | None = None  # None unless systemd answers on D-Bus
    cpu_info: CpuInfo = field(default_factory=CpuInfo)
    memory_bytes: int = 0
    has_unified: bool = True  # cgroup v2, if only beside v1
    has_terway: bool = False

    @property
    def cpus(self) -> CpuSet:
        """Return the CPUs that a pod can run on."""
        return self.topology.online & (self.allowed_cpus or self.topology.online)

    @property
    def isolated(self) -> CpuSet:
        """Return the CPUs in `isolcpus`, over which the kernel does not balance tasks.

        Empty if pods can run on no other CPUs, because then they cannot be avoided.
        """
        isolated = self.topology.isolated
        return isolated if isolated and self.cpus - isolated else NO_CPUS

    def can_balance(self, cpus: CpuSet) -> bool:
        """Return whether the kernel would spread a pod's tasks over any of `cpus`."""
        return bool(cpus - self.isolated)


@dataclass(frozen=True, slots=True)
class RuntimeAbilities:
    """What the runtime does for a new container, over the channel that we have to it."""

    takes_cdi_names: bool = False
    takes_oci_edits: bool = True  # hooks and tmpfs mounts, which NRI carries and CRI does not
    defaults_to_nvidia: bool = False  # NVIDIA's runtime, which adds the driver's libraries itself


@dataclass(frozen=True, slots=True)
class Pools:
    """The node's CPUs, by who may use them."""

    shared: CpuSet = NO_CPUS
    best_effort: CpuSet = NO_CPUS  # also has the CPUs of LSR pods
    reserved: CpuSet = NO_CPUS
    system: CpuSet = NO_CPUS  # for SYSTEM pods, exclusively or not
    kubelet: CpuSet = NO_CPUS  # pinned by its CPU manager
    kubelet_reserved: CpuSet = NO_CPUS  # these stay in the pools, but are never pinned
    pinnable: CpuSet = NO_CPUS  # what an allocator may pin, whether or not it is free
    last_resort: CpuSet = NO_CPUS  # for pods whose pool is empty: where they do the least harm
    shared_reason: str = ""
    best_effort_reason: str = ""


@dataclass(frozen=True, slots=True)
class NodeState:
    host: Host
    options: Options = field(default_factory=Options)
    policy: Policy = field(default_factory=Policy)
    kubelet: KubeletCpus = field(default_factory=KubeletCpus)
    kubelet_memory: KubeletMemory = field(default_factory=KubeletMemory)
    kubelet_config: KubeletConfig = field(default_factory=KubeletConfig)
    plugins: PluginDevices = field(default_factory=PluginDevices)
    dra: DraDevices = field(default_factory=DraDevices)
    discovered: Inventory = field(default_factory=Inventory)
    runtime: RuntimeAbilities = field(default_factory=RuntimeAbilities)
    ledger: Ledger = field(default_factory=dict)
    listing: NodeStatus = field(default_factory=NodeStatus)
    units: Mapping[str, str] = field(default_factory=dict)  # cgroups of the policy's systemd units
    preexisting: frozenset[str] | None = None  # containers that ran before koordlet, once known
    go_koordlet: str = ""  # a message, if a Go koordlet is running here
    # Left out of comparisons, because it changes all the time.
    controller_output: ControllerOutput = field(default_factory=ControllerOutput, compare=False)
    # Derived from the rest.
    pools: Pools = field(default_factory=Pools)
    inventory: Inventory = field(default_factory=Inventory)

    @property
    def is_passive(self) -> bool:
        """Return whether the daemon only decides and explains, and changes nothing."""
        return self.options.dry_run or bool(self.go_koordlet)
