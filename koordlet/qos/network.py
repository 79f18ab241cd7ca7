"""Network QoS: a class for each tenant, and a pod's own limits."""

from collections.abc import Callable, Iterable

from koordlet.api import keys
from koordlet.api.bandwidth import Direction, NetClass, format_bits
from koordlet.api.classes import Qos
from koordlet.api.slo import NetPolicy
from koordlet.model.applications import governed_applications
from koordlet.model.feature import Feature
from koordlet.model.knob import CLASS_IDS, Knob
from koordlet.model.network import Member, Shaping
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import Pod, Sandbox
from koordlet.qos.tenant import Tenant, for_whole

LIMIT_KNOBS = {Direction.INGRESS: Knob.NET_INGRESS, Direction.EGRESS: Knob.NET_EGRESS}
_CLASSES = {Qos.SYSTEM: NetClass.L0, Qos.BE: NetClass.L2}


def asks_for_terway(node: NodeState) -> bool:
    return node.policy.slo.resource_qos_strategy.policies.net_qos_policy is NetPolicy.TERWAY


def feature_on(node: NodeState) -> Feature:
    is_terways = asks_for_terway(node) and node.host.has_terway
    return Feature.TERWAY if is_terways else Feature.NETWORK


def has_classes(node: NodeState) -> bool:
    return node.policy.slo.resource_qos_strategy.shapes_network


def decide(pod: Pod, node: NodeState) -> Wishes:
    settings = class_settings(pod, node)
    feature = feature_on(node)
    if not (settings or pod.asks.network):
        return Wishes()
    is_on_hosts = pod.running and _sandbox(pod) is None
    lack = "it is on the host's network, and has no interface of its own"
    lack *= is_on_hosts and feature is Feature.NETWORK
    for direction, bits in own_limits(pod).items():
        reason = f"it asks for an {direction} limit"
        settings.append(Setting(LIMIT_KNOBS[direction], format_bits(bits), feature, reason, lack))
    wishes = for_whole(pod, settings)
    if lack and own_limits(pod):
        wishes.warnings.append(f"annotation {keys.NETWORK_QOS}: ignored, because {lack}")
    for container_id in pod.containers if is_on_hosts else ():
        for setting in class_id(pod, node):
            wishes.add(container_id, setting)
    return wishes


def class_settings(tenant: Tenant, node: NodeState) -> list[Setting]:
    if not has_classes(node) or (
        feature_on(node) is Feature.TERWAY and not isinstance(tenant, Pod)
    ):
        return []
    own = _class_of(tenant)
    strategy = node.policy.slo.resource_qos_strategy
    asked = ((way, strategy.network_classes(way)[own]) for way in Direction)
    bands = (f"{way} {one.request or 0} to {one.limit or '100%'}" for way, one in asked)
    reason = f"class {tenant.qos} is {own}" + f": {', '.join(bands)}" * (own is not NetClass.L0)
    return [Setting(Knob.NET_CLASS, own.value, feature_on(node), reason)]


def class_id(tenant: Tenant, node: NodeState) -> list[Setting]:
    """Only a host with no unified hierarchy needs net_cls to tell whose a socket is."""
    is_ours = has_classes(node) and feature_on(node) is Feature.NETWORK
    if not is_ours or node.host.has_unified or (own := _class_of(tenant)) is NetClass.L0:
        return []
    reason = f"its sockets are on the host's network, and in {own}"
    return [Setting(Knob.NET_CLASS_ID, CLASS_IDS[own], Feature.NETWORK, reason)]


def wanted(
    node: NodeState, pods: Iterable[Pod], member_of: Callable[[Pod], Member] | None = None
) -> Shaping:
    """`member_of` is `as_member`, from a caller that remembers its results."""
    feature = feature_on(node)
    slo = node.policy.slo
    if not node.options.gates.allow(feature):
        return Shaping()
    is_for_all = has_classes(node) or feature is Feature.TERWAY
    members = [(member_of or as_member)(pod) for pod in pods if is_for_all or pod.asks.network]
    if has_classes(node) and node.options.gates.allow(Feature.APPLICATIONS):
        hosted = governed_applications(node) if feature is Feature.NETWORK else ()
        members += (Member(a.title, a.title, (a.cgroup,), _class_of(a)) for a in hosted)
    classes = {way: slo.resource_qos_strategy.network_classes(way) for way in Direction}
    total = node.policy.annotated_bandwidth or slo.system_strategy.total_network_bandwidth or 0
    by_terway = feature is Feature.TERWAY
    return Shaping(classes if has_classes(node) else {}, total, tuple(members), by_terway)


def _class_of(tenant: Tenant) -> NetClass:
    return _CLASSES.get(tenant.qos, NetClass.L1)


def _sandbox(pod: Pod) -> Sandbox | None:
    return next((one for one in pod.sandboxes.values() if one.running and one.has_network), None)


def own_limits(pod: Pod) -> dict[Direction, int]:
    own = pod.asks.network
    said = zip(Direction, (own.ingress_limit, own.egress_limit), strict=True) if own else ()
    return {direction: bits for direction, bits in said if bits}


def as_member(pod: Pod) -> Member:
    parts = [one.cgroup for one in pod.sandboxes.values()]
    parts += (one.cgroup for one in pod.containers.values())
    cgroups = (pod.cgroup,) if pod.cgroup else tuple(filter(None, parts))
    place = (own.id, own.pid) if (own := _sandbox(pod)) else ("", 0)
    return Member(pod.uid, pod.title, cgroups, _class_of(pod), *place, own_limits(pod))
