"""The interfaces of one network namespace, and their simple queues.

A container's start waits for these few messages, and pyroute2 takes 13 ms to make them. The
numbers are those of linux/rtnetlink.h, pkt_sched.h and pkt_cls.h.
"""

import ctypes
import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from struct import Struct, pack, unpack, unpack_from
from typing import NamedTuple

from koordlet.api.bandwidth import Band, NetClass
from koordlet.host.files import read_whole
from koordlet.host.net.netlink import (
    ACK,
    CREATE,
    DUMP,
    EXCLUSIVE,
    REPLACE,
    Attributes,
    Netlink,
    decode,
    encode,
)
from koordlet.model.controls import CLASS_IDS, HANDLE
from koordlet.model.sample import Traffic

ROOT = 0xFFFFFFFF
INGRESS = 0xFFFFFFF1
POD_IFB = "koordlet-in"
TRUNK = HANDLE | 1
_GO_KOORDLETS_CLASSES = 0x10001, 0x10002, 0x10003, 0x10004
_BURST_S = 0.01  # with less, a busy CPU cannot keep a rate up
_QUEUE_S = 0.025
_LEAST_BURST = 10_000  # a jumbo frame
_LEAST_QUEUE = 200_000  # a few GSO frames
_MOST_QUEUE = 64 << 20
_LARGEST_PACKET = 256 << 10  # with BIG TCP, as Cilium sets it
_CLONE_NEWNET = 0x40000000
_HERE = "/proc/thread-self/ns/net"

_NEW_LINK = 16
_DELETE_LINK = 17
_GET_LINK = 18
_GET_ADDRESS = 22
_NEW_QDISC = 36
_DELETE_QDISC = 37
_GET_QDISC = 38
_GET_CLASS = 42
_NEW_FILTER = 44
_GET_FILTER = 46
_GET_STATS = 94
_STATS_REQUEST = Struct("xxxxII")  # index, and a mask of the attributes wanted
_LINK_STATS = 1
_LINK = Struct("xxxxiII")  # index, flags, and which of them to change
_ADDRESS = Struct("xxxBI")  # scope, index
_TC = Struct("xxxxiIII")  # index, handle, parent, and a filter's protocol or a class's qdisc
_TBF = Struct("xBxxxxxxI12xI8x")  # link layer, rate, limit
_HTB = Struct("8xI8xI16xI")  # rate, ceiling, priority
_COUNTS = Struct("Q4xI16xI")  # bytes, drops, backlog
_HTB_PARAMETERS = 1
_HTB_RATE = 6
_HTB_CEILING = 7
# Attributes of a qdisc, a class, a filter or an action.
_KIND = 1
_OPTIONS = 2
_STATS = 3
# Attributes of a link.
_NAME = 3
_QUEUE_LENGTH = 13
_LINK_INFO = 18
# Attributes of an address.
_PEER = 1
_LOCAL = 2
_TBF_PARAMETERS = 1
_TBF_RATE = 4
_TBF_BURST = 6
_U32_SELECTOR = 5
_U32_ACTIONS = 7
_MIRRED_PARAMETERS = 2
_UP = 1
_LOOPBACK = 1
_ETHERNET = 1
_ALL_PROTOCOLS = 3
_INGRESS_HANDLE = 0xFFFF0000
_MATCH_ALL = pack("BBB29x", 1, 0, 1)  # terminal, with one key whose mask is empty
_STOLEN = 4
_REDIRECT = 1
_MOST_32_BITS = 2**32 - 1


class Qdisc(NamedTuple):
    kind: str
    handle: int  # 0 if the kernel put it there
    parent: int
    bits: int = 0  # of a TBF
    burst: int = 0  # of a TBF, in bytes

    def __str__(self) -> str:
        return f"{self.kind} {self.handle >> 16:x}:"


class Queue(NamedTuple):
    """One class of an HTB tree."""

    band: Band
    sent_bytes: int
    drops: int
    backlog_bytes: int
    priority: int
    has_qdisc: bool


def own_namespace() -> str:
    return os.readlink(_HERE)


def default_interfaces() -> list[str]:
    """Return the interfaces with a default route.

    They are read from procfs, since a netlink dump of a large table takes seconds.
    """
    v4 = (line.split() for line in (read_whole("/proc/self/net/route") or "").splitlines())
    v6 = (line.split() for line in (read_whole("/proc/self/net/ipv6_route") or "").splitlines())
    names = {row[0] for row in v4 if row[1] == row[7] == "00000000"}
    return sorted((names | {row[9] for row in v6 if row[1] == "00"}) - {"lo", "*"})


