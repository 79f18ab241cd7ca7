"""Just within each limit is taken. Past it comes a refusal that names it, in bounded memory."""

import json
import socket
import struct
import tracemalloc
from contextlib import ExitStack, suppress

import pytest

from koordlet.api.cpuset import CpuSet
from koordlet.api.errors import InputError
from koordlet.api.parsing.text import parse_documents, parse_json
from koordlet.nri import wire
from tests.support.waiting import becomes

LAUGHS = "a0: &a0 [ha]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30)
)
MERGES = "a0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)
LADDER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))


def yaml(text):
    return parse_documents(text.encode())


def frame(length, inner):
    return wire.Decoder().feed(struct.pack(">IIIIBB", 1, length, inner, 1, 1, 0))


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: parse_json("[" * 65 + "]" * 65), "nested over 64 deep"),
        (lambda: parse_json('{"a":' * 50_000), "nested over 64 deep"),
        (lambda: yaml("a: " + "[" * 50_000), "line 1: nested over 64 deep|64 deep at line 1"),
        (lambda: yaml("a: " + "[" * 64 + "]" * 64), "line 1: nested over 64 deep"),
        (lambda: yaml("[" * 65 + "]" * 65), "nested over 64 deep"),
        (lambda: yaml("[" * 50_000), "nested over 64 deep"),
        (lambda: yaml("- " * 50_000), "nested over 64 deep"),
        (lambda: yaml(LADDER), "nested over 64 deep"),
        (lambda: yaml(LAUGHS), "aliases repeat over 1 MiB"),
        (lambda: yaml(MERGES), "aliases repeat over 1 MiB"),
        (lambda: yaml("a: &a [*a]"), "an alias is inside what it stands for"),
        (lambda: CpuSet.parse("0-16384"), "up to 16383"),
        (lambda: frame((256 << 20) + 1, 0), "not an NRI frame"),
        (lambda: frame(10, (256 << 20) + 1), "bytes is too large"),
    ],
)
def test_past_a_limit(attempt, cause):
    tracemalloc.start()
    try:
        with pytest.raises((InputError, wire.ProtocolError), match=cause):
            attempt()
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_within_the_limits():
    deepest = "[" * 64 + "]" * 64
    assert parse_json(deepest) == json.loads(deepest) == yaml(f"# YAML\n{deepest}")[0]
    assert yaml("a: &a {k: v}\nb: {<<: *a, l: w}")[0]["b"] == {"k": "v", "l": "w"}
    assert parse_json('"\\ud83d\\ude00"') == "\U0001f600"
    assert len(CpuSet.parse("0-16383")) == 16384


@pytest.mark.parametrize("words", [("run", "--slo-file"), ("run", "--config"), ("plan", "-f")])
def test_a_file_with_no_end(stopped, words):
    stopped.flags = [*stopped.flags * (words[0] == "run"), words[1], "/dev/zero"]
    done = stopped.command(words[0])
    assert done.returncode == 2
    assert done.stderr == "koordlet: /dev/zero: it is larger than 16 MiB\n"


def test_idle_and_endless_http_clients_shut_nobody_out(daemon):
    def connect():
        return stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port), 10))

    with ExitStack() as stack:
        before = len(list(daemon.descriptors()))
        oldest, *_ = (connect() for _ in range(200))
        with suppress(ConnectionResetError):
            assert oldest.recv(1) == b""
        becomes(lambda: len(list(daemon.descriptors())) < before + 100, True)
        with pytest.raises(ConnectionError):
            connect().sendall(b"GET /metrics HTTP/1.1\r\nX: " + b"x" * (64 << 20))
        assert daemon.get("/healthz") == (200, "ok\n")
