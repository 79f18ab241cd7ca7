"""Which CPUs each container runs on. The first rule that fits decides:

1. The kubelet pinned the container: it stays the kubelet's.
2. The container uses a ResourceClaim for cores: those, with no quota.
3. The pod was allocated CPUs: those, with no quota.
4. It was allocated NUMA nodes: the pod's pool on those nodes.
5. A SYSTEM pod on a node with system CPUs: those.
6. The pod's pool: the best-effort one for BE, else the shared one.
"""

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.model import controls
from koordlet.model.allocation import Allocation
from koordlet.model.applications import Application
from koordlet.model.controls import UNLIMITED
from koordlet.model.dra import holdings
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos import claimed
from koordlet.qos.feature import Feature

_NOTHING = Allocation("")
_BY_CLAIM = "the cores of its ResourceClaim"


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    if not (cores := holdings.claimed_cpus(pod, node.ledger)) or claimed.cpu_objection(pod, node):
        return _for_whole_pod(pod, node.ledger.get(pod.uid, _NOTHING), node)
    if _is_confined_as_a_whole(pod, node):
        return _for_whole_pod(pod, Allocation(pod.title, cpus=cores, reason=_BY_CLAIM), node)
    desired = _for_whole_pod(pod, node.ledger.get(pod.uid, _NOTHING), node)
    usable = _without_lost(cores, node, desired.warnings)
    desired.pod += _no_quota(node)
    for container in pod.containers.values():
        devices = holdings.claimed_devices(pod, container.name, node.ledger)
        if cpus := usable & CpuSet.union(device.cpus for device in devices):
            cpuset = Setting(controls.CPUSET_CPUS, cpus, FEATURE.name, _BY_CLAIM)
            desired.containers[container.id] = [cpuset, *_no_quota(node)]
    return desired


def _no_quota(node: NodeState) -> list[Setting]:
    if node.options.keep_pinned_quota:
        return []
    reason = "the cpuset is the limit; a quota would only throttle"
    return [Setting(controls.CPU_QUOTA, UNLIMITED, FEATURE.name, reason)]


def _for_whole_pod(pod: Pod, held: Allocation, node: NodeState) -> DesiredSettings:
    desired = DesiredSettings()
    by_kubelet = node.kubelet.pinned.get(pod.uid, {})
    if pinned := _pinned_cpus(pod, held, node, desired.warnings):
        cpuset = Setting(controls.CPUSET_CPUS, pinned, FEATURE.name, held.reason)
    elif pooled := _pool(pod, held, node, desired.warnings):
        cpuset = pooled
    else:
        return desired

    settings = [cpuset]
    if pinned:
        settings += _no_quota(node)
        desired.pod += _no_quota(node)
    # Only leaves get a cpuset. A narrowed parent would make cgroup v1 refuse to start any
    # container that asks for more, whether or not we are there to adjust it.
    desired.sandbox.append(cpuset)
    if is_whole := _is_confined_as_a_whole(pod, node):
        desired.pod.append(cpuset)
    for container in pod.containers.values():
        # Kata gives a VM as many vCPUs as its containers' cpusets have, if they have no limits.
        is_left_out = is_whole and not container.requested.get(controls.CPUSET_CPUS)
        if container.name not in by_kubelet and not is_left_out:
            desired.containers[container.id] = list(settings)
    return desired


def _is_confined_as_a_whole(pod: Pod, node: NodeState) -> bool:
    """Return whether the pod's own cgroup needs the cpuset.

    A sandboxed pod's threads are not in its containers' cgroups, but somewhere in the pod's.
    """
    asks_for_more = node.host.cgroup_version == 1 and node.kubelet.shared
    is_ours = pod.cgroup and pod.uid not in node.kubelet.pinned
    return bool(pod.is_sandboxed and is_ours and not asks_for_more)


