"""Stay registered with the runtime, for ever, and never twice."""

import asyncio
import logging
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from koordlet.control.faults import report_fault
from koordlet.engine import link
from koordlet.engine.engine import Engine
from koordlet.nri import api_pb2 as nri
from koordlet.nri import wire
from koordlet.nri.plugin import OK, Plugin
from koordlet.nri.wire import Channel, Kind, Message, ProtocolError

log = logging.getLogger(__name__)

_RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
_FIRST_RETRY_S = 0.05
_LONGEST_RETRY_S = 0.5
_LONGEST_RETRY_IF_REFUSED_S = 4  # each registration pauses the runtime's pod operations
_HANDSHAKE_TIMEOUT_S = 30  # plugins are taken one at a time, and a silent one costs 5 s


@dataclass(frozen=True, slots=True)
class Identity:
    socket: Path
    name: str
    index: str  # two digits; lower ones are called first


class Client:
    def __init__(self, identity: Identity, engine: Engine) -> None:
        self._identity = identity
        self._engine = engine
        self.tried = asyncio.Event()  # the first attempt has come to something

    async def run(self) -> None:
        """One loop with one socket, closed before the next is opened: hence one registration."""
        socket = self._identity.socket
        delay_s = _FIRST_RETRY_S
        reported = ""
        while True:
            plugin = Plugin(self._engine)
            longest_s = _LONGEST_RETRY_S
            try:
                await self._serve(plugin)
                problem = f"the runtime closed {socket}"
            except FileNotFoundError:
                problem = f"{socket} does not exist; `koordlet doctor` shows how to turn NRI on"
            except TimeoutError:
                problem = f"the runtime at {socket} did not finish the handshake"
            except OSError as error:
                problem = f"cannot reach the runtime at {socket}: {error.strerror or error}"
            except Exception as error:
                problem = f"{socket}: {error}"
                longest_s = _LONGEST_RETRY_IF_REFUSED_S
                if not isinstance(error, ProtocolError):
                    report_fault("the connection to the runtime", error)
            self._engine.link.disconnected(link.Channel.NRI, problem)
            self.tried.set()
            if plugin.synchronized:
                delay_s = _FIRST_RETRY_S
                reported = ""
            if problem != reported:
                log.warning("%s; will keep trying", reported := problem)
            await asyncio.sleep(delay_s)
            delay_s = min(delay_s * 2, longest_s)

    async def _serve(self, plugin: Plugin) -> None:
        reader, writer = await asyncio.open_unix_connection(self._identity.socket, limit=1 << 20)
        decoder = wire.Decoder()
        with closing(writer):
            writer.write(self._registration())
            async with asyncio.timeout(_HANDSHAKE_TIMEOUT_S) as handshake:
                while data := await reader.read(1 << 20):
                    arrived = time.perf_counter()
                    for message in decoder.feed(data):
                        if message.kind is Kind.RESPONSE:
                            _check_registered(message)
                        else:
                            await self._answer(plugin, message, writer, arrived)
                    if plugin.synchronized and handshake.when() is not None:
                        handshake.reschedule(None)
                        self.tried.set()

    def _registration(self) -> bytes:
        who = nri.Registration(name=self._identity.name, index=self._identity.index)
        call = nri.Call(
            service=_RUNTIME_SERVICE, method="RegisterPlugin", payload=who.SerializeToString()
        )
        return wire.encode(Message(Channel.RUNTIME, 1, Kind.REQUEST, call.SerializeToString()))

    async def _answer(
        self, plugin: Plugin, request: Message, writer: asyncio.StreamWriter, arrived: float
    ) -> None:
        event, answer = await plugin.answer(nri.Call.FromString(request.body))
        if writer.is_closing():
            raise ConnectionResetError("it hung up before our reply")
        body = answer.SerializeToString()
        data = wire.encode(Message(request.channel, request.stream, Kind.RESPONSE, body))
        # Timed before sending: the runtime wakes at once and may well take our CPU.
        seconds = time.perf_counter() - arrived
        writer.write(data)
        self._engine.metrics.note_hook(event, seconds, answer.status.code == OK)
        log.debug("%s answered in %.3f ms", event, seconds * 1000)


def _check_registered(response: Message) -> None:
    status = nri.Answer.FromString(response.body).status
    if status.code != OK:
        raise ProtocolError(f"the runtime refused the plugin: {status.message}")
