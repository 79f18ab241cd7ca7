"""gRPC on Unix sockets."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc

from koordlet.api.errors import RefusedError
from koordlet.control.sockets import socket_problem

_GRACE_S = 5  # for calls that are under way when we stop
# The two ends have their own limits.
_NO_LIMITS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 16 << 20),
]


def channel_to(*paths: Path) -> grpc.aio.Channel:
    """Open a channel to the first socket that answers. While none does, a call fails at once."""
    return grpc.aio.insecure_channel(
        f"unix:{','.join(map(str, paths))}",
        [
            *_NO_LIMITS,
            ("grpc.default_authority", "localhost"),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.http2.bdp_probe", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 250),
        ],
    )


@asynccontextmanager
async def serving(path: Path, handler: grpc.GenericRpcHandler) -> AsyncIterator[None]:
    """Serve on a socket that only our own user may connect to."""
    server = grpc.aio.server(handlers=[handler], options=[*_NO_LIMITS, ("grpc.http2.bdp_probe", 0)])
    _bind(server, path)
    await server.start()
    try:
        yield
    finally:
        await server.stop(_GRACE_S)


def _bind(server: grpc.aio.Server, path: Path) -> None:
    if not socket_problem(path):  # grpcio would take its place without a word
        raise RefusedError(f"cannot listen on {path}: another program does")
    mask = os.umask(0o077)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        server.add_insecure_port(f"unix:{path}")
        path.chmod(0o600)
    except OSError as error:
        raise RefusedError(f"cannot listen on {path}: {error.strerror}") from None
    except RuntimeError:
        causes = "it is not a socket, cannot be written, or has over 107 bytes in its path"
        raise RefusedError(f"cannot listen on {path}: {causes}") from None
    finally:
        os.umask(mask)