def _pinned_cpus(pod: Pod, held: Allocation, node: NodeState, warnings: list[str]) -> CpuSet:
    if pod.uid in node.kubelet.pinned:
        named = pod.placement.status.cpuset
        by_kubelet = node.kubelet.of_pod(pod.uid)
        if named and named != by_kubelet:
            conflict = f"names CPUs {named}, but the kubelet pinned this pod to {by_kubelet}"
            warnings.append(f"annotation {keys.RESOURCE_STATUS}: {conflict}; the kubelet wins")
        return NO_CPUS
    return _without_lost(held.cpus, node, warnings)


def _without_lost(allocated: CpuSet, node: NodeState, warnings: list[str]) -> CpuSet:
    """Return those of the allocated CPUs that nothing else has taken since."""
    pools = node.pools
    if not (lost := allocated - pools.pinnable):
        return allocated
    for why, cpus in (
        ("not available on this node", lost - node.host.cpus),
        ("pinned to another pod by the kubelet", pools.kubelet),
        ("reserved for the node", pools.reserved),
        ("kept for SYSTEM pods", pools.system),
    ):
        if lost & cpus:
            warnings.append(f"its CPUs {lost & cpus} are {why}, and are left out")
            lost -= cpus
    return allocated & pools.pinnable


def _pool(pod: Pod, held: Allocation, node: NodeState, warnings: list[str]) -> Setting | None:
    pools = node.pools
    if pod.qos is Qos.BE:
        name = "best-effort pool"
        cpus = pools.best_effort
        why = pools.best_effort_reason
    else:
        name = "shared pool"
        cpus = pools.shared
        why = pools.shared_reason

    if held.numa and (nodes := held.nodes_with(keys.ANY_CPU)):
        if node.host.can_balance(cpus & (local := node.host.topology.cpus_of(nodes))):
            origin = f"chosen by {held.policy}" if held.local else "named by resource-status"
            reason = f"the {name} on NUMA nodes {nodes}, {origin}"
            return Setting(controls.CPUSET_CPUS, cpus & local, FEATURE.name, reason)
        warnings.append(f"the {name} has no CPUs on NUMA nodes {nodes}; using all of it")
    if pod.qos is Qos.SYSTEM and pools.system:
        return Setting(controls.CPUSET_CPUS, pools.system, FEATURE.name, "the node's system CPUs")
    if not node.host.can_balance(cpus):
        lack = "has only isolated CPUs" if cpus else "is empty"
        warnings.append(f"the {name} {lack} ({why}), so the pod runs on {pools.last_resort}")
        cpus = pools.last_resort
        why = f"it {lack}, and these CPUs are the least harmful"
    # A pod that knows nothing of Koordinator is touched only to keep it off someone's CPUs,
    # and the kubelet's static policy already keeps it off those that the kubelet pinned.
    if pod.qos_label is None and cpus >= node.host.cpus - pools.kubelet:
        return None
    return Setting(controls.CPUSET_CPUS, cpus, FEATURE.name, f"the {name}: {why}", is_routine=True)


def for_application(application: Application, node: NodeState) -> list[Setting]:
    """Give a host application a cpuset only where that keeps it off someone else's CPUs."""
    pools = node.pools
    if application.qos is Qos.SYSTEM:
        cpus = pools.system
        reason = "the node's system CPUs"
    elif application.qos is Qos.BE:
        cpus = pools.best_effort
        reason = f"the best-effort pool: {pools.best_effort_reason}"
    else:
        cpus = pools.shared
        reason = f"the shared pool: {pools.shared_reason}"
    if not cpus or cpus == node.host.cpus:
        return []
    return [Setting(controls.CPUSET_CPUS, cpus, FEATURE.name, reason, is_routine=True)]


FEATURE = Feature(
    name="CPUSetAllocator",
    mechanisms=(controls.CPUSET_CPUS,),
    precedence=20,  # over Batch and Mid, because a pinned pod needs no quota
    for_pod=decide,
    for_application=for_application,
)
