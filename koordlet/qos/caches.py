"""Shares of the last-level cache and of memory bandwidth: a class's, or a tenant's own."""

from collections.abc import Iterator
from dataclasses import replace

from koordlet.api.classes import Qos
from koordlet.api.slo import ResctrlOverride, Slice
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
    if (own_resctrl := tenant.overrides.resctrl) and own_resctrl != ResctrlOverride():
        usual = of_class or CacheShare("")
        share = CacheShare(
            OWN_PREFIX
            + "".join(c if c.isalnum() or c in "-_." else "_" for c in unique_name(tenant)),
            _span(own_resctrl.llc.schemata) or usual.cache,
            own_resctrl.mb.schemata.percent or usual.bandwidth,
            {
                entry.cache_id: span
                for entry in own_resctrl.llc.schemata_per_cache
                if (span := _span(entry))
            },
            {
                entry.cache_id: entry.percent
                for entry in own_resctrl.mb.schemata_per_cache
                if entry.percent
            },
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


def _within(cache_share: CacheShare, most: CacheShare) -> CacheShare:
    def overlap(span: Span) -> Span:
        start = max(span[0], most.cache[0])
        end = min(span[1], most.cache[1])
        return (start, end) if start < end else most.cache

    return replace(
        cache_share,
        cache=overlap(cache_share.cache),
        bandwidth=min(cache_share.bandwidth, most.bandwidth),
        cache_by_id={n: overlap(span) for n, span in cache_share.cache_by_id.items()},
        bandwidth_by_id={
            n: min(percent, most.bandwidth) for n, percent in cache_share.bandwidth_by_id.items()
        },
    )


def class_shares(node: NodeState) -> list[CacheShare]:
    if not BY_CLASS.is_allowed(node):
        return []
    return [share for name in CLASS_GROUPS if (share := _class_share(Qos(name), node))]


def _class_share(qos: Qos, node: NodeState) -> CacheShare | None:
    """Return a class's share. SYSTEM work has none, and stays in the host's default group."""
    resctrl_qos = node.policy.slo.resource_qos_strategy.of(qos).resctrl_qos
    if not resctrl_qos.enable or qos is Qos.SYSTEM:
        return None
    span = resctrl_qos.cat_range_start_percent or 0, resctrl_qos.cat_range_end_percent or 100
    return CacheShare(
        (Qos.LSR if qos is Qos.LSE else qos).value, span, resctrl_qos.mba_percent or 100
    )


def _span(cache_slice: Slice) -> Span | None:
    return (cache_slice.range[0], cache_slice.range[1]) if cache_slice.range else None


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
