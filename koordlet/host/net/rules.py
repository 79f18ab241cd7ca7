"""The nftables rules that put each packet in a traffic class. No I/O.

They only set the packet's priority, which HTB takes for a class.

    out   a pod's address, before masquerading ─┐
          a socket's cgroup ────────────────────┴─> class ─> its flow is learnt, as on the wire
    in    a pod's address, or a learnt flow ──────> class ─> an IFB device, to be queued there

Learning flows is what classifies replies: on the way in, nothing has undone masquerading yet, or
found the socket. There are four tables, so that a kernel that lacks one feature still has the rest.
"""

import socket
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from koordlet.api.bandwidth import NetClass
from koordlet.host.net.nftables import (
    AddressFamily,
    Chain,
    Elements,
    Expression,
    NftTable,
    Rule,
    Set,
    Type,
)
from koordlet.model.controls import CLASS_IDS

# Hooks of the inet family.
_OUTPUT = 3
_POSTROUTING = 4
_INET_INGRESS = 5
# Hooks of the netdev family.
_INGRESS = 0
_EGRESS = 1
# Priorities of chains.
_BEFORE_NAT = -140  # after the Go koordlet's iptables rules
_AFTER_NAT = 300
_LAST = 1000
_ETHERTYPE = 1
_PRIORITY = 2
_OUT_INTERFACE = 5
_FAMILY = 15
_PROTOCOL = 16
_NET_CLS = 23
_NETWORK = 1
_TRANSPORT = 2
_FIRST = 8  # of the registers, which have four bytes each
_CLASS = Type(23, 4, is_native=True)
_PORT = Type(13, 2)
_IP_PROTOCOL = Type(12, 1)
_INTERFACE = Type(20, 4, is_native=True)
_CGROUP = Type(46, 8, is_native=True)
_FLOWS = 262_144, 60  # how many are learnt, and for how many idle seconds
_WITH_PORTS = socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_SCTP
_BELOW_L0 = NetClass.L2, NetClass.L1


@dataclass(frozen=True, slots=True)
class _Version:
    name: str
    family: int
    ethertype: int
    address: Type
    source: int  # offsets in its header
    destination: int


_VERSIONS = (
    _Version("v4", 2, 0x0800, Type(7, 4), 12, 16),
    _Version("v6", 10, 0x86DD, Type(8, 16), 8, 24),
)
PODS = NftTable(AddressFamily.INET, "koordlet")
HOST = NftTable(AddressFamily.INET, "koordlet_host")
TO_IFB = NftTable(AddressFamily.NETDEV, "koordlet")
UNROUTED = NftTable(AddressFamily.NETDEV, "koordlet_unrouted")
TABLES = TO_IFB, UNROUTED, HOST, PODS


def pods_table(addresses: Elements, uplinks: Mapping[str, int]) -> NftTable:
    """Build the table that classifies pods' routed packets. `uplinks` has indexes by name."""
    bare = _bare_pods_table(tuple(uplinks.items()))
    return replace(bare, elements={**bare.elements, **addresses})


@lru_cache(1)
def _bare_pods_table(uplinks: tuple[tuple[str, int], ...]) -> NftTable:
    sets = [Set("uplinks", _INTERFACE), Set("with_ports", _IP_PROTOCOL), *_address_maps()]
    outbound = list[Rule]()
    learning = list[Rule]()
    inbound = list[Rule]()
    for version in _VERSIONS:
        is_it = _is(_FAMILY, bytes([version.family]))
        outbound.append([*is_it, *_by_address(version, version.source)])
        for net_class in _BELOW_L0:
            flows = f"{net_class.lower()}_flows_{version.name}"
            sets.append(Set(flows, version.address + _PORT + _PORT + _IP_PROTOCOL, None, _FLOWS))
            is_worth_it = [*_is(_PRIORITY, _class(net_class)), *_is_in(_OUT_INTERFACE, "uplinks")]
            remember: Expression = "dynset", [(1, flows), (3, 1), (4, _FIRST)]
            learning.append([*is_it, *is_worth_it, *_flow(version, is_inbound=False), remember])
            is_known: Expression = "lookup", [(1, flows), (2, _FIRST)]
            inbound.append(
                [*is_it, *_flow(version, is_inbound=True), is_known, *_classify(net_class)]
            )
        inbound.append([*is_it, *_by_address(version, version.destination)])
    chains = [
        Chain("outbound", _POSTROUTING, _BEFORE_NAT, outbound),
        Chain("learn", _POSTROUTING, _AFTER_NAT, learning),
        *(Chain(f"from_{n}", _INET_INGRESS, _LAST, inbound, name) for name, n in uplinks),
    ]
    elements = {
        "uplinks": {struct.pack("I", index): b"" for _, index in uplinks},
        "with_ports": {bytes([protocol]): b"" for protocol in _WITH_PORTS},
    }
    return NftTable(PODS.family, PODS.name, sets, chains, elements)


