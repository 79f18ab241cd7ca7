"""Stay registered with the runtime, for ever, and never twice."""

import asyncio
import logging
import os
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from koordlet.control.backoff import Backoff, RetryableError
from koordlet.control.faults import report_fault
from koordlet.control.supervisor import Supervisor
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state.events import RuntimeDisconnected
from koordlet.node.state.runtime import RuntimeChannel
from koordlet.nri import api_pb2 as nri
from koordlet.nri import wire
from koordlet.nri.backlog import Backlog
from koordlet.nri.plugin import OK, Plugin
from koordlet.nri.wire import Message, MessageKind, MuxConnection, ProtocolError

log = logging.getLogger(__name__)

_RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
_LOOP_NAME = "nri"
_BACKOFF = Backoff(first_s=0.05, longest_s=0.5, jitter=0)
# Each registration pauses the runtime's pod operations, so one that is refused waits longer.
_REFUSED_BACKOFF = Backoff(first_s=0.05, longest_s=3.5, jitter=0)
_READ_BYTES = 1 << 17
_HANDSHAKE_TIMEOUT_S = 30  # plugins are taken one at a time, and a silent one costs 5 s


@dataclass(frozen=True, slots=True)
class PluginIdentity:
    socket: Path
    name: str
    index: str  # two digits; lower ones are called first


class NriClient:
    def __init__(
        self, identity: PluginIdentity, hooks: RuntimeHooks, supervisor: Supervisor
    ) -> None:
        self._identity = identity
        self._hooks = hooks
        self._supervisor = supervisor
        self._backlog = Backlog(hooks, supervisor.clock)
        self._refusals = 0  # in a row
        self.tried = asyncio.Event()  # the first attempt has come to something

    def start(self) -> None:
        self._backlog.start(self._supervisor)
        self._supervisor.connection(_LOOP_NAME, self._connect, _BACKOFF)

    async def _connect(self) -> None:
        """Serve one registration. Its socket is closed before the next is opened."""
        socket = self._identity.socket
        wait_s = 0.0
        try:
            await self._serve(Plugin(self._hooks, self._backlog))
            problem = f"the runtime closed {socket}"
        except FileNotFoundError:
            problem = f"{socket} does not exist; `koordlet doctor` shows how to turn NRI on"
        except TimeoutError:
            problem = f"the runtime at {socket} did not finish the handshake"
        except OSError as error:
            problem = f"cannot reach the runtime at {socket}: {error.strerror or error}"
        except Exception as error:
            problem = f"{socket}: {error}"
            self._refusals += 1
            wait_s = _REFUSED_BACKOFF.delay_s(self._refusals)
            if not isinstance(error, ProtocolError):
                report_fault("the connection to the runtime", error)
        self._hooks.notify(RuntimeDisconnected(RuntimeChannel.NRI, problem))
        self.tried.set()
        failure = RetryableError(f"{problem}; will keep trying")
        failure.wait_s = wait_s
        raise failure

    async def _serve(self, plugin: Plugin) -> None:
        reader, writer = await asyncio.open_unix_connection(self._identity.socket)
        decoder = wire.Decoder()
        with closing(writer):
            writer.write(self._registration())
            async with asyncio.timeout(_HANDSHAKE_TIMEOUT_S) as handshake:
                while data := await reader.read(_READ_BYTES):
                    arrived = time.perf_counter()
                    await self._take(decoder.feed(data), plugin, writer, arrived)
                    if plugin.synchronized and handshake.when() is not None:
                        handshake.reschedule(None)
                        self._refusals = 0
                        self._supervisor.health.note(_LOOP_NAME, None)
                        self.tried.set()

    async def _take(
        self, messages: list[Message], plugin: Plugin, writer: asyncio.StreamWriter, arrived: float
    ) -> None:
        for message in messages:
            if message.kind is MessageKind.RESPONSE:
                _check_registered(message)
            else:
                await self._answer(plugin, message, writer, arrived)

    def _registration(self) -> bytes:
        who = nri.Registration(name=self._identity.name, index=self._identity.index)
        call = nri.Call(
            service=_RUNTIME_SERVICE, method="RegisterPlugin", payload=who.SerializeToString()
        )
        return wire.encode(
            Message(MuxConnection.RUNTIME, 1, MessageKind.REQUEST, call.SerializeToString())
        )

    async def _answer(
        self, plugin: Plugin, request: Message, writer: asyncio.StreamWriter, arrived: float
    ) -> None:
        event, answer = await plugin.answer(nri.Call.FromString(request.body))
        if writer.is_closing():
            await plugin.finish(event)
            raise ConnectionResetError("it hung up before our reply")
        body = answer.SerializeToString()
        data = wire.encode(Message(request.channel, request.stream, MessageKind.RESPONSE, body))
        # Timed before sending: the runtime wakes at once and may well take our CPU.
        seconds = time.perf_counter() - arrived
        writer.write(data)
        os.sched_yield()  # if the runtime has woken on our CPU, it goes before our follow-up work
        await plugin.finish(event)
        self._hooks.record_call(event, seconds, answer.status.code == OK)
        log.debug("%s answered in %.3f ms", event, seconds * 1000)


def _check_registered(response: Message) -> None:
    status = nri.Answer.FromString(response.body).status
    if status.code != OK:
        raise ProtocolError(f"the runtime refused the plugin: {status.message}")
