"""NRI's framing: bytes in, messages out, and no sockets.

One stream carries two logical connections, in mux frames:

    connection (u32) | length (u32) | bytes

Each connection is a byte stream of its own, of ttrpc messages:

    length (u32) | stream (u32) | type (u8) | flags (u8) | protobuf body

All numbers are big-endian. Frames and messages need not line up: a message may span frames, and
a frame may hold several messages. A response has the stream number of its request.
"""

import struct
from dataclasses import dataclass
from enum import IntEnum

_FRAME = struct.Struct(">II")
_MESSAGE = struct.Struct(">IIBB")
_LARGEST_FRAME_OUT = 4 << 20  # what the runtime's mux reads at once
# ttrpc stops at 4 MiB, but containerd 1.7 sends a whole node in one message regardless.
_LARGEST_IN = 256 << 20


class ProtocolError(Exception):
    """The peer is not speaking NRI. The connection cannot go on."""


class MuxConnection(IntEnum):
    PLUGIN = 1  # the runtime calls us
    RUNTIME = 2  # we call the runtime


class MessageKind(IntEnum):
    REQUEST = 1
    RESPONSE = 2


@dataclass(frozen=True, slots=True)
class Message:
    channel: MuxConnection
    stream: int
    kind: MessageKind
    body: bytes


def encode(message: Message) -> bytes:
    data = _MESSAGE.pack(len(message.body), message.stream, message.kind, 0) + message.body
    pieces = (data[at : at + _LARGEST_FRAME_OUT] for at in range(0, len(data), _LARGEST_FRAME_OUT))
    return b"".join(_FRAME.pack(message.channel, len(piece)) + piece for piece in pieces)


class Decoder:
    def __init__(self) -> None:
        self._frames = bytearray()
        self._channels = {channel.value: bytearray() for channel in MuxConnection}

    def feed(self, data: bytes) -> list[Message]:
        """Take the next bytes from the socket; return the messages that they complete."""
        self._frames += data
        messages = []
        while len(self._frames) >= _FRAME.size:
            channel, length = _FRAME.unpack_from(self._frames)
            if channel not in self._channels or length > _LARGEST_IN:
                raise ProtocolError(f"not an NRI frame: {self._frames[: _FRAME.size].hex()}")
            if (payload := _take(self._frames, _FRAME.size, length)) is None:
                break
            self._channels[channel] += payload
            messages += self._complete_messages(MuxConnection(channel))
        return messages

    def _complete_messages(self, channel: MuxConnection) -> list[Message]:
        buffer = self._channels[channel]
        messages = []
        while len(buffer) >= _MESSAGE.size:
            length, stream, kind, _ = _MESSAGE.unpack_from(buffer)
            if length > _LARGEST_IN:
                raise ProtocolError(f"a message of {length} bytes is too large")
            if (body := _take(buffer, _MESSAGE.size, length)) is None:
                break
            if kind in (
                MessageKind.REQUEST,
                MessageKind.RESPONSE,
            ):  # NRI has no use for streamed data
                messages.append(Message(channel, stream, MessageKind(kind), body))
        return messages


def _take(buffer: bytearray, header: int, length: int) -> bytes | None:
    """Remove one record from the front of a buffer and return its body, if it is all there."""
    if len(buffer) < header + length:
        return None
    body = bytes(buffer[header : header + length])
    del buffer[: header + length]
    return body