def host_table(cgroups: Mapping[int, NetClass] | None, levels: Iterable[int]) -> NftTable:
    """Build the table that classifies sockets by cgroup v2 id, or with None by net_cls."""
    if cgroups is None:
        rules = [
            [*_is(_NET_CLS, _class(net_class)), *_classify(net_class)] for net_class in _BELOW_L0
        ]
        return NftTable(HOST.family, HOST.name, (), [Chain("sockets", _OUTPUT, _BEFORE_NAT, rules)])
    rules = [  # the deepest comes last, and wins
        [("socket", [(1, 3), (2, _FIRST), (3, level)]), *_classify_by("cgroups")]
        for level in sorted(set(levels))
    ]
    chains = [Chain("sockets", _OUTPUT, _BEFORE_NAT, rules)] if rules else []
    elements = {
        "cgroups": {struct.pack("Q", id_): _class(net_class) for id_, net_class in cgroups.items()}
    }
    return NftTable(HOST.family, HOST.name, [Set("cgroups", _CGROUP, _CLASS)], chains, elements)


def unrouted_table(addresses: Elements, uplinks: Mapping[str, int]) -> NftTable:
    """Build the table for packets that reach an uplink unrouted, by macvlan, ipvlan or a bridge."""
    rules = [
        [
            *_is(_ETHERTYPE, struct.pack(">H", version.ethertype)),
            *_by_address(version, version.source),
        ]
        for version in _VERSIONS
    ]
    chains = [Chain(f"to_{n}", _EGRESS, _LAST, rules, name) for name, n in uplinks.items()]
    return NftTable(UNROUTED.family, UNROUTED.name, list(_address_maps()), chains, addresses)


def ifb_table(uplinks: Mapping[str, int], ifbs: Mapping[str, int]) -> NftTable:
    """Build the table that sends incoming packets through an IFB device.

    `ifbs` has the index of each uplink's IFB, which queues a packet and hands it back unchanged.
    """
    chains = []
    for name, ifb in ifbs.items():
        forward: Rule = [_load(struct.pack("I", ifb)), ("fwd", [(1, _FIRST)])]
        chains.append(Chain(f"from_{uplinks[name]}", _INGRESS, _LAST + 1, [forward], name))
    return NftTable(TO_IFB.family, TO_IFB.name, (), chains)


def _address_maps() -> Iterator[Set]:
    return (Set(f"pods_{version.name}", version.address, _CLASS) for version in _VERSIONS)


def address_elements(addresses: Mapping[bytes, NetClass]) -> Elements:
    return {
        f"pods_{version.name}": {
            a: _class(c) for a, c in addresses.items() if len(a) == version.address.size
        }
        for version in _VERSIONS
    }


@cache
def _class(net_class: NetClass) -> bytes:
    return struct.pack("I", CLASS_IDS[net_class])


def _load(data: bytes) -> Expression:
    return "immediate", [(1, _FIRST), (2, [(1, data)])]


def _meta(key: int, register: int = _FIRST) -> Expression:
    return "meta", [(2, key), (1, register)]


def _payload(base: int, offset: int, size: int, register: int = _FIRST) -> Expression:
    return "payload", [(1, register), (2, base), (3, offset), (4, size)]


def _is(key: int, value: bytes) -> Rule:
    return [_meta(key), ("cmp", [(1, _FIRST), (2, 0), (3, [(1, value)])])]


def _is_in(key: int, name: str) -> Rule:
    return [_meta(key), ("lookup", [(1, name), (2, _FIRST)])]


_SET_PRIORITY: Expression = "meta", [(2, _PRIORITY), (3, _FIRST)]


def _classify(net_class: NetClass) -> Rule:
    return [_load(_class(net_class)), _SET_PRIORITY]


def _classify_by(name: str) -> Rule:
    return [("lookup", [(1, name), (2, _FIRST), (3, _FIRST)]), _SET_PRIORITY]


def _by_address(version: _Version, offset: int) -> Rule:
    return [_payload(_NETWORK, offset, version.address.size), *_classify_by(f"pods_{version.name}")]


def _flow(version: _Version, *, is_inbound: bool) -> Rule:
    """Load a flow's key, which is the same in both directions.

    It is the far end's address and port, our port, and the protocol.
    """
    size = version.address.size
    after = _FIRST + version.address.size // 4
    far_port = 0 if is_inbound else 2  # offsets in the transport header
    near_port = 2 if is_inbound else 0
    return [
        *_is_in(_PROTOCOL, "with_ports"),
        _payload(_NETWORK, version.source if is_inbound else version.destination, size),
        _payload(_TRANSPORT, far_port, 2, after),
        _payload(_TRANSPORT, near_port, 2, after + 1),
        _meta(_PROTOCOL, after + 2),
    ]
