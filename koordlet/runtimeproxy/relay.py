"""Pass gRPC calls on as bytes, with their metadata, deadlines, cancellation and status."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError

from koordlet.api.errors import RefusedError
from koordlet.control.faults import report_fault

log = logging.getLogger(__name__)

Forward = Callable[[bytes], Awaitable[bytes]]
Interceptor = Callable[[bytes, Forward], Awaitable[bytes]]
_Context = grpc.aio.ServicerContext[bytes, bytes]

_WHOLE_REQUEST_S = 0.2


class Relay(grpc.GenericRpcHandler):
    def __init__(
        self,
        channel: grpc.aio.Channel,
        unary: Mapping[str, Interceptor | None],
        on_fault: Callable[[str], None],
    ) -> None:
        """Relay `unary` methods through their interceptors, and any other as a stream both ways.

        An interceptor that fails is passed over, unless it or `on_fault` raises RefusedError.
        """
        self._channel = channel
        self._unary = unary
        self._on_fault = on_fault
        self._handler_for = lru_cache(256)(self._make_handler)

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._handler_for(handler_call_details.method)

    def _make_handler(self, method: str) -> Any:
        if method in self._unary:
            unary = partial(self._pass_one, method, self._channel.unary_unary(method))
            return grpc.unary_unary_rpc_method_handler(unary)
        many = partial(self._pass_many, method)
        return grpc.stream_stream_rpc_method_handler(many)

    async def _pass_one(self, method: str, stub: Any, request: bytes, context: _Context) -> bytes:
        replies: list[bytes] = []

        async def forward(data: bytes) -> bytes:
            call = stub(data, timeout=context.time_remaining(), metadata=_metadata(context))
            try:
                replies.append(await call)
            finally:
                if not call.cancelled() and (first := await call.initial_metadata()):
                    await context.send_initial_metadata(tuple(first))
            context.set_trailing_metadata(tuple(await call.trailing_metadata()))
            return replies[0]

        try:
            if intercept := self._unary[method]:
                try:
                    return await intercept(request, forward)
                except (grpc.aio.AioRpcError, RefusedError):
                    raise
                except DecodeError:
                    log.warning("%s cannot be decoded, and is passed on untouched", method)
                except Exception as fault:
                    report_fault(method, fault)
                    if not replies:
                        self._on_fault(method.rpartition("/")[2])
            return replies[0] if replies else await forward(request)
        except grpc.aio.AioRpcError as error:
            await _fail_likewise(context, error)
        except RefusedError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"koordlet: {error}")

    async def _pass_many(
        self, method: str, requests: AsyncIterator[bytes], context: _Context
    ) -> None:
        """Relay a streaming call. One that turns out to have a single request is sent as unary.

        grpcio loses the status of one that fails while its requests are being streamed.
        """
        waiting = asyncio.Queue[bytes | None](2)

        async def read() -> None:
            async for request in requests:
                await waiting.put(request)
            await waiting.put(None)

        async def resend() -> AsyncIterator[bytes]:
            while (request := await waiting.get()) is not None:
                yield request

        with ExitStack() as cancel:
            cancel.callback((reader := asyncio.create_task(read())).cancel)
            await asyncio.wait([reader], timeout=_WHOLE_REQUEST_S)
            is_one = reader.done() and not reader.exception() and waiting.full()
            shape = self._channel.unary_stream if is_one else self._channel.stream_stream
            stub: Any = shape(method)
            asked = waiting.get_nowait() if is_one else resend()
            call = stub(asked, timeout=context.time_remaining(), metadata=_metadata(context))
            cancel.callback(call.cancel)
            try:
                await context.send_initial_metadata(tuple(await call.initial_metadata()))
                async for reply in call:
                    await context.write(reply)
                context.set_trailing_metadata(tuple(await call.trailing_metadata()))
            except grpc.aio.AioRpcError as error:
                await _fail_likewise(context, error)


async def _fail_likewise(context: _Context, error: grpc.aio.AioRpcError) -> NoReturn:
    await context.abort(error.code(), error.details() or "", tuple(error.trailing_metadata() or ()))


def _metadata(context: _Context) -> list[Any]:
    """Return a call's metadata without the user agent, which the channel sets itself."""
    return [pair for pair in context.invocation_metadata() or () if pair[0] != "user-agent"]
