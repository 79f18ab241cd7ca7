"""Loads of a known shape, and the CPU time that a cgroup really gets."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lab.cgroups import CgroupReader, PrivateCgroups

SPIN = "while True: pass"
# Commands for containers. The kernel has less to add up for a cgroup in which nothing has run.
WAKING = ["sh", "-c", "sleep 2147483647 | while :; do read -t 1 line; done"]
# And we have less to read for one whose memory holds still.
_GROW = "printf %500000s >> /dev/shm/f; read -t 1 line"
GROWING = ["sh", "-c", f"sleep 2147483647 | while : > /dev/shm/f; do {_GROW}; {_GROW}; done"]
# Waits for a line, so that all of its work is done in the cgroup that it is put in.
_PRELUDE = "import sys, time; sys.stdin.readline()\n"


def bursts(busy_s: float, rest_s: float) -> str:
    return f"""
while True:
    end = time.thread_time() + {busy_s}
    while time.thread_time() < end: pass
    time.sleep({rest_s})
"""


@contextmanager
def running(code: str, cgroups: PrivateCgroups, cgroup: str) -> Iterator["subprocess.Popen[str]"]:
    """Some Python, in a cgroup."""
    argv = [sys.executable, "-S", "-u", "-c", _PRELUDE + code]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:
        try:
            cgroups.put_process(cgroup, load.pid)
            print(file=load.stdin, flush=True)
            yield load
        finally:
            load.kill()


@contextmanager
def program(
    argv: Sequence[object], cgroups: PrivateCgroups, cgroup: str | None, network: Path | None = None
) -> Iterator["subprocess.Popen[str]"]:
    """A program, in a cgroup and a network namespace. It ends with all of its children."""
    enter = ["nsenter", f"--net={network}"] if network else []
    words = ["sh", "-c", 'read _ && exec "$@"', "sh", *enter, *map(str, argv)]
    pipe = subprocess.PIPE
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        words, stdin=pipe, stdout=nowhere, stderr=nowhere, text=True, start_new_session=True
    ) as load:
        try:
            if cgroup:
                cgroups.put_process(cgroup, load.pid)
            print(file=load.stdin, flush=True)
            yield load
        finally:
            os.killpg(load.pid, signal.SIGKILL)


def cpu_stat(cgroups: CgroupReader, cgroup: str) -> dict[str, int]:
    lines = map(str.split, cgroups.read(cgroup, "cpu.stat").splitlines())
    stat = {name: int(number) for name, number in lines}
    if cgroups.version == 1:
        stat["usage_usec"] = int(cgroups.read(cgroup, "cpuacct.usage")) // 1000
    return stat


def rates(cgroups: CgroupReader, these: list[str], name: str, seconds: float) -> list[float]:
    """How fast one of cpu.stat's figures grows in each cgroup."""
    before = [cpu_stat(cgroups, one)[name] for one in these]
    started = time.monotonic()
    time.sleep(seconds)
    after = [cpu_stat(cgroups, one)[name] for one in these]
    elapsed_s = time.monotonic() - started
    return [(now - then) / elapsed_s for now, then in zip(after, before, strict=True)]


def cores(cgroups: CgroupReader, *these: str, seconds: float = 3) -> list[float]:
    return [rate / 1e6 for rate in rates(cgroups, list(these), "usage_usec", seconds)]
