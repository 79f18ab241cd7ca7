"""A real nginx in a container's cgroup and network, and an open-loop client for it."""

import asyncio
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop

from lab import loads, programs
from lab.containerd import Container, Containerd
from lab.namespaces import within
from lab.network import namespace_of
from lab.process import LabError

FILES, FILE_BYTES = 1024, 32 << 10
_PORT, _LINKS = 8080, 64
# Compressing makes each request cost about a millisecond of CPU.
_CONFIG = """
daemon off; master_process off; user root; pid {home}/nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 1000000;
    {temporary}
    gzip on; gzip_comp_level 6; gzip_types *;
    server {{
        listen {port};
        location /cached/ {{ alias {home}/files/; }}
        location /direct/ {{ alias {home}/files/; directio 4k; directio_alignment 4k; }}
    }}
}}
"""
_EXEC = """
import ctypes, os
assert ctypes.CDLL(None).setns(os.open("{namespace}", os.O_RDONLY), 0) == 0
os.execv("{nginx}", ["nginx", "-e", "stderr", "-c", "{home}/nginx.conf"])
"""


def write_site(home: Path) -> None:
    (home / "files").mkdir(parents=True)
    chance = random.Random(0)
    words = [chance.randbytes(4).hex() for _ in range(200)]
    for number in range(FILES):
        text = " ".join(chance.choices(words, k=FILE_BYTES // 8))
        (home / f"files/{number}").write_text(text[:FILE_BYTES])
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temporary = " ".join(f"{kind}_temp_path {home}/{kind};" for kind in kinds)
    (home / "nginx.conf").write_text(_CONFIG.format(home=home, port=_PORT, temporary=temporary))


@contextmanager
def serving(node: Containerd, container: Container, home: Path) -> Iterator[None]:
    namespace, nginx = namespace_of(node, container), programs.find_nginx()
    code = _EXEC.format(namespace=namespace, nginx=nginx, home=home)
    with loads.running(code, node.cgroups, container.cgroup):
        yield


def latencies_ms(network: Path, address: str, route: str, times_s: list[float]) -> list[float]:
    """Each request is due at its time, whatever became of the others, and is timed from then."""
    chance = random.Random(0)
    paths = [f"/{route}/{chance.randrange(FILES)}" for _ in times_s]
    return within(network, uvloop.run, _ask_at(address, zip(times_s, paths, strict=True)))


def warm_up(network: Path, address: str) -> None:
    """Have it read every file."""
    within(network, uvloop.run, _ask_at(address, ((0, f"/cached/{n}") for n in range(FILES))))


async def _ask_at(address: str, requests: Iterable[tuple[float, str]]) -> list[float]:
    idle = asyncio.LifoQueue[tuple[asyncio.StreamReader, asyncio.StreamWriter]]()
    loop = asyncio.get_running_loop()
    for _ in range(_LINKS):
        idle.put_nowait(await _connect(address))

    async def ask(due_s: float, path: str) -> float:
        reader, writer = link = await idle.get()
        writer.write(f"GET {path} HTTP/1.1\r\nHost: lab\r\nAccept-Encoding: gzip\r\n\r\n".encode())
        if not (answer := await reader.readuntil(b"\r\n0\r\n\r\n")).startswith(b"HTTP/1.1 200"):
            raise LabError(f"nginx said {answer[:100]!r}")
        idle.put_nowait(link)
        return 1000 * (time.perf_counter() - due_s)

    asked: list[asyncio.Task[float]] = []

    def start(due_s: float, path: str) -> None:
        asked.append(loop.create_task(ask(due_s, path)))

    def keep_time() -> None:
        """In a thread, since the loop's own timers count whole milliseconds."""
        first_s = time.perf_counter()
        for at_s, path in requests:
            time.sleep(max(first_s + at_s - time.perf_counter(), 0))
            loop.call_soon_threadsafe(start, first_s + at_s, path)

    await asyncio.to_thread(keep_time)
    async with asyncio.timeout(120):
        took_ms = await asyncio.gather(*asked)
    while not idle.empty():
        idle.get_nowait()[1].close()
    return took_ms


async def _connect(address: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for _ in range(200):
        try:
            return await asyncio.open_connection(address, _PORT)
        except ConnectionRefusedError:
            await asyncio.sleep(0.05)
    raise LabError("nginx did not start")
