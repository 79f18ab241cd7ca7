"""A network namespace's TCP connections. The numbers are those of linux/inet_diag.h and tcp.h."""

import socket
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from struct import Struct

from koordlet.host.net.links import entered
from koordlet.host.net.netlink import Netlink, decode
from koordlet.model.sample import Connection, Traffic

_NETLINK_SOCK_DIAG = 4
_BY_FAMILY = 20
# Attributes of a reply.
_TCP_INFO = 2
_CGROUP_ID = 21
_ESTABLISHED = 1 << 1
_REQUEST = Struct("BBBxI48x")  # family, protocol, the attributes wanted, states
_REPLY = Struct("=8x16s16s4xQ20x")  # our address, the peer's, and the socket's cookie
_IDLE = Struct("44xI4xI")  # milliseconds since data was last sent, and received
_INFO = Struct("68xI48xQQ20xI")  # the round trip in µs, bytes sent and received, segments sent
_ATTRIBUTE_HEAD_BYTES = 4
_A_MOMENT_MS = 200
_IN_USE_MS = 1000
_ID = Struct("Q")
_MOST = 512  # of each family. A server may have a hundred thousand.


def connections(namespace_file: str | None) -> list[Connection]:
    """List the connections in use, except those of an address to itself. Raises OSError."""
    with entered(namespace_file):
        return [
            found for family in (socket.AF_INET, socket.AF_INET6) for found in _of_family(family)
        ]


def _of_family(family: int) -> Iterator[Connection]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _ESTABLISHED)
    head = b""
    info_at = 0
    with closing(Netlink(_NETLINK_SOCK_DIAG)) as link:
        for reply in islice(link.dump(_BY_FAMILY, request), _MOST):
            # Most are idle. Replies are laid out alike, so those need not be decoded to tell.
            is_alike = head and reply[info_at - len(head) : info_at] == head
            if is_alike and min(_IDLE.unpack_from(reply, info_at)) > _IN_USE_MS:
                continue
            fields = decode(reply[_REPLY.size :])
            if not (info := fields.get(_TCP_INFO)):
                continue
            info_at = reply.rindex(info)
            head = reply[info_at - _ATTRIBUTE_HEAD_BYTES : info_at]
            local, peer, cookie = _REPLY.unpack_from(reply)
            sent_ms, received_ms = _IDLE.unpack_from(info)
            if local != peer and min(sent_ms, received_ms) <= _IN_USE_MS:
                trip_us, sent, received, segments = _INFO.unpack_from(info)
                cgroup_id = _ID.unpack(fields[_CGROUP_ID])[0] if _CGROUP_ID in fields else None
                sending = sent_ms < _A_MOMENT_MS, segments, Traffic(received, sent)
                yield Connection(cookie, peer, trip_us / 1e6, *sending, cgroup_id)
