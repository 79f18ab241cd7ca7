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
    cgroup: str  # empty if it cannot be told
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
    for said in node.policy.slo.host_applications or ():
        cgroup, problem = _locate(said, node)
        if cgroup and (first := named.setdefault(cgroup, said.name)) != said.name:
            problem = f"its cgroup is also that of {first}"
        elif cgroup and kubepods and layout.belongs_to_kubelet(cgroup, kubepods):
            problem = f"{cgroup} is or holds a cgroup of the kubelet's"
        yield Application(said, cgroup or "", problem)


def named_units(policy: Policy) -> set[str]:
    return {one.unit for one in policy.slo.host_applications or () if one.unit}


def governed_applications(node: NodeState) -> list[Application]:
    return [one for one in applications_on(node) if not one.problem]


def _locate(said: HostApplication, node: NodeState) -> tuple[str | None, str]:
    if said.unit:
        cgroup = node.units.get(said.unit)
        return cgroup, "" if cgroup else f"{said.unit} is not running"
    place = said.cgroup_path or CgroupPath()
    base = ""
    if place == CgroupPath():
        home = "host-best-effort" if said.qos is Qos.BE else "host-latency-sensitive"
        place = CgroupPath(None, home, said.name)
    if place.base in _BASES:
        if not node.host.kubepods:
            return None, f"the kubelet's cgroup is not known: {node.host.kubepods_origin}"
        base = node.host.kubepods.qos_cgroup(_BASES[place.base])
    cgroup = layout.resolve(f"/{base}/{place.parent_dir}/{place.relative_path}")
    return cgroup, "" if cgroup else "its cgroupPath does not lead to a cgroup below the root"
