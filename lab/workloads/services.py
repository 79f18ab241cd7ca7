"""Real services in containers' cgroups and networks, and an open-loop load on them."""

import os
import random
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lab import programs
from lab.containerd import Container, Containerd
from lab.namespaces import within
from lab.network import namespace_of
from lab.process import LabError, eventually
from lab.workloads import loads

_FILE_BYTES = 8 << 10
_VALUE_BYTES = 256
_HTTP_PORT = 8080
_VALKEY_PORT = 6379
_HTTP_REST = " HTTP/1.1\r\nHost: lab\r\nAccept-Encoding: gzip\r\n\r\n"
# Compressing makes each request cost about a quarter of a millisecond of CPU.
_NGINX_CONFIG = """
daemon off; master_process off; user root; pid {home}/nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    {temporary}
    gzip on; gzip_comp_level 6; gzip_types *;
    output_buffers 2 8k; # a file that is smaller than its buffer would not be read directly
    server {{
        listen {port};
        location /cached/ {{ alias {home}/files/; }}
        location /direct/ {{ alias {home}/files/; directio 4k; directio_alignment 4k; }}
    }}
}}
"""


class Answer(NamedTuple):
    due_s: float  # on the monotonic clock
    took_ms: float


@dataclass(frozen=True)
class Endpoint:
    """What to ask of a service. A request is `before`, a key of five digits, and `after`."""

    address: str
    port: int
    keys: int
    before: str
    after: str
    end: str  # of a reply


class Site:
    """nginx's files. `home` is on a real disk, if they are to be read from one."""

    def __init__(self, home: Path, files: int) -> None:
        self.home = home
        self.files = files
        (home / "files").mkdir(parents=True)
        chance = random.Random(0)
        words = [chance.randbytes(4).hex() for _ in range(200)]
        text = " ".join(chance.choices(words, k=(_FILE_BYTES + files) // 8))
        for number in range(files):
            (home / f"files/{number:05}").write_text(text[number : number + _FILE_BYTES])
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        temporary = " ".join(f"{kind}_temp_path {home}/{kind};" for kind in kinds)
        config = _NGINX_CONFIG.format(home=home, port=_HTTP_PORT, temporary=temporary)
        (home / "nginx.conf").write_text(config)
        subprocess.run(["sync", "--file-system", home], check=True)

    def drop_from_cache(self) -> None:
        for path in (self.home / "files").iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def nginx(node: Containerd, container: Container, site: Site, route: str) -> Iterator[Endpoint]:
    """The route `cached` is served from the page cache, and `direct` from the disk."""
    # The pages must be the service's own, and in use as a working set is. Reading them also
    # warms whatever cache the disk has.
    site.drop_from_cache()
    twice = f"cd {site.home}/files && cat * *"
    with loads.program(["sh", "-c", twice], node.cgroups, container.cgroup) as reader:
        os.waitid(os.P_PID, reader.pid, os.WEXITED | os.WNOWAIT)
    if route == "direct":
        site.drop_from_cache()
    argv = programs.find_nginx(), "-e", "stderr", "-c", site.home / "nginx.conf"
    with loads.program(argv, node.cgroups, container.cgroup, namespace_of(node, container)):
        _connect(node, container, _HTTP_PORT).close()
        request = f"GET /{route}/", _HTTP_REST
        yield Endpoint(container.pod.ip, _HTTP_PORT, site.files, *request, "\r\n0\r\n\r\n")


@contextmanager
def valkey(node: Containerd, container: Container, keys: int = 1000) -> Iterator[Endpoint]:
    argv = programs.find_valkey(), "--save", "", "--protected-mode", "no", "--port", _VALKEY_PORT
    with loads.program(argv, node.cgroups, container.cgroup, namespace_of(node, container)):
        with _connect(node, container, _VALKEY_PORT) as link, link.makefile("rb") as replies:
            value = "x" * _VALUE_BYTES + "END"
            link.sendall("".join(f"SET {key:05} {value}\r\n" for key in range(keys)).encode())
            if {replies.readline() for _ in range(keys)} != {b"+OK\r\n"}:
                raise LabError("Valkey did not take its keys")
        yield Endpoint(container.pod.ip, _VALKEY_PORT, keys, "GET ", "\r\n", "END\r\n")


def _connect(node: Containerd, container: Container, port: int) -> socket.socket:
    def attempt() -> socket.socket | None:
        try:
            return within(node.network, socket.create_connection, (container.pod.ip, port))
        except ConnectionRefusedError:
            return None

    link = eventually(attempt, 60, f"{container.pod.name} to listen")
    assert link
    return link


def loadgen_command(endpoint: Endpoint, rate: int, seconds: float) -> list[str]:
    words = programs.find_loadgen(), endpoint.address, endpoint.port, rate, seconds, endpoint.keys
    return [*map(str, words), endpoint.before, endpoint.after, endpoint.end]


@contextmanager
def asking(network: Path, endpoint: Endpoint, rate: int, seconds: float) -> Iterator[list[Answer]]:
    """Requests go on beside the block. The list is filled as it ends, once the last is answered."""
    argv = ["nsenter", f"--net={network}", *loadgen_command(endpoint, rate, seconds)]
    answers: list[Answer] = []
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as generator:
        try:
            yield answers
            lines = generator.communicate()[0].splitlines()
        finally:
            generator.kill()
    if generator.returncode:
        raise LabError(f"the load generator exited {generator.returncode}")
    answers += (Answer(float(due), 1000 * float(took)) for due, took in map(str.split, lines))
