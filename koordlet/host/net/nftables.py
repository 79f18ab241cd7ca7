"""Just enough of nftables' netlink protocol. The numbers are those of linux/netfilter/nf_tables.h.

pyroute2 cannot say a socket's cgroup level, and a host need not have the nft program.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from koordlet.host.net.netlink import ACK, APPEND, CREATE, DUMP, Attributes, Netlink, encode

_NETLINK_NETFILTER = 12
_SUBSYSTEM = 10
_NEW_TABLE = 0
_DELETE_TABLE = 2
_NEW_CHAIN = 3
_NEW_RULE = 6
_GET_RULE = 7
_NEW_SET = 9
_NEW_ELEMENTS = 12
_DELETE_ELEMENTS = 14
_BATCH_BEGIN = 16
_BATCH_END = 17
_IS_MAP = 0x8
_IS_LEARNT = 0x30
_ELEMENTS_A_MESSAGE = 500  # an attribute has at most 64 KiB

Expression = tuple[str, Attributes]
Rule = Sequence[Expression]


class AddressFamily(IntEnum):
    INET = 1
    NETDEV = 5


@dataclass(frozen=True, slots=True)
class Type:
    """The data type of a set's keys or values.

    Its number and byte order are only for `nft list`.
    """

    number: int
    size: int
    is_native: bool = False

    def __add__(self, other: "Type") -> "Type":
        return Type(self.number << 6 | other.number, (self.size + 3 & ~3) + (other.size + 3 & ~3))


@dataclass(frozen=True, slots=True)
class Set:
    name: str
    key: Type
    value: Type | None = None  # for a map
    learnt: tuple[int, int] | None = None  # if rules fill it: its size, and its timeout in seconds


@dataclass(frozen=True, slots=True)
class Chain:
    name: str
    hook: int
    priority: int
    rules: Sequence[Rule]
    device: str = ""


Elements = Mapping[str, Mapping[bytes, bytes]]  # by set; in one that is no map, values are empty


@dataclass(frozen=True, slots=True)
class NftTable:
    family: AddressFamily
    name: str
    sets: Sequence[Set] = ()
    chains: Sequence[Chain] = ()
    elements: Elements = field(default_factory=dict, compare=False)

    @property
    def key(self) -> tuple[AddressFamily, str]:
        return self.family, self.name

    @property
    def rule_count(self) -> int:
        return sum(len(chain.rules) for chain in self.chains)


class Nftables:
    """An nftables client for the namespace that it is first used in.

    Each change is one transaction.
    """

    def __init__(self) -> None:
        self._link = Netlink(_NETLINK_NETFILTER)

    def put(self, table: NftTable) -> None:
        """Replace the table of that name. A table with no chains is only removed."""
        name: Attributes = [(1, table.name)]
        messages = [(_NEW_TABLE, name), (_DELETE_TABLE, name)]
        if table.chains:
            messages += [(_NEW_TABLE, name), *_contents(table)]
        self._commit(table.family, messages)

    def update(self, old: NftTable, new: NftTable) -> None:
        """Apply the difference between two tables that differ only in their elements."""
        messages: list[tuple[int, Attributes]] = []
        for name, now in new.elements.items():
            if (before := old.elements[name]) == now:
                continue
            removed = {key: b"" for key, value in before.items() if now.get(key) != value}
            added = {key: value for key, value in now.items() if before.get(key) != value}
            messages += _elements(_DELETE_ELEMENTS, new.name, name, removed)
            messages += _elements(_NEW_ELEMENTS, new.name, name, added)
        if messages:
            self._commit(new.family, messages)

    def count_rules(self, table: NftTable) -> int:
        body = _header(table.family) + encode([(1, table.name)])
        return len(self._link.ask(_SUBSYSTEM << 8 | _GET_RULE, DUMP, body))

    def _commit(self, family: AddressFamily, messages: Sequence[tuple[int, Attributes]]) -> None:
        link = self._link
        edge = _header(0, _SUBSYSTEM)
        parts = [link.message(_BATCH_BEGIN, 0, edge)]
        first = link.sequence
        for n, (kind, attributes) in enumerate(messages, 1):
            flags = 0 if kind in (_DELETE_TABLE, _DELETE_ELEMENTS) else CREATE | APPEND
            if n == len(messages):  # only errors are reported for the others
                flags |= ACK
            body = _header(family) + encode(attributes, ">")
            parts.append(link.message(_SUBSYSTEM << 8 | kind, flags, body))
        link.exchange(b"".join([*parts, link.message(_BATCH_END, 0, edge)]), first)


def _contents(table: NftTable) -> Iterator[tuple[int, Attributes]]:
    for number, nft_set in enumerate(table.sets, 1):
        flags = (_IS_MAP if nft_set.value else 0) | (_IS_LEARNT if nft_set.learnt else 0)
        fields: list[tuple[int, int | str | bytes | Attributes]]
        fields = [
            (1, table.name),
            (2, nft_set.name),
            (3, flags),
            (4, nft_set.key.number),
            (5, nft_set.key.size),
        ]
        if nft_set.value:
            fields += [(6, nft_set.value.number), (7, nft_set.value.size)]
        if nft_set.learnt:
            fields += [
                (9, [(1, nft_set.learnt[0])]),
                (11, struct.pack(">Q", 1000 * nft_set.learnt[1])),
            ]
        orders = (nft_set.key.is_native, nft_set.value and nft_set.value.is_native)
        user_data = b"".join(
            struct.pack("=BBI", n, 4, 1) for n, is_native in enumerate(orders) if is_native
        )
        yield _NEW_SET, [*fields, (10, number), *([(13, user_data)] if user_data else [])]
        yield from _elements(
            _NEW_ELEMENTS, table.name, nft_set.name, table.elements.get(nft_set.name, {})
        )
    for chain in table.chains:
        hook: list[tuple[int, int | str]] = [(1, chain.hook), (2, chain.priority)]
        if chain.device:
            hook.append((3, chain.device))
        yield _NEW_CHAIN, [(1, table.name), (3, chain.name), (4, hook), (7, "filter")]
        for rule in chain.rules:
            steps: Attributes = [(1, [(1, name), (2, data)]) for name, data in rule]
            yield _NEW_RULE, [(1, table.name), (2, chain.name), (4, steps)]


def _elements(
    kind: int, table: str, name: str, elements: Mapping[bytes, bytes]
) -> Iterator[tuple[int, Attributes]]:
    listed: Attributes = [
        (1, [(1, [(1, key)]), *([(2, [(1, value)])] if value else [])])
        for key, value in elements.items()
    ]
    for start in range(0, len(listed), _ELEMENTS_A_MESSAGE):
        yield kind, [(1, table), (2, name), (3, listed[start : start + _ELEMENTS_A_MESSAGE])]


def _header(family: int, resource: int = 0) -> bytes:
    return struct.pack(">BBH", family, 0, resource)
