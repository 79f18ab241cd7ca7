"""Network QoS: a class for each tenant, and a pod's own limits."""

from collections.abc import Callable, Iterable, Iterator

from koordlet.api import keys
from koordlet.api.bandwidth import Direction, NetClass, format_bits
from koordlet.api.classes import Qos
from koordlet.api.slo import NetPolicy
from koordlet.model import controls
from koordlet.model.applications import Application
from koordlet.model.controls import CLASS_IDS
from koordlet.model.network import Member, Shaping
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod, Sandbox
from koordlet.qos import applications
from koordlet.qos.feature import Feature, Obstacle, Subjects
from koordlet.qos.tenant import Tenant, for_whole

LIMIT_CONTROLS = {Direction.INGRESS: controls.NET_INGRESS, Direction.EGRESS: controls.NET_EGRESS}
_CLASSES = {Qos.SYSTEM: NetClass.L0, Qos.BE: NetClass.L2}


def asks_for_terway(node: NodeState) -> bool:
    return node.policy.slo.resource_qos_strategy.policies.net_qos_policy is NetPolicy.TERWAY


def feature_on(node: NodeState) -> Feature:
    is_terways = asks_for_terway(node) and node.host.has_terway
    return TERWAY if is_terways else TC


def has_classes(node: NodeState) -> bool:
    return node.policy.slo.resource_qos_strategy.shapes_network


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    settings = class_settings(pod, node)
    feature = feature_on(node)
    if not (settings or pod.overrides.network):
        return DesiredSettings()
    is_on_hosts = pod.running and _sandbox(pod) is None
    lack = ""
    if is_on_hosts and feature is TC:
        lack = "it is on the host's network, and has no interface of its own"
    for direction, bits in own_limits(pod).items():
        reason = f"it asks for an {direction} limit"
        settings.append(
            Setting(LIMIT_CONTROLS[direction], format_bits(bits), feature.name, reason, lack)
        )
    desired = for_whole(pod, settings)
    if lack and own_limits(pod):
        desired.warnings.append(f"annotation {keys.NETWORK_QOS}: ignored, because {lack}")
    for container_id in pod.containers if is_on_hosts else ():
        for setting in class_id(pod, node):
            desired.add(container_id, setting)
    return desired


def class_settings(tenant: Tenant, node: NodeState) -> list[Setting]:
    if not has_classes(node) or (feature_on(node) is TERWAY and not isinstance(tenant, Pod)):
        return []
    net_class = _class_of(tenant)
    strategy = node.policy.slo.resource_qos_strategy
    asked = ((way, strategy.network_classes(way)[net_class]) for way in Direction)
    bands = (f"{way} {limit.request or 0} to {limit.limit or '100%'}" for way, limit in asked)
    reason = f"class {tenant.qos} is {net_class}" + (
        f": {', '.join(bands)}" if net_class is not NetClass.L0 else ""
    )
    return [Setting(controls.NET_CLASS, net_class.value, feature_on(node).name, reason)]


def class_id(tenant: Tenant, node: NodeState) -> list[Setting]:
    """Set net_cls, which tells whose a socket is on a host with no unified hierarchy."""
    is_ours = has_classes(node) and feature_on(node) is TC
    if not is_ours or node.host.has_unified or (own_class := _class_of(tenant)) is NetClass.L0:
        return []
    reason = f"its sockets are on the host's network, and in {own_class}"
    return [Setting(controls.NET_CLASS_ID, CLASS_IDS[own_class], TC.name, reason)]


def wanted(
    node: NodeState, pods: Iterable[Pod], member_of: Callable[[Pod], Member] | None = None
) -> Shaping:
    """Return the shaping that the policy and the pods ask for.

    `member_of` lets a caller pass a cached `as_member`.
    """
    feature = feature_on(node)
    slo = node.policy.slo
    if not feature.is_allowed(node):
        return Shaping()
    is_for_all = has_classes(node) or feature is TERWAY
    members = [(member_of or as_member)(pod) for pod in pods if is_for_all or pod.overrides.network]
    if has_classes(node) and feature is TC:
        hosted = applications.managed(node)
        members += (Member(a.title, a.title, (a.cgroup,), _class_of(a)) for a in hosted)
    classes = {way: slo.resource_qos_strategy.network_classes(way) for way in Direction}
    total = node.policy.annotated_bandwidth or slo.system_strategy.total_network_bandwidth or 0
    by_terway = feature is TERWAY
    return Shaping(classes if has_classes(node) else {}, total, tuple(members), by_terway)


def _class_of(tenant: Tenant) -> NetClass:
    return _CLASSES.get(tenant.qos, NetClass.L1)


def _sandbox(pod: Pod) -> Sandbox | None:
    return next(
        (sandbox for sandbox in pod.sandboxes.values() if sandbox.running and sandbox.has_network),
        None,
    )


def own_limits(pod: Pod) -> dict[Direction, int]:
    own_network_qos = pod.overrides.network
    configured = (
        zip(Direction, (own_network_qos.ingress_limit, own_network_qos.egress_limit), strict=True)
        if own_network_qos
        else ()
    )
    return {direction: bits for direction, bits in configured if bits}


def as_member(pod: Pod) -> Member:
    parts = [sandbox.cgroup for sandbox in pod.sandboxes.values()]
    parts += (container.cgroup for container in pod.containers.values())
    cgroups = (pod.cgroup,) if pod.cgroup else tuple(filter(None, parts))
    place = (current.id, current.pid) if (current := _sandbox(pod)) else ("", 0)
    return Member(pod.uid, pod.title, cgroups, _class_of(pod), *place, own_limits(pod))


def for_application(application: Application, node: NodeState) -> list[Setting]:
    return [*class_settings(application, node), *class_id(application, node)]


def _terway_unavailable(node: NodeState) -> Obstacle | None:
    remedy = "install Terway QoS, or set --terway-dir"
    return (
        None if node.host.has_terway else Obstacle("Terway's directory is not on this host", remedy)
    )


def _terway_warnings(node: NodeState) -> Iterator[str]:
    if asks_for_terway(node) and not node.host.has_terway:
        yield "netQOSPolicy is terway-qos, but Terway is not here, so koordlet shapes the traffic"


# One policy serves both features, because they are two ways to enforce the same classes.
TC: Feature = Feature(
    name="TCNetworkQoS",
    mechanisms=("tc", "nftables"),
    precedence=110,
    for_pod=decide,
    for_application=for_application,
    is_requested=lambda node: has_classes(node) and feature_on(node) is TC,
)
TERWAY: Feature = Feature(
    name="TerwayQoS",
    mechanisms=("files",),
    precedence=111,
    subjects=Subjects.PODS,
    is_requested=lambda node: feature_on(node) is TERWAY,
    warnings=_terway_warnings,
    unavailable=_terway_unavailable,
)
