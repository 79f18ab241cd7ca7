"""Make best-effort work give way on the CPU."""

from koordlet.api.classes import KubeQos, Qos
from koordlet.model.feature import Feature
from koordlet.model.knob import MIN_SHARES, Knob
from koordlet.model.node import Host, NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import Pod
from koordlet.qos import identity
from koordlet.qos.tenant import for_whole

_SYSTEMD_KNOWS_IDLE = 252
LEAST_WEIGHT = Setting(
    Knob.CPU_SHARES,
    MIN_SHARES,
    Feature.BE_WEIGHT,
    "BE work outside the besteffort directory gets the least weight",
)


def decide(pod: Pod, node: NodeState) -> Wishes:
    """The kubelet gives its besteffort directory the least weight. Do so for BE pods elsewhere."""
    if pod.qos is not Qos.BE or (pod.kube_qos is KubeQos.BEST_EFFORT and pod.kubepods):
        return Wishes()
    return for_whole(pod, [LEAST_WEIGHT])


def decide_tier(node: NodeState) -> list[Setting]:
    """Settings for the besteffort directory."""
    said = node.policy.slo.resource_qos_strategy.be_class.cpu_qos
    obstacle = idle_obstacle(node.host)
    if said.enable and said.sched_idle:
        reason = "the policy sets beClass.cpuQOS.schedIdle"
        return [Setting(Knob.CPU_IDLE, 1, Feature.BE_IDLE, reason, withheld=obstacle)]
    is_lowest = said.enable and identity.is_policy(node) and said.group_identity == -1
    if is_lowest and identity.has_stand_in(node) and not obstacle:  # else the least weight must do
        reason = "class BE has groupIdentity -1, which on this kernel is cpu.idle"
        return [Setting(Knob.CPU_IDLE, 1, Feature.GROUP_IDENTITY, reason)]
    return []


def idle_obstacle(host: Host) -> str:
    """Why cpu.idle would be unsafe on the besteffort directory, if it would.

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
