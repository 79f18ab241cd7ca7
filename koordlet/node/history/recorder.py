"""Keep the history on disk, whatever happens to the disk.

What cannot be written waits in memory, and still shows in answers. A damaged file is set aside.
"""

import logging
import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from koordlet.api.errors import RefusedError
from koordlet.control.action_queue import ActionQueue
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host import stored
from koordlet.model.action import KEPT_S, Action
from koordlet.model.blame import Episode
from koordlet.node.history.database import Gains, HistoryDatabase

log = logging.getLogger(__name__)
T = TypeVar("T")

MOST_BYTES = 48 << 20  # With its write-ahead log, it takes at most 64 MiB.
_MOST_BYTES_IN_MEMORY = 2 << 20
_SAVE_S = 2
_SAVE_GAINS_S = 300
_FORGET_OLD_S = 6 * 3600
_MOST_UNSAVED = 5000  # of each kind
_ROWS_A_WRITE = 100
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR


class HistoryRecorder:
    """Its private methods run on its own worker, one at a time."""

    def __init__(self, path: Path | None, actions: ActionQueue) -> None:
        """With no path, as in a dry run, the history lasts as long as the process."""
        self._path = path
        self._action_queue = actions
        self._worker = Worker()
        self._database: HistoryDatabase | None = None
        self._new_episodes: deque[Episode] = deque(maxlen=_MOST_UNSAVED)  # any thread adds to it
        self._episodes: deque[Episode] = deque(maxlen=_MOST_UNSAVED)
        self._actions: deque[Action] = deque(maxlen=_MOST_UNSAVED)
        self._earlier_gains: Gains | None = None  # other daemons'
        self._own_gains = self._saved_gains = Gains(time.time())
        self._gains_saved_s = self._forgot_s = -math.inf
        self.problem = ""

    def start(self, supervisor: Supervisor) -> None:
        async def save() -> None:
            await self._worker.run(self._save)

        # A dead disk must not fail the liveness probe, since protection goes on without it.
        supervisor.periodic("save-history", _SAVE_S, save, stalled_after_s=math.inf)

    def close(self, timeout_s: float) -> None:
        self._gains_saved_s = -math.inf
        self._worker.submit(self._save)
        self._worker.submit(self._close_database)
        self._worker.drain(timeout_s)

    # --- Adding ---

    def add_episodes(self, episodes: Iterable[Episode]) -> None:
        self._new_episodes.extend(episodes)

    def add_gains(self, core_s: float, byte_s: float) -> None:
        self._own_gains = self._own_gains.plus(Gains(math.inf, core_s, byte_s))

    # --- Asking ---

    @property
    def gains(self) -> Gains:
        earlier = self._earlier_gains
        return earlier.plus(self._own_gains) if earlier else self._own_gains

    async def episodes(self, victim: str, since_s: float) -> list[Episode]:
        def find() -> list[Episode]:
            saved = self._query(lambda database: database.episodes(victim, since_s)) or []
            return saved + [
                episode
                for episode in self._episodes
                if episode.blame.victim == victim and episode.end_s > since_s
            ]

        return await self._worker.run(find)

    async def actions(self, subject: str, since_s: float, most: int) -> list[Action]:
        """Return the latest actions on a subject, or on all, oldest first."""

        def find() -> list[Action]:
            saved = self._query(lambda database: database.actions(subject, since_s, most)) or []
            unsaved = (action for action in self._actions if subject in ("", action.subject))
            return [*saved, *(action for action in unsaved if action.at_s >= since_s)][-most:]

        return await self._worker.run(find)

    async def knows(self, title: str) -> bool:
        def find() -> bool:
            return (
                bool(self._query(lambda database: database.knows(title)))
                or any(episode.blame.victim == title for episode in self._episodes)
                or any(action.subject == title for action in self._actions)
            )

        return await self._worker.run(find)

    # --- On the worker ---

    def _query(self, ask: Callable[[HistoryDatabase], T]) -> T | None:
        self._save()
        with self._surviving_errors():
            return ask(self._opened())
        return None

    def _save(self) -> None:
        self._actions += self._action_queue.take_all()
        self._episodes += [self._new_episodes.popleft() for _ in range(len(self._new_episodes))]
        with self._surviving_errors():
            database = self._opened()
            while self._episodes or self._actions:
                episodes = [*self._episodes][:_ROWS_A_WRITE]
                actions = [*self._actions][:_ROWS_A_WRITE]
                database.add(episodes, actions)
                _drop_first(self._episodes, len(episodes))
                _drop_first(self._actions, len(actions))
            self._tidy(database)
            self.problem = ""

    def _tidy(self, database: HistoryDatabase) -> None:
        now_s = time.monotonic()
        own = self._own_gains
        saved = self._saved_gains
        if own != saved and now_s - self._gains_saved_s > _SAVE_GAINS_S:
            database.add_gains(own.plus(Gains(math.inf, -saved.core_s, -saved.byte_s)))
            self._saved_gains = own
            self._gains_saved_s = now_s
        if now_s - self._forgot_s > _FORGET_OLD_S:
            database.forget_before(time.time() - KEPT_S)
            self._forgot_s = now_s

    def _opened(self) -> HistoryDatabase:
        if self._database is None:
            most_bytes = MOST_BYTES if self._path else _MOST_BYTES_IN_MEMORY
            self._database = HistoryDatabase(self._path, most_bytes)
            self._earlier_gains = self._earlier_gains or self._database.gains()
        return self._database

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    @contextmanager
    def _surviving_errors(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            self._note_problem(error)
        except stored.DAMAGE as error:
            self._start_afresh(error)
        except sqlite3.Error as error:
            # An error that the sqlite3 module raises itself has no code: it is for garbled text.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
                self._start_afresh(error)
            else:
                self._note_problem(error)

    def _start_afresh(self, cause: Exception) -> None:
        self._close_database()
        if self._path:
            stored.set_aside(self._path, cause)
        # The totals are still known, so the new file gets them whole.
        self._own_gains = self.gains
        self._saved_gains = Gains(self._own_gains.since_s)
        self._earlier_gains = None
        self._gains_saved_s = -math.inf

    def _note_problem(self, cause: Exception) -> None:
        problem = f"the history is not saved, and only its latest entries are kept: {cause}"
        if problem != self.problem:
            log.warning("%s: %s", self._path, problem)
        self.problem = problem


def _drop_first(items: deque[T], count: int) -> None:
    for _ in range(count):
        items.popleft()
