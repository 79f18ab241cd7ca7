"""Netlink's framing: messages, attributes and replies. The numbers are those of linux/netlink.h."""

import os
import socket
import struct
from collections.abc import Iterator, Sequence

ACK = 0x4
REPLACE = 0x100
EXCLUSIVE = 0x200
DUMP = 0x300
CREATE = 0x400
APPEND = 0x800
_REQUEST = 0x1
_NESTED = 0x8000
_TYPE_BITS = 0x3FFF
_ERROR = 2
_DONE = 3
_HEADER = struct.Struct("IHHII")
_TIMEOUT_S = 10

Attributes = Sequence[tuple[int, "int | str | bytes | Attributes"]]


class Netlink:
    """A netlink socket, which belongs to the network namespace that it is first used in."""

    def __init__(self, protocol: int) -> None:
        self._protocol = protocol
        self._socket: socket.socket | None = None
        self.sequence = 0  # of the latest message

    def ask(self, kind: int, flags: int, body: bytes) -> list[bytes]:
        """Send one request and return its replies. `flags` must have ACK or DUMP."""
        return self.exchange(self.message(kind, flags, body), self.sequence)

    def dump(self, kind: int, body: bytes) -> Iterator[bytes]:
        """Yield a dump's replies, which the kernel makes as they are read.

        A caller that stops early must close the socket.
        """
        return _replies(self._send(self.message(kind, DUMP, body)), self.sequence)

    def message(self, kind: int, flags: int, body: bytes) -> bytes:
        self.sequence += 1
        return (
            _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, self.sequence, 0) + body
        )

    def exchange(self, messages: bytes, first_sequence: int) -> list[bytes]:
        """Send messages and return the replies, up to the end of a dump or an acknowledgement."""
        return list(_replies(self._send(messages), first_sequence))

    def _send(self, messages: bytes) -> socket.socket:
        if self._socket is None:
            self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, self._protocol)
            self._socket.settimeout(_TIMEOUT_S)
        self._socket.send(messages)
        return self._socket

    def close(self) -> None:
        if self._socket:
            self._socket.close()


def encode(attributes: Attributes, byte_order: str = "=") -> bytes:
    """Encode attributes. A number takes four bytes."""
    parts = []
    for number, value in attributes:
        if isinstance(value, int):
            data = struct.pack(f"{byte_order}I", value & 0xFFFFFFFF)
        elif isinstance(value, str):
            data = value.encode() + b"\0"
        elif isinstance(value, bytes):
            data = value
        else:
            number = number | _NESTED
            data = encode(value, byte_order)
        parts.append(struct.pack("HH", 4 + len(data), number) + data + bytes(-len(data) % 4))
    return b"".join(parts)


def decode(data: bytes) -> dict[int, bytes]:
    found = {}
    at = 0
    while at < len(data):
        size, number = struct.unpack_from("HH", data, at)
        found[number & _TYPE_BITS] = data[at + 4 : at + size]
        at += size + 3 & ~3
    return found


def _replies(link: socket.socket, since: int) -> Iterator[bytes]:
    """Yield replies, skipping those to requests before the sequence number `since`."""
    while data := link.recv(1 << 16):
        while data:
            size, kind, _, sequence, _ = _HEADER.unpack_from(data)
            body = data[_HEADER.size : size]
            data = data[size + 3 & ~3 :]
            if sequence >= since and kind not in (_ERROR, _DONE):
                yield body
            elif sequence >= since:
                if error := -struct.unpack_from("i", body)[0]:
                    raise OSError(error, os.strerror(error))
                return
