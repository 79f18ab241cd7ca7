"""Host applications: work outside the kubelet's pods that the policy names."""

from collections.abc import Iterator
from dataclasses import dataclass

from koordlet.api.classes import KubeQos, Qos
from koordlet.api.policy import Policy
from koordlet.api.qos_overrides import QosOverrides
from koordlet.api.slo import CgroupBase, CgroupPath, HostApplication
from koordlet.model import layout
from koordlet.model.node import NodeState

PREFIX = "host-application/"  # and a name: the owner of its plan, and its title
_BASES = {
    CgroupBase.KUBEPODS: KubeQos.GUARANTEED,
    CgroupBase.BURSTABLE: KubeQos.BURSTABLE,
    CgroupBase.BEST_EFFORT: KubeQos.BEST_EFFORT,
}


@dataclass(frozen=True, slots=True)
class Application:
    spec: HostApplication
    cgroup: str  # empty if it is not known
    problem: str = ""  # why nothing is set on it

    @property
    def title(self) -> str:
        return PREFIX + self.spec.name

    @property
    def qos(self) -> Qos:
        return self.spec.qos or Qos.LS

    @property
    def overrides(self) -> QosOverrides:
        return QosOverrides.of_application(self.spec.strategy)


def applications_on(node: NodeState) -> Iterator[Application]:
    named: dict[str, str] = {}
    kubepods = node.host.kubepods
    for spec in node.policy.slo.host_applications or ():
        cgroup, problem = _locate(spec, node)
        if cgroup and (first := named.setdefault(cgroup, spec.name)) != spec.name:
            problem = f"its cgroup is also that of {first}"
        elif cgroup and kubepods and layout.belongs_to_kubelet(cgroup, kubepods):
            problem = f"{cgroup} is or holds a cgroup of the kubelet's"
        yield Application(spec, cgroup or "", problem)


def named_units(policy: Policy) -> set[str]:
    return {spec.unit for spec in policy.slo.host_applications or () if spec.unit}


def managed_applications(node: NodeState) -> list[Application]:
    """Return the host applications on which koordlet may set values."""
    return [application for application in applications_on(node) if not application.problem]


def _locate(spec: HostApplication, node: NodeState) -> tuple[str | None, str]:
    """Return an application's cgroup, or None and the reason why it has none."""
    if spec.unit:
        cgroup = node.units.get(spec.unit)
        return cgroup, "" if cgroup else f"{spec.unit} is not running"
    path = spec.cgroup_path or CgroupPath()
    base = ""
    if path == CgroupPath():
        parent = "host-best-effort" if spec.qos is Qos.BE else "host-latency-sensitive"
        path = CgroupPath(None, parent, spec.name)
    if path.base in _BASES:
        if not node.host.kubepods:
            return None, f"the kubelet's cgroup is not known: {node.host.kubepods_origin}"
        base = node.host.kubepods.qos_cgroup(_BASES[path.base])
    cgroup = layout.resolve(f"/{base}/{path.parent_dir}/{path.relative_path}")
    return cgroup, "" if cgroup else "its cgroupPath does not lead to a cgroup below the root"
