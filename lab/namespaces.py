"""Do something inside a network namespace."""

import ctypes
import os
import select
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def within(namespace: Path | None, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """On a thread that ends with the call. Sockets that it makes stay in the namespace."""

    def enter_and_call(path: Path) -> T:
        with path.open("rb") as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return call(*args, **kwargs)

    if namespace is None:
        return call(*args, **kwargs)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_call, namespace).result()


class _Forwarder(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.request.getsockname()) as far:
            other = {self.request: far, far: self.request}
            while True:
                for ready in select.select(list(other), [], [])[0]:
                    if not (data := ready.recv(1 << 16)):
                        return
                    other[ready].sendall(data)


@contextmanager
def forwarded(namespace: Path, port: int) -> Iterator[None]:
    """A port on the namespace's loopback leads to the same port on ours."""
    with within(
        namespace, socketserver.ThreadingTCPServer, ("127.0.0.1", port), _Forwarder
    ) as door:
        door.daemon_threads = True
        threading.Thread(target=door.serve_forever).start()
        try:
            yield
        finally:
            door.shutdown()
