"""What the CRI proxy adds to a call, on a real containerd."""

import argparse
import asyncio
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import grpc
import uvloop

from bench import figures, footprint, hooks
from koordlet.cli.output import printing
from koordlet.control import grpc_sockets
from koordlet.control.sockets import socket_problem
from lab.containerd import Containerd
from lab.cri import Cri
from lab.koordlet import Koordlet
from lab.process import eventually

_IN_A_ROW = 20


class _Bare(grpc.GenericRpcHandler):
    """The least that grpcio can do: no metadata, deadline or status is passed on."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._channel = channel

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        stub: Any = self._channel.unary_unary(handler_call_details.method)

        async def forward(request: bytes, context: object) -> Any:
            return await stub(request)

        return grpc.unary_unary_rpc_method_handler(forward)


def _relay_for_ever(path: Path, runtime: Path) -> None:
    async def serve() -> None:
        async with grpc_sockets.serving(path, _Bare(grpc_sockets.channel_to(runtime))):
            await asyncio.Event().wait()

    os.nice(hooks.UNITS_NICE)
    uvloop.run(serve())


@contextmanager
def bare_relay(path: Path, runtime: Path) -> Iterator[Cri]:
    relay = multiprocessing.get_context("spawn").Process(
        target=_relay_for_ever, args=[path, runtime]
    )
    relay.start()
    try:
        eventually(lambda: not socket_problem(path))
        with closing(Cri(path)) as cri:
            yield cri
    finally:
        relay.kill()
        relay.join()


def measure(version: str, known: int, rounds: int) -> None:
    with (
        Containerd(version, nri=False) as node,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as daemon,
        closing(Cri(path := node.root / "proxy.sock")) as proxied,
        bare_relay(node.root / "bare.sock", node.cri_socket) as bare,
    ):
        last = [hooks.start_pod(node, number) for number in range(known)][-1]
        daemon.start(f"--proxy-socket={path}", f"--runtime-socket={node.cri_socket}")
        hooks.renice(daemon, hooks.UNITS_NICE)
        calls = {"Version": {}, "ContainerStatus": {"id": last.id}, "ListPodSandbox": {}}
        ways = (node.direct, proxied, bare)
        times = defaultdict[tuple[str, Cri], list[float]](list)
        ticks = figures.cpu_ticks()
        for _ in range(rounds):  # in turns, so that all meet the same noise
            for cri in ways:
                for method, fields in (call for call in calls.items() for _ in range(_IN_A_ROW)):
                    cri(method, **fields)
                    times[method, cri].append(1000 * cri.seconds[method])
        for number in range(rounds):
            for node.cri in ways:
                node.remove(hooks.start_pod(node, known + number).pod)
                for method in ("CreateContainer", "StartContainer"):
                    times[method, node.cri].append(1000 * node.cri.seconds[method])
        rows = []
        for method in dict.fromkeys(method for method, _ in times):
            direct, *others = (figures.percentile(times[method, cri], 50) for cri in ways)
            tails = (figures.percentile(times[method, cri], 99) for cri in ways[:2])
            added = (through - direct for through in others)
            rows.append((method, *(f"{ms:.2f}" for ms in (direct, *added, *tails))))
        heads = "DIRECT P50 MS", "WE ADD", "BARE GRPCIO ADDS", "DIRECT P99", "PROXIED P99"
        printing.table((f"WITH {known} PODS", *heads), rows)
        print(f"Peak memory {footprint.peak_rss_mib(daemon.process.pid):.0f} MiB")
        print(f"{figures.machine()}; the hypervisor took {figures.stolen_percent(ticks):.0f}%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containerd", default="2", metavar="VERSION")
    parser.add_argument("--pods", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    figures.run(measure, arguments.containerd, arguments.pods, arguments.rounds)
