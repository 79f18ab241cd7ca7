"""Shares of the last-level cache and of memory bandwidth: a class's, or a tenant's own."""

from collections.abc import Iterator
from dataclasses import replace

from koordlet.api.classes import Qos
from koordlet.api.slo import OwnResctrl, Slice
from koordlet.model import controls
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.model.resctrl import CLASS_GROUPS, OWN_PREFIX, CacheShare, Span
from koordlet.qos.feature import Feature, any_class
from koordlet.qos.tenant import Tenant, for_whole, is_trusted, unique_name


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    return for_whole(pod, settings_for(pod, node))


def settings_for(tenant: Tenant, node: NodeState) -> list[Setting]:
    settings = []
    of_class = _class_share(tenant.qos, node)
    if of_class:
        reason = f"class {tenant.qos} has resctrlQOS"
        settings.append(Setting(controls.CACHE_SHARE, of_class, BY_CLASS.name, reason))
    if (own := tenant.overrides.resctrl) and own != OwnResctrl():
        usual = of_class or CacheShare("")
        share = CacheShare(
            OWN_PREFIX
            + "".join(c if c.isalnum() or c in "-_." else "_" for c in unique_name(tenant)),
            _span(own.llc.schemata) or usual.cache,
            own.mb.schemata.percent or usual.bandwidth,
            {one.cache_id: span for one in own.llc.schemata_per_cache if (span := _span(one))},
            {one.cache_id: one.percent for one in own.mb.schemata_per_cache if one.percent},
            of_class if BY_CLASS.is_allowed(node) else None,
        )
        reason = "it asks for its own"
        if share.fallback and not is_trusted(tenant, node):
            asked = share
            share = _within(share, usual)
            if share != asked:
                reason += ", and gets no more than its class"
        settings.append(Setting(controls.CACHE_SHARE, share, BY_POD.name, reason))
    return settings


def _within(own: CacheShare, most: CacheShare) -> CacheShare:
    def overlap(span: Span) -> Span:
        start = max(span[0], most.cache[0])
        end = min(span[1], most.cache[1])
        return (start, end) if start < end else most.cache

    return replace(
        own,
        cache=overlap(own.cache),
        bandwidth=min(own.bandwidth, most.bandwidth),
        cache_by_id={n: overlap(span) for n, span in own.cache_by_id.items()},
        bandwidth_by_id={n: min(one, most.bandwidth) for n, one in own.bandwidth_by_id.items()},
    )


def class_shares(node: NodeState) -> list[CacheShare]:
    if not BY_CLASS.is_allowed(node):
        return []
    return [share for name in CLASS_GROUPS if (share := _class_share(Qos(name), node))]


def _class_share(qos: Qos, node: NodeState) -> CacheShare | None:
    """SYSTEM work stays in the default group, with the host's."""
    said = node.policy.slo.resource_qos_strategy.of(qos).resctrl_qos
    if not said.enable or qos is Qos.SYSTEM:
        return None
    span = said.cat_range_start_percent or 0, said.cat_range_end_percent or 100
    return CacheShare((Qos.LSR if qos is Qos.LSE else qos).value, span, said.mba_percent or 100)


def _span(one: Slice) -> Span | None:
    return (one.range[0], one.range[1]) if one.range else None


def _warnings(node: NodeState) -> Iterator[str]:
    if node.policy.slo.resource_qos_strategy.system_class.resctrl_qos.enable:
        yield "systemClass.resctrlQOS is ignored: SYSTEM work stays in the host's default group"


_GET_RESCTRL = "use a CPU with Intel RDT, AMD PQoS or Arm MPAM"
# One policy serves both features, because a pod's own share falls back to its class's.
BY_CLASS = Feature(
    name="RdtResctrl",
    mechanisms=(controls.CACHE_SHARE,),
    precedence=90,
    for_pod=decide,
    for_application=settings_for,
    is_requested=any_class(lambda of_class: of_class.resctrl_qos.enable),
    warnings=_warnings,
    kernel_remedy=_GET_RESCTRL,
)
BY_POD = Feature(
    name="Resctrl", mechanisms=(controls.CACHE_SHARE,), precedence=91, kernel_remedy=_GET_RESCTRL
)
