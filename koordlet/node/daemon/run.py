"""`koordlet run`: the process around the daemon, with its logs, lock and signals."""

import asyncio
import ctypes
import logging
import signal
import sys
from collections.abc import Iterable

import uvloop

from koordlet.api.errors import InputError
from koordlet.control.clock import Clock
from koordlet.control.supervisor import until_first
from koordlet.kube.client import KubeClient
from koordlet.node.controllers.attribution.tracing import Tracing, start_tracing
from koordlet.node.daemon.daemon import Daemon
from koordlet.node.daemon.host import HostAccess
from koordlet.node.daemon.host_processes import HostProcesses
from koordlet.node.state import state_dir
from koordlet.settings import logs
from koordlet.settings.settings import Settings

log = logging.getLogger(__name__)

_SWITCH_INTERVAL_S = 0.0005  # how long the writer's thread may keep a hook from the interpreter
# From glibc's malloc.h.
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_LARGE_BLOCK_BYTES = 128 << 10


def run(settings: Settings, warnings: Iterable[str]) -> None:
    if settings.dra and not settings.has_cluster:
        raise InputError("--dra=on needs a cluster: run the daemon in a pod, or with --kubeconfig")
    _make_malloc_frugal()
    with logs.to_stderr(settings.log_format, settings.log_level):
        host = HostAccess(settings)  # first, so that bad input is reported as such
        # Loading eBPF takes 13 MiB for a moment. Now, that does not add to the process's peak.
        tracing = start_tracing(host.cgroups, settings.options.gates)
        client = KubeClient(settings.kubeconfig) if settings.has_cluster else None
        with state_dir.locked(settings.state_dir):
            for warning in warnings:
                log.warning("%s", warning)
            sys.setswitchinterval(_SWITCH_INTERVAL_S)
            uvloop.run(_serve(settings, host, tracing, client))


def _make_malloc_frugal() -> None:
    """Keep glibc from holding on to freed memory.

    By default it gives each thread its own arena. A large job can run on any thread of the pool,
    so every arena would grow to that job's size. And once it has seen a large block, such as the
    runtime's list of pods, it puts such blocks in the heap, from which they seldom go back.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has no mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


async def _serve(
    settings: Settings, host: HostAccess, tracing: Tracing, client: KubeClient | None
) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, log.info, "SIGHUP is not needed: files reload on change")

    clock = Clock()
    processes = HostProcesses(settings, host.kubelet)
    await until_first(processes.wait_for_address(settings.addr, clock), stop.wait())
    if not stop.is_set():
        await Daemon(settings, host, tracing, processes, client, clock).run(stop)
