import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.nri.wire import Decoder, Message, MessageKind, MuxConnection, ProtocolError, encode

messages = st.builds(
    Message,
    st.sampled_from(MuxConnection),
    st.integers(1, 2**32 - 1),
    st.sampled_from(MessageKind),
    st.binary(),
)


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def test_the_bytes_on_the_wire():
    data = encode(Message(MuxConnection.RUNTIME, 1, MessageKind.REQUEST, b"hi"))
    assert data == bytes.fromhex("00000002 0000000c  00000002 00000001 01 00") + b"hi"


@given(st.lists(messages), st.integers(1, 40), st.integers(1, 40), st.randoms())
def test_frames_reads_and_channels_may_be_cut_anywhere(sent, frame_size, read_size, random):
    frames = {}
    for channel in MuxConnection:
        stream = b"".join(encode(one)[8:] for one in sent if one.channel is channel)
        frames[channel] = pieces(stream, frame_size)
    data = b""
    while waiting := [channel for channel in MuxConnection if frames[channel]]:
        channel = random.choice(waiting)
        frame = frames[channel].pop(0)
        data += struct.pack(">II", channel, len(frame)) + frame

    decoder = Decoder()
    received = [one for read in pieces(data, read_size) for one in decoder.feed(read)]
    assert sorted(received, key=lambda m: m.channel) == sorted(sent, key=lambda m: m.channel)


def test_a_message_over_the_frame_limit():
    message = Message(MuxConnection.PLUGIN, 3, MessageKind.REQUEST, bytes(5 << 20))
    assert Decoder().feed(encode(message)) == [message]


def test_another_protocol_is_named_as_such():
    with pytest.raises(ProtocolError, match="not an NRI frame"):
        Decoder().feed(b"HTTP/1.1 400 Bad Request\r\n")
