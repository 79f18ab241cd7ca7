"""A network namespace's TCP connections. The numbers are those of linux/inet_diag.h and tcp.h."""

import socket
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from struct import Struct

from koordlet.host.net.links import entered
from koordlet.host.net.netlink import Netlink, decode
from koordlet.model.sample import Connection, Traffic

_NETLINK_SOCK_DIAG, _BY_FAMILY = 4, 20
_TCP_INFO, _CGROUP_ID = 2, 21  # attributes of a reply
_ESTABLISHED = 1 << 1
_REQUEST = Struct("BBBxI48x")  # family, protocol, the attributes wanted, states
_REPLY = Struct("=8x16s16s4xQ20x")  # our address, the peer's, and the socket's cookie
# Milliseconds since data was sent, the round trip in µs, bytes sent and received, segments sent.
_INFO = Struct("44xI20xI48xQQ20xI")
_A_MOMENT_MS = 200
_ID = Struct("Q")
_MOST = 512  # of each family. A server may have a hundred thousand.


def connections(namespace_file: str | None) -> list[Connection]:
    """Those to other addresses than their own. Raises OSError."""
    with entered(namespace_file):
        return [one for family in (socket.AF_INET, socket.AF_INET6) for one in _of_family(family)]


def _of_family(family: int) -> Iterator[Connection]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _ESTABLISHED)
    with closing(Netlink(_NETLINK_SOCK_DIAG)) as link:
        for reply in islice(link.dump(_BY_FAMILY, request), _MOST):
            own, peer, cookie = _REPLY.unpack_from(reply)
            fields = decode(reply[_REPLY.size :])
            if own != peer and _TCP_INFO in fields:
                idle_ms, trip_us, sent, received, segments = _INFO.unpack_from(fields[_TCP_INFO])
                cgroup_id = _ID.unpack(fields[_CGROUP_ID])[0] if _CGROUP_ID in fields else None
                sending = idle_ms < _A_MOMENT_MS, segments, Traffic(received, sent)
                yield Connection(cookie, peer, trip_us / 1e6, *sending, cgroup_id)
