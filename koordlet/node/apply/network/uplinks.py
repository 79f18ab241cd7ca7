"""Three classes on each uplink: going out on the NIC itself, and coming in on an IFB device."""

import logging
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from koordlet.api.bandwidth import Band, Direction, NetClass, divide, format_bits
from koordlet.api.errors import InputError, RefusedError
from koordlet.host.net import htb
from koordlet.host.net import links as net
from koordlet.host.net.links import Links, Queue
from koordlet.model.controls import HANDLE
from koordlet.model.network import Shaping
from koordlet.qos.protection import network as protection

log = logging.getLogger(__name__)

_LONGEST_NAME = 15

_Tree = tuple[int, Mapping[NetClass, Band]]  # its total, and its classes


@dataclass(slots=True)
class Uplink:
    """One NIC's queues and problems, as last read."""

    name: str
    index: int = 0
    ifb: int = 0
    at_s: float = field(default_factory=time.monotonic)
    queues: dict[Direction, Mapping[NetClass, Queue]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def ifb_name(uplink: str) -> str:
    name = f"kl-{uplink}"
    return name if len(name) <= _LONGEST_NAME else f"kl-{zlib.crc32(uplink.encode()):08x}"


def total_on(name: str, shaping: Shaping) -> int:
    if not (total := shaping.total or htb.link_speed(name)):
        raise RefusedError("its speed is not known; set totalNetworkBandwidth")
    return total


def shape(links: Links, name: str, shaping: Shaping) -> Uplink:
    """Give a NIC its classes. If they do not fit its speed, it keeps the shaping that it has."""
    uplink = Uplink(name, links.index(name) or 0)
    if not uplink.index:
        uplink.problems.append(f"{name} does not exist")
        return uplink
    trees: Mapping[Direction, _Tree] = {}
    with _noting(uplink, name):
        trees = _trees_for(links, uplink, shaping)
    for way in Direction:
        with _noting(uplink, title := f"{name}, {way}"):
            index: int | None = uplink.index
            if way is Direction.INGRESS:
                find = links.ensure_ifb if way in trees else links.index
                index = find(ifb_name(name))
            if index and (queues := _tree(links, index, title, *trees.get(way, (0, None)))):
                uplink.queues[way] = queues
                uplink.ifb = index if way is Direction.INGRESS else uplink.ifb
    return uplink


def _trees_for(links: Links, uplink: Uplink, shaping: Shaping) -> dict[Direction, _Tree]:
    if shaping.classes:
        total = total_on(uplink.name, shaping)
        return {way: (total, divide(asked, total)) for way, asked in shaping.classes.items()}
    # A direction that is no longer held keeps its tree until the other is free too.
    holders = {
        Direction.EGRESS: uplink.index,
        Direction.INGRESS: links.index(ifb_name(uplink.name)),
    }
    shaped = (way for way, index in holders.items() if index and links.tree(index)[0])
    rates = {**dict.fromkeys(shaped, protection.UNLIMITED_BITS), **shaping.link_rates[uplink.name]}
    return {way: (bits, protection.bands(bits)) for way, bits in rates.items()}


def unshape(links: Links, name: str) -> None:
    """Remove our qdisc and IFB device. The rules must have stopped sending packets there."""
    index = links.index(name) or 0
    for qdisc in links.qdiscs().get(index, ()):
        if (qdisc.parent, qdisc.handle) == (net.ROOT, HANDLE):
            links.remove_qdisc(index, qdisc)
    links.remove_link(ifb_name(name))
    log.info("%s is no longer shaped", name)


def foreign_qdisc(qdiscs: list[net.Qdisc]) -> net.Qdisc | None:
    """Return an egress qdisc of one interface that neither we nor the kernel put there."""
    if any((qdisc.parent, qdisc.handle) == (net.ROOT, HANDLE) for qdisc in qdiscs):
        return None
    return next((qdisc for qdisc in qdiscs if qdisc.handle and qdisc.parent != net.INGRESS), None)


def _tree(
    links: Links,
    index: int,
    title: str,
    total: int,
    bands: Mapping[NetClass, Band] | None,
) -> Mapping[NetClass, Queue]:
    had_total, queues = links.tree(index)
    if bands is None:
        return queues
    changed = {name: band for name, band in bands.items() if not _holds(queues.get(name), band)}
    if not changed and had_total // 8 == total // 8:
        return queues
    with htb.opened() as trees:
        if not had_total:
            _create_root(links, trees, index, title)
        trees.set_tree(index, total, changed)
    parts = (
        f"{name} {format_bits(b.request)} to {format_bits(b.limit)}" for name, b in bands.items()
    )
    is_routine = bands[NetClass.L0].limit > total or total == protection.UNLIMITED_BITS
    level = logging.DEBUG if is_routine else logging.INFO  # protection logs its own decisions
    log.log(level, "%s: %s, of %s", title, ", ".join(parts), format_bits(total))
    return links.tree(index)[1]


def _holds(queue: Queue | None, band: Band) -> bool:
    """Return whether the class already has these rates. The kernel rounds down to whole bytes."""
    if not (queue and queue.has_qdisc):
        return False
    held = queue.band
    return held.request // 8 == band.request // 8 and held.limit // 8 == band.limit // 8


def _create_root(links: Links, trees: htb.Htb, index: int, title: str) -> None:
    qdiscs = links.qdiscs().get(index, [])
    if theirs := foreign_qdisc(qdiscs):
        if not links.is_go_koordlets(index, theirs):
            raise RefusedError(f"it has someone else's qdisc, {theirs}, which is left alone")
        log.info("%s: taking over from the Go koordlet's tree", title)
    if all(qdisc.handle != HANDLE for qdisc in qdiscs):
        trees.add_root(index)


@contextmanager
def _noting(uplink: Uplink, title: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        uplink.problems.append(f"{title}: {error}; its earlier shaping stays")
    except (RefusedError, OSError) as error:
        uplink.problems.append(f"{title}: {getattr(error, 'strerror', None) or error}")
