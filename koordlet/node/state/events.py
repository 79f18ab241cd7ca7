"""Everything that can change the node's state. `NodeStore.apply` takes one of these."""

from collections.abc import Mapping, Sequence, Set

from msgspec import Struct

from koordlet.api.policy import Policy
from koordlet.model.allocation import Allocation
from koordlet.model.cluster import NodeStatus
from koordlet.model.controller_output import BatchLimits, Suppression
from koordlet.model.controls import Values
from koordlet.model.device import Inventory
from koordlet.model.dra.devices import DraDevices
from koordlet.model.kubelet import KubeletConfig, KubeletCpus, KubeletMemory, PluginDevices
from koordlet.model.node import Host, Options
from koordlet.model.pod import Container, Pod
from koordlet.node.state.api_pods import ApiPod
from koordlet.node.state.runtime import ContainerdConfig, RuntimeChannel

# --- Inputs: the operator, the kubelet and the machine ---


class PolicyChanged(Struct, frozen=True):
    policy: Policy


class OptionsChanged(Struct, frozen=True):
    """Some flags default to `auto`, and follow which of Koordinator's parts are in the cluster."""

    options: Options


class NodeStatusChanged(Struct, frozen=True):
    status: NodeStatus


class HostChanged(Struct, frozen=True):
    host: Host


class DevicesChanged(Struct, frozen=True):
    inventory: Inventory


class DraDevicesChanged(Struct, frozen=True):
    devices: DraDevices


class KubeletCpusChanged(Struct, frozen=True):
    cpus: KubeletCpus


class KubeletMemoryChanged(Struct, frozen=True):
    memory: KubeletMemory


class KubeletConfigChanged(Struct, frozen=True):
    config: KubeletConfig


class DevicePluginsChanged(Struct, frozen=True):
    devices: PluginDevices


class UnitsChanged(Struct, frozen=True):
    cgroups: Mapping[str, str]  # of the systemd units that the policy names


class GoKoordletChanged(Struct, frozen=True):
    description: str  # empty once no Go koordlet is running


InputEvent = (
    PolicyChanged
    | OptionsChanged
    | NodeStatusChanged
    | HostChanged
    | DevicesChanged
    | DraDevicesChanged
    | KubeletCpusChanged
    | KubeletMemoryChanged
    | KubeletConfigChanged
    | DevicePluginsChanged
    | UnitsChanged
    | GoKoordletChanged
)

# --- The API server's pods ---


class ApiPodChanged(Struct, frozen=True):
    pod: ApiPod


class ApiPodFetched(Struct, frozen=True):
    """The answer to a direct request. It counts only if the informer has not overtaken it."""

    pod: ApiPod


class ApiPodDeleted(Struct, frozen=True):
    uid: str  # the API server's, which for a static pod is not the runtime's


ApiEvent = ApiPodChanged | ApiPodFetched | ApiPodDeleted

# --- ResourceClaims ---


class ClaimChanged(Struct, frozen=True):
    key: str  # in the ledger
    allocation: Allocation | None  # None once it is unprepared


class ClaimRefused(Struct, frozen=True):
    key: str
    reason: str  # empty once the kubelet has stopped trying


# --- Controllers' decisions ---


class SuppressionChanged(Struct, frozen=True):
    suppression: Suppression | None


class BoostsChanged(Struct, frozen=True):
    quotas: Mapping[str, int]  # by container cgroup


class BatchLimitsChanged(Struct, frozen=True):
    limits: BatchLimits
    owners: Sequence[str] = ()  # whose plans must be applied ahead of all others


ControllerEvent = SuppressionChanged | BoostsChanged | BatchLimitsChanged

# --- The connection to the runtime ---


class RuntimeSynchronized(Struct, frozen=True):
    """The runtime's full list, with a pod for each sandbox."""

    channel: RuntimeChannel
    name: str
    version: str
    pods: Sequence[Pod]


class RuntimeDisconnected(Struct, frozen=True):
    channel: RuntimeChannel
    problem: str


class CriNotServed(Struct, frozen=True):
    """The runtime answers, but has CRI switched off."""

    channel: RuntimeChannel
    problem: str


class ContainerdConfigRead(Struct, frozen=True):
    config: ContainerdConfig


class SandboxStatesRead(Struct, frozen=True):
    """CRI's answer about the sandboxes whose state NRI left in doubt."""

    stopped: Set[str]


ConnectionEvent = (
    RuntimeSynchronized
    | RuntimeDisconnected
    | CriNotServed
    | ContainerdConfigRead
    | SandboxStatesRead
)

# --- Sandboxes ---


class SandboxStarted(Struct, frozen=True):
    pod: Pod  # with only that sandbox


class PodAnnotationsRead(Struct, frozen=True):
    """For a pod that was in the runtime's full list with its annotations unread."""

    pod: Pod


class SandboxResized(Struct, frozen=True):
    uid: str
    requested: Values


class SandboxStopped(Struct, frozen=True):
    uid: str
    sandbox_id: str


class SandboxRemoved(Struct, frozen=True):
    uid: str
    sandbox_id: str


SandboxEvent = (
    SandboxStarted | PodAnnotationsRead | SandboxResized | SandboxStopped | SandboxRemoved
)

# --- Containers. An event about a pod that is not known is ignored. ---


class ContainerCreating(Struct, frozen=True):
    uid: str
    sandbox_id: str
    container: Container


class ContainerAdmitted(Struct, frozen=True):
    uid: str


class ContainerRefused(Struct, frozen=True):
    uid: str
    container_id: str
    reason: str


class ContainerObserved(Struct, frozen=True):
    """The runtime's account of a container, whose spec has our earlier replies in it."""

    uid: str
    container: Container


class ContainerChanged(Struct, frozen=True):
    """Our own account of a container, after the kubelet's update or our reply to it."""

    uid: str
    container: Container


class ContainerStopped(Struct, frozen=True):
    uid: str
    container_id: str


ContainerEvent = (
    ContainerCreating
    | ContainerAdmitted
    | ContainerRefused
    | ContainerObserved
    | ContainerChanged
    | ContainerStopped
)

RuntimeEvent = ConnectionEvent | SandboxEvent | ContainerEvent
NodeEvent = InputEvent | ApiEvent | ClaimChanged | ClaimRefused | ControllerEvent | RuntimeEvent
