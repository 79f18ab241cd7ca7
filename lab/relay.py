"""A byte relay between two unix sockets, to cut or to time a plugin's connection from outside."""

import selectors
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

_HEAD_BYTES = 200  # a call's name comes before its payload


class Relay:
    """Plugins connect to `path`, and are relayed to `runtime`."""

    def __init__(self, path: Path, runtime: Path, cut_after: Iterable[int] = ()) -> None:
        """The nth connection is cut once the runtime has sent the nth count of chunks on it."""
        self.path = path
        self.connections = 0
        self.most_at_once = 0
        self.round_trips_s: list[float] = []  # from the runtime's last bytes to the plugin's first
        self.synchronized_at_s = 0.0  # when a plugin last answered the runtime's list of pods
        self._runtime = runtime
        self._cut_after = list(cut_after)
        self._live: set[socket.socket] = set()

    def __enter__(self) -> Self:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.path))
        self._listener.listen()
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        self._listener.close()
        self.cut()
        for thread in self._threads:
            thread.join()

    def cut(self) -> None:
        for plugin in list(self._live):
            with suppress(OSError):
                plugin.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                plugin, _ = self._listener.accept()
                self.connections += 1
                self._live.add(plugin)
                self.most_at_once = max(self.most_at_once, len(self._live))
                chunks = self._cut_after.pop(0) if self._cut_after else -1
                self._threads.append(threading.Thread(target=self._relay, args=(plugin, chunks)))
                self._threads[-1].start()

    def _relay(self, plugin: socket.socket, chunks_left: int) -> None:
        runtime = socket.socket(socket.AF_UNIX)
        selector = selectors.DefaultSelector()
        with plugin, runtime, selector, suppress(OSError):
            try:
                runtime.connect(str(self._runtime))
                selector.register(plugin, selectors.EVENT_READ, (plugin, runtime))
                selector.register(runtime, selectors.EVENT_READ, (runtime, plugin))
                sent_at = None
                is_list = False
                while chunks_left:
                    source, sink = selector.select()[0][0].data
                    if not (data := source.recv(1 << 20)):
                        break
                    if source is runtime:
                        chunks_left = chunks_left - 1
                        sent_at = time.perf_counter()
                        is_list = is_list or b"Synchronize" in data[:_HEAD_BYTES]
                    elif sent_at:
                        self.round_trips_s.append(time.perf_counter() - sent_at)
                        if is_list:
                            self.synchronized_at_s = time.monotonic()
                        sent_at = None
                        is_list = False
                    sink.sendall(data)
            finally:
                self._live.discard(plugin)
