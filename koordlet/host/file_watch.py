"""Notice changes to files."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from koordlet.api.errors import InputError
from koordlet.control.clock import Clock
from koordlet.control.supervisor import Step
from koordlet.control.worker import Worker, call_on_loop
from koordlet.host.files import read_input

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
_MOST_QUIET_PERIODS = 10  # a file that never goes quiet must still be looked at


class FileWatcher(events.FileSystemEventHandler):
    """One inotify observer for all of the daemon's file watches.

    It watches directories, because editors and the kubelet replace files by renaming.
    """

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._watches: list[FileWatch] = []
        self._observed: dict[str, tuple[int, ObservedWatch]] = {}  # with its inode, by directory
        self._observer = Observer()
        self._observer.start()

    def watch(self, quiet_s: float, on_change: Callable[[], object]) -> "FileWatch":
        """Make a watch that calls `on_change` when its files have changed and then gone quiet."""
        self._watches.append(watch := FileWatch(self, quiet_s, on_change))
        return watch

    def observe(self, inodes: Mapping[str, int]) -> bool:
        """Observe these directories, and drop those that no watch needs. Return whether all are."""
        with self._lock:
            needed = {os.path.dirname(path) for watch in self._watches for path in watch.paths}
            for directory, (inode, observed) in list(self._observed.items()):
                # A directory that has been made again has a new inode, and needs a new watch.
                if directory not in needed or inodes.get(directory, inode) != inode:
                    del self._observed[directory]
                    self._observer.unschedule(observed)
            for directory in inodes.keys() - self._observed.keys():
                with suppress(OSError):  # out of inotify watches: callers also poll
                    observed = self._observer.schedule(self, directory, event_filter=_CHANGES)
                    self._observed[directory] = inodes[directory], observed
            return inodes.keys() <= self._observed.keys()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for watch in self._watches:
            if event.src_path in watch.paths or event.dest_path in watch.paths:
                call_on_loop(self._loop, watch.note_change)

    def close(self) -> None:
        self._observer.stop()


class FileWatch:
    def __init__(self, watcher: FileWatcher, quiet_s: float, on_change: Callable[[], object]):
        self._watcher = watcher
        self._quiet_s = quiet_s
        self._on_change = on_change
        self._inodes: dict[str, int] | None = None
        self._has_changed = False
        self.paths: frozenset[str] = frozenset()
        self.is_settling = False  # a change was seen, and the files have not yet gone quiet

    def aim(self, paths: Iterable[str]) -> None:
        """Watch these paths and no others. It may block on the disk, so call it from a thread."""
        self.paths = frozenset(paths)
        inodes = {}
        for directory in map(os.path.dirname, self.paths):
            with suppress(OSError):
                inodes[directory] = os.stat(directory).st_ino
        if inodes != self._inodes:
            self._inodes = inodes if self._watcher.observe(inodes) else None

    def note_change(self) -> None:
        self._has_changed = True
        if not self.is_settling:
            self.is_settling = True
            self._wait_for_quiet(_MOST_QUIET_PERIODS)

    def _wait_for_quiet(self, periods_left: int) -> None:
        if self._has_changed and periods_left:
            self._has_changed = False
            look_again = partial(self._wait_for_quiet, periods_left - 1)
            self._watcher.clock.call_later(self._quiet_s, look_again)
        else:
            self.is_settling = False
            self._on_change()


def link_chain(path: Path) -> list[str]:
    """Return each symlink on the way to a file, and the file.

    The kubelet updates a ConfigMap volume by swapping a symlink.
    """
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

    def follow(
        self, watcher: FileWatcher, quiet_s: float, deliver: Callable[[T], None]
    ) -> tuple[Step, asyncio.Event]:
        """Return a step that reloads the file and delivers it, and a trigger that a change sets."""
        changed = asyncio.Event()
        watch = watcher.watch(quiet_s, changed.set)
        worker = Worker()

        def reload() -> T:
            # The path itself too: below /proc/1/root, only the kernel can follow it.
            watch.aim([*link_chain(self.path), str(self.path)])
            return self.load()

        async def step() -> None:
            try:
                deliver(await worker.run(reload))
                self.problem = ""
            except InputError as error:
                if self.problem != str(error):
                    log.error("%s; keeping the last good content", error)
                self.problem = str(error)

        return step, changed
