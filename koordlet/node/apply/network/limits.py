"""A pod's own limits. They are inside its namespace, so any CNI will do, and they end with it."""

from collections.abc import Mapping

from koordlet.api.bandwidth import Direction
from koordlet.host.net.links import INGRESS, POD_IFB, ROOT, Links, Qdisc
from koordlet.model.controls import HANDLE
from koordlet.node.apply.network.uplinks import foreign_qdisc

AppliedLimits = Mapping[Direction, int | str]  # the limit that holds, or why there is none


def apply(links: Links, interfaces: set[int], limits: Mapping[Direction, int]) -> AppliedLimits:
    """Set a pod's bandwidth limits. With no limits, remove ours."""
    qdiscs = links.qdiscs()
    outcome = dict[Direction, int | str]()
    in_pod = {index: qdiscs.get(index, []) for index in interfaces}
    for way, step in ((Direction.EGRESS, _egress), (Direction.INGRESS, _ingress)):
        bits = limits.get(way, 0)
        theirs = step(links, in_pod, qdiscs, bits)
        if bits and not interfaces:
            outcome[way] = "it has no address yet"
        elif bits:
            outcome[way] = f"it has someone else's qdisc, {theirs}" if theirs else bits
    return outcome


def read(links: Links, interfaces: set[int]) -> dict[Direction, int]:
    """Return the limits that are in force, and change nothing."""
    qdiscs = links.qdiscs()
    ifb = links.index(POD_IFB)
    holders = {Direction.EGRESS: interfaces}
    if ifb is not None and all(map(links.filters_ingress, interfaces)):
        holders[Direction.INGRESS] = {ifb}
    found = {way: [_ours(qdiscs.get(n, [])) for n in holder] for way, holder in holders.items()}
    return {
        way: max(qdisc.bits for qdisc in ours if qdisc)
        for way, ours in found.items()
        if ours and all(ours)
    }


def _ours(qdiscs: list[Qdisc]) -> Qdisc | None:
    return next((qdisc for qdisc in qdiscs if (qdisc.parent, qdisc.handle) == (ROOT, HANDLE)), None)


def _egress(
    links: Links, in_pod: Mapping[int, list[Qdisc]], everyones: Mapping[int, list[Qdisc]], bits: int
) -> Qdisc | None:
    conflict = None
    for index, qdiscs in in_pod.items():
        if theirs := foreign_qdisc(qdiscs):
            conflict = theirs
        else:
            _hold(links, index, qdiscs, bits)
    return conflict


def _ingress(
    links: Links, in_pod: Mapping[int, list[Qdisc]], everyones: Mapping[int, list[Qdisc]], bits: int
) -> Qdisc | None:
    """Limit incoming traffic. Return someone else's qdisc if one is in the way.

    An ingress qdisc has no handle to know it by. It is ours if our IFB device exists.
    """
    hooks = {
        index: qdisc
        for index, qdiscs in in_pod.items()
        for qdisc in qdiscs
        if qdisc.parent == INGRESS
    }
    if links.index(POD_IFB) is None and (hooks or not bits):
        return next(iter(hooks.values()), None)
    if not bits:
        for index, hook in hooks.items():
            links.remove_qdisc(index, hook)
        links.remove_link(POD_IFB)
    elif in_pod:
        ifb = links.ensure_ifb(POD_IFB)
        _hold(links, ifb, everyones.get(ifb, []), bits)
        for index in in_pod:
            if index not in hooks:
                links.hook_ingress(index)
            if index not in hooks or not links.filters_ingress(index):
                links.redirect_ingress(index, ifb)
    return None


def _hold(links: Links, index: int, qdiscs: list[Qdisc], bits: int) -> None:
    ours = _ours(qdiscs)
    if ours and not bits:
        links.remove_qdisc(index, ours)
    elif bits and (not ours or ours.bits // 8 != bits // 8):
        links.limit(index, bits, ours)