def burst_bytes(bits: int) -> int:
    return min(max(round(bits / 8 * _BURST_S), _LEAST_BURST), _MOST_QUEUE)


def queue_bytes(bits: int) -> int:
    return min(max(round(bits / 8 * _QUEUE_S), _LEAST_QUEUE), _MOST_QUEUE)


@contextmanager
def links_of(namespace_file: str | None = None) -> Iterator["Links"]:
    with entered(namespace_file), closing(Netlink(socket.NETLINK_ROUTE)) as link:
        yield Links(link)


@contextmanager
def entered(namespace_file: str | None) -> Iterator[None]:
    """Move the calling thread into a network namespace for the block."""
    with ExitStack() as stack:
        if namespace_file:
            current, target = (stack.enter_context(open(p, "rb")) for p in (_HERE, namespace_file))
            if os.path.sameopenfile(current.fileno(), target.fileno()):
                raise OSError(errno.EINVAL, "its network is the host's")
            _enter(target.fileno())
            stack.callback(_enter, current.fileno())
        yield


def _enter(namespace: int) -> None:
    """Call setns. The type must be given, because the unit's RestrictNamespaces forbids "any"."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET):  # os.setns needs 3.12
        raise OSError(error := ctypes.get_errno(), os.strerror(error))


class Links:
    def __init__(self, link: Netlink) -> None:
        self._link = link

    def _change(self, kind: int, flags: int, head: bytes, attributes: Attributes = ()) -> None:
        self._link.ask(kind, ACK | flags, head + encode(attributes))

    def _dump(self, kind: int, head: Struct) -> Iterator[tuple[tuple[int, ...], dict[int, bytes]]]:
        for reply in self._link.ask(kind, DUMP, bytes(head.size)):
            yield head.unpack_from(reply), decode(reply[head.size :])

    # --- Interfaces ---

    def index(self, name: str) -> int | None:
        try:
            return socket.if_nametoindex(name)
        except OSError:
            return None

    def traffic(self, index: int) -> Traffic:
        (reply,) = self._link.ask(_GET_STATS, ACK, _STATS_REQUEST.pack(index, _LINK_STATS))
        return Traffic(*unpack_from("16xQQ", decode(reply[_STATS_REQUEST.size :])[_LINK_STATS]))

    def addresses(self) -> dict[bytes, int]:
        """Return the addresses of global scope, each with its interface's index."""
        return {
            address: index
            for (scope, index), fields in self._dump(_GET_ADDRESS, _ADDRESS)
            if scope == 0
            and index != _LOOPBACK
            and (address := fields.get(_LOCAL) or fields.get(_PEER))
        }

    def ensure_ifb(self, name: str) -> int:
        if (index := self.index(name)) is None:
            fields: Attributes = [
                (_NAME, name),
                (_QUEUE_LENGTH, 1000),
                (_LINK_INFO, [(_KIND, "ifb")]),
            ]
            self._change(_NEW_LINK, CREATE | EXCLUSIVE, _LINK.pack(0, _UP, _UP), fields)
            return socket.if_nametoindex(name)
        (found,) = self._link.ask(_GET_LINK, ACK, _LINK.pack(index, 0, 0))
        if not _LINK.unpack_from(found)[1] & _UP:
            self._change(_NEW_LINK, 0, _LINK.pack(index, _UP, _UP))
        return index

    def remove_link(self, name: str) -> None:
        if index := self.index(name):
            self._change(_DELETE_LINK, 0, _LINK.pack(index, 0, 0))

    # --- Queues ---

    def qdiscs(self) -> dict[int, list[Qdisc]]:
        """Return the qdiscs, by interface index."""
        found: dict[int, list[Qdisc]] = {}
        for (index, handle, parent, _), fields in self._dump(_GET_QDISC, _TC):
            kind = fields[_KIND].rstrip(b"\0").decode()
            sizes = _tbf_sizes(decode(fields[_OPTIONS])) if kind == "tbf" else (0, 0)
            found.setdefault(index, []).append(Qdisc(kind, handle, parent, *sizes))
        return found

    def remove_qdisc(self, index: int, qdisc: Qdisc) -> None:
        self._change(_DELETE_QDISC, 0, _TC.pack(index, qdisc.handle, qdisc.parent, 0))

    def limit(self, index: int, bits: int, old: Qdisc | None) -> None:
        """Set a TBF on an interface.

        A change keeps what is queued, so the burst must not shrink below a queued packet: a packet
        larger than the burst would block the queue for good.
        """
        rate = bits // 8
        burst = burst_bytes(bits)
        if old:
            burst = max(burst, min(old.burst, _LARGEST_PACKET))
        options: Attributes = [
            (
                _TBF_PARAMETERS,
                _TBF.pack(_ETHERNET, min(rate, _MOST_32_BITS), burst + queue_bytes(bits)),
            ),
            (_TBF_RATE, pack("Q", rate)),
            (_TBF_BURST, burst),
        ]
        head = _TC.pack(index, HANDLE, ROOT, 0)
        self._change(_NEW_QDISC, CREATE | REPLACE, head, [(_KIND, "tbf"), (_OPTIONS, options)])

    def hook_ingress(self, index: int) -> None:
        head = _TC.pack(index, _INGRESS_HANDLE, INGRESS, 0)
        self._change(_NEW_QDISC, CREATE | EXCLUSIVE, head, [(_KIND, "ingress")])

    def filters_ingress(self, index: int) -> bool:
        return bool(self._link.ask(_GET_FILTER, DUMP, _TC.pack(index, 0, _INGRESS_HANDLE, 0)))

    def redirect_ingress(self, index: int, ifb: int) -> None:
        redirect = [(_MIRRED_PARAMETERS, pack("8xi8xiI", _STOLEN, _REDIRECT, ifb))]
        actions: Attributes = [(1, [(_KIND, "mirred"), (_OPTIONS, redirect)])]
        options: Attributes = [(_U32_SELECTOR, _MATCH_ALL), (_U32_ACTIONS, actions)]
        head = _TC.pack(index, 0, _INGRESS_HANDLE, socket.htons(_ALL_PROTOCOLS))
        self._change(_NEW_FILTER, CREATE | EXCLUSIVE, head, [(_KIND, "u32"), (_OPTIONS, options)])

    def tree(self, index: int) -> tuple[int, dict[NetClass, Queue]]:
        """Return the total rate and the classes of our HTB tree, as far as it exists."""
        classes = self._classes(index)
        queues = {name: classes[id_] for name, id_ in CLASS_IDS.items() if id_ in classes}
        return classes[TRUNK].band.limit if TRUNK in classes else 0, queues

    def is_go_koordlets(self, index: int, root: Qdisc) -> bool:
        """Return whether the root is the Go koordlet's tree.

        That has four fixed classes with three priorities, and perhaps some for pods.
        """
        classes = self._classes(index) if (root.kind, root.handle) == ("htb", 0x10000) else {}
        priorities = [classes[id_].priority for id_ in _GO_KOORDLETS_CLASSES if id_ in classes]
        return priorities[1:] == [1, 2, 3]

    def _classes(self, index: int) -> dict[int, Queue]:
        found = {}
        for reply in self._link.ask(_GET_CLASS, DUMP, _TC.pack(index, 0, 0, 0)):
            if (fields := decode(reply[_TC.size :]))[_KIND] == b"htb\0":
                options = decode(fields[_OPTIONS])
                rate, ceiling, priority = _HTB.unpack_from(options[_HTB_PARAMETERS])
                band = Band(
                    _bits(options.get(_HTB_RATE), rate), _bits(options.get(_HTB_CEILING), ceiling)
                )
                sent, drops, backlog = _COUNTS.unpack_from(fields[_STATS])
                _, id_, _, qdisc = _TC.unpack_from(reply)
                found[id_] = Queue(band, sent, drops, backlog, priority, bool(qdisc))
        return found


def _tbf_sizes(options: dict[int, bytes]) -> tuple[int, int]:
    """Return a TBF's rate, and the burst that `Links.limit` gave it."""
    _, rate, limit = _TBF.unpack(options[_TBF_PARAMETERS])
    bits = _bits(options.get(_TBF_RATE), rate)
    return bits, limit - queue_bytes(bits)


def _bits(wide: bytes | None, narrow: int) -> int:
    """Return a rate in bits a second.

    One that needs over 32 bits comes in an attribute of its own.
    """
    return 8 * int(unpack("Q", wide)[0] if wide else narrow)
