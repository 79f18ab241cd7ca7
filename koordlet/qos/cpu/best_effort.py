"""Make best-effort work give way on the CPU."""

from collections.abc import Iterator

from koordlet.api.classes import KubeQos, Qos
from koordlet.api.slo import ClassQos
from koordlet.model import controls
from koordlet.model.applications import Application
from koordlet.model.controls import MIN_SHARES
from koordlet.model.node import Host, NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos.feature import Feature, Obstacle, Subjects, any_class
from koordlet.qos.tenant import for_whole, is_in_besteffort

_SYSTEMD_KNOWS_IDLE = 252


def _least_weight() -> list[Setting]:
    reason = "BE work outside the besteffort directory gets the least weight"
    return [Setting(controls.CPU_SHARES, MIN_SHARES, WEIGHT.name, reason)]


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    """Give the least weight to BE pods outside the besteffort directory, which already has it."""
    if pod.qos is not Qos.BE or (pod.kube_qos is KubeQos.BEST_EFFORT and pod.kubepods):
        return DesiredSettings()
    return for_whole(pod, _least_weight())


def for_application(application: Application, node: NodeState) -> list[Setting]:
    needs_it = application.qos is Qos.BE and not is_in_besteffort(application, node)
    return _least_weight() if needs_it else []


def _asks_for_idle(of_class: ClassQos) -> bool:
    return bool(of_class.cpu_qos.enable and of_class.cpu_qos.sched_idle)


def idle_for_qos_cgroup(qos: KubeQos, node: NodeState) -> list[Setting]:
    be_class = node.policy.slo.resource_qos_strategy.be_class
    if qos is not KubeQos.BEST_EFFORT or not _asks_for_idle(be_class):
        return []
    reason = "the policy sets beClass.cpuQOS.schedIdle"
    return [Setting(controls.CPU_IDLE, 1, IDLE.name, reason, withheld=idle_obstacle(node.host))]


def idle_obstacle(host: Host) -> str:
    """Say why cpu.idle would be unsafe on the besteffort directory. Empty if it is safe.

    The kernel refuses a weight for an idle cgroup, and a kubelet that cannot write that weight
    does not start. Only systemd clears cpu.idle on the kubelet's behalf, even when we are dead.
    """
    if host.kubepods is None:
        return f"the kubelet's cgroup is not known: {host.kubepods_origin}"
    if not host.kubepods.systemd:
        return "with the cgroupfs driver, cpu.idle would stop the kubelet from restarting"
    if host.cgroup_version == 1:
        return "on cgroup v1, cpu.idle would stop the kubelet from restarting"
    if host.systemd_version is None:
        return "systemd does not answer on D-Bus"
    if host.systemd_version < _SYSTEMD_KNOWS_IDLE:
        return f"systemd {host.systemd_version} does not know cpu.idle; {_SYSTEMD_KNOWS_IDLE} does"
    return ""


def _idle_unavailable(node: NodeState) -> Obstacle | None:
    reason = idle_obstacle(node.host)
    remedy = "use cgroup v2, the systemd driver and systemd 252 or later"
    return Obstacle(reason, remedy) if reason else None


def _idle_warnings(node: NodeState) -> Iterator[str]:
    strategy = node.policy.slo.resource_qos_strategy
    others = (of_class for of_class in strategy.classes if of_class is not strategy.be_class)
    if any(map(_asks_for_idle, others)):
        yield "schedIdle is ignored outside beClass: the kubelet must be able to set those weights"


WEIGHT = Feature(
    name="BECPUWeight",
    gates=("GroupIdentity", "BECPUWeight"),
    mechanisms=(controls.CPU_SHARES,),
    precedence=30,  # over Batch and Mid: best-effort work gives way whatever it requests
    for_pod=decide,
    for_application=for_application,
)
IDLE = Feature(
    name="BESchedIdle",
    gates=("CoreSched",),
    mechanisms=(controls.CPU_IDLE,),
    precedence=31,
    subjects=Subjects.HOST,
    for_qos_cgroup=idle_for_qos_cgroup,
    is_requested=any_class(_asks_for_idle),
    warns_itself=True,
    warnings=_idle_warnings,
    unavailable=_idle_unavailable,
)
