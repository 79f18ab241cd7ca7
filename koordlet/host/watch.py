"""Notice changes to files."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from koordlet.api.errors import InputError
from koordlet.control.threads import call_on_loop
from koordlet.host.files import read_input
from koordlet.host.worker import Worker

log = logging.getLogger(__name__)
T = TypeVar("T")

# Not opening or closing: our own reads would wake us.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileModifiedEvent,
    events.FileCreatedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
]
_MAX_LINKS = 40


class Watch(events.FileSystemEventHandler):
    """Tells when some files have changed and then gone quiet.

    It watches their directories, because editors and the kubelet replace files by renaming.
    """

    def __init__(self, quiet_s: float) -> None:
        self._quiet_s = quiet_s
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._paths: frozenset[str] = frozenset()
        self._watches: dict[tuple[str, int], ObservedWatch] = {}
        self._observer = Observer()
        self._observer.start()
        self.busy = False  # a change was seen, and things have not yet gone quiet

    def aim(self, paths: Iterable[str]) -> None:
        """Watch these paths and no others. May block on the disk."""
        self._paths = frozenset(paths)
        directories = set()
        for directory in map(os.path.dirname, self._paths):
            with suppress(OSError):  # a directory that is made again needs a new watch
                directories.add((directory, os.stat(directory).st_ino))
        for gone in self._watches.keys() - directories:
            self._observer.unschedule(self._watches.pop(gone))
        for new in directories - self._watches.keys():
            with suppress(OSError):  # out of inotify watches: callers also poll
                self._watches[new] = self._observer.schedule(self, new[0], event_filter=_CHANGES)

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if event.src_path in self._paths or event.dest_path in self._paths:
            call_on_loop(self._loop, self._changed.set)

    async def wait(self, timeout_s: float | None = None) -> None:
        """Return after a change, or after the timeout."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), timeout_s)
        self.busy = True
        for _ in range(10):  # a file that never goes quiet must still be looked at
            if not self._changed.is_set():
                break
            self._changed.clear()
            await asyncio.sleep(self._quiet_s)
        self.busy = False

    def close(self) -> None:
        self._observer.stop()


def link_chain(path: Path) -> list[str]:
    """Each symlink on the way to a file, and the file. A ConfigMap changes by swapping one."""
    chain: list[str] = []
    resolved = "/"
    pending = list(path.absolute().parts)
    while pending and len(chain) < _MAX_LINKS:
        step = os.path.normpath(os.path.join(resolved, pending.pop(0)))
        try:
            pending = [*Path(os.readlink(step)).parts, *pending]
            chain.append(step)
        except FileNotFoundError:
            return [*chain, step]  # wait for it to appear
        except OSError:
            resolved = step
    return [*chain, resolved]


class FollowedFile(Generic[T]):
    """A file's parsed content, kept current. When the file goes bad, the last good value stays."""

    def __init__(self, path: Path, parse: Callable[[bytes], T], if_missing: T | None = None):
        self.path = path
        self.problem = ""  # why the file as it stands is not in force
        self._parse = parse
        self._if_missing = if_missing
        self._last: tuple[bytes, T] | None = None

    def load(self) -> T:
        try:
            data = read_input(self.path)
            if self._last and data == self._last[0]:
                return self._last[1]
            if self._last and not data.strip():
                raise InputError("it is empty, as if it were still being written")
            value = self._parse(data)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._if_missing is not None:
                return self._if_missing
            raise InputError(f"{self.path}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        self._last = data, value
        return value

    async def follow(self, deliver: Callable[[T], None], *, quiet_s: float, poll_s: float) -> None:
        """Deliver the value after each change, and every `poll_s` in case one was missed."""
        watch = Watch(quiet_s)
        worker = Worker(f"read {self.path.name}")

        def reload() -> T:
            # The path itself too: below /proc/1/root, only the kernel can follow it.
            watch.aim([*link_chain(self.path), str(self.path)])
            return self.load()

        try:
            while True:
                try:
                    deliver(await worker.run(reload))
                    self.problem = ""
                except InputError as error:
                    if self.problem != str(error):
                        log.error("%s; keeping the last good content", error)
                    self.problem = str(error)
                await watch.wait(poll_s)
        finally:
            watch.close()
            worker.close()
