"""An NRI plugin that takes koordlet's hooks and reads its cgroup files, and does nothing else.

Every answer is empty, and every reading is thrown away. It has no API server.
"""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import uvloop
from prometheus_client import start_http_server

from koordlet.host.cgroups import Cgroups
from koordlet.host.meters import cgroup_stats
from koordlet.host.meters.sweep import Sweeper, raise_descriptor_limit
from koordlet.nri import api_pb2 as nri
from koordlet.nri import wire
from koordlet.nri.wire import Message, MessageKind, MuxConnection

_EVENTS = 1, 2, 3, 4, 6, 8, 9, 10, 11  # as in koordlet.nri.plugin, which would import the daemon
_DETAIL_INTERVAL_S = 10


class EmptyPlugin(asyncio.Protocol):
    def __init__(self) -> None:
        self._decoder = wire.Decoder()
        self.cgroups: tuple[str, ...] = ()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        who = nri.Registration(name="floor", index="10").SerializeToString()
        service = "nri.pkg.api.v1alpha1.Runtime"
        call = nri.Call(service=service, method="RegisterPlugin", payload=who).SerializeToString()
        transport.write(wire.encode(Message(MuxConnection.RUNTIME, 1, MessageKind.REQUEST, call)))

    def data_received(self, data: bytes) -> None:
        for message in self._decoder.feed(data):
            if message.kind is MessageKind.REQUEST:
                payload = self._payload_for(nri.Call.FromString(message.body))
                body = nri.Answer(payload=payload).SerializeToString()
                reply = Message(message.channel, message.stream, MessageKind.RESPONSE, body)
                self._transport.write(wire.encode(reply))

    def _payload_for(self, call: nri.Call) -> bytes:
        if call.method == "Configure":
            mask = sum(1 << event - 1 for event in _EVENTS)
            return nri.Subscription(event_mask=mask).SerializeToString()
        if call.method == "Synchronize":
            part = nri.Synchronize.FromString(call.payload)
            self.cgroups += tuple(sandbox.linux.cgroup_parent for sandbox in part.sandboxes)
            self.cgroups += tuple(container.linux.cgroups_path for container in part.containers)
            print("listed", flush=True)
            return nri.SynchronizeReply(more=part.more).SerializeToString()
        return b""


async def sweep(plugin: EmptyPlugin, sweepers: Sequence[Sweeper[Any]], interval_s: float) -> None:
    while True:
        rest = asyncio.create_task(asyncio.sleep(interval_s))
        for sweeper in sweepers:
            await asyncio.to_thread(sweeper.read, plugin.cgroups)
        await rest


async def serve(socket: str) -> None:
    _, plugin = await asyncio.get_running_loop().create_unix_connection(EmptyPlugin, socket)
    cgroups = Cgroups(Path("/sys/fs/cgroup"))
    most_open = raise_descriptor_limit() // 3
    details: list[Sweeper[Any]] = [
        cgroup_stats.pressure(cgroups, Path("/proc"), most_open),
        cgroup_stats.numa_memory(cgroups, [0]),
        cgroup_stats.disk_io(cgroups),
    ]
    await asyncio.gather(
        sweep(plugin, [cgroup_stats.counters(cgroups, most_open, _DETAIL_INTERVAL_S)], 1),
        sweep(plugin, details, _DETAIL_INTERVAL_S),
    )


if __name__ == "__main__":
    start_http_server(int(sys.argv[2]), "127.0.0.1")
    uvloop.run(serve(sys.argv[1]))
