"""Child processes, and waiting for things."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

MOST_HELD_PORTS = 200  # each takes a file descriptor
_held_ports: list[int] = []


class LabError(RuntimeError):
    """The lab itself failed, as opposed to the code under test."""


class UnavailableError(LabError):
    """This machine cannot run that part of the lab."""


def run(*argv: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    """Run a command to its end and return its output."""
    done = subprocess.run(argv, cwd=cwd, input=stdin, text=True, capture_output=True, check=False)
    if done.returncode:
        raise LabError(f"{' '.join(map(str, argv))} exited {done.returncode}: {done.stderr}")
    return done.stdout


def free_port() -> int:
    """A port on loopback that stays free for a server that sets SO_REUSEADDR, as all of ours do.

    It is left bound, but not listening, so the kernel gives it to no other caller or client.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port: int = holder.getsockname()[1]
    _held_ports.append(holder.detach())
    if len(_held_ports) > MOST_HELD_PORTS:
        os.close(_held_ports.pop(0))
    return port


def unwind_on_sigterm() -> None:
    """So that `with` blocks take down what they started."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))


def eventually(probe: Callable[[], T], timeout_s: float = 10, what: str = "") -> T:
    """Poll until `probe` returns something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what or probe}")
        time.sleep(0.02)
    return result


class Daemon:
    """A child process with a log file and a bare environment (so no proxy settings)."""

    def __init__(
        self, argv: Sequence[str], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("ab") as out:
            self.process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                env={"PATH": os.defpath, **(env or {})},
            )

    def wait_ready(self, probe: Callable[[], object], timeout: float = 300) -> None:
        """Poll until `probe` returns something true. Connection errors mean "not yet"."""
        deadline = time.monotonic() + timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if probe():
                    return
            except OSError:
                pass
            time.sleep(0.05)
        tail = self.log.read_text(errors="replace")[-3000:]
        raise LabError(f"{self.log.stem} not ready (exit {self.process.poll()}):\n{tail}")

    def stop(self, grace: float = 5) -> None:
        if grace:
            self.process.terminate()
        try:
            self.process.wait(grace)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
