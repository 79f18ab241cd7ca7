"""The history's SQLite file. Its methods block.

They raise sqlite3.Error, or msgspec.ValidationError for a damaged value: SQLite has no checksums.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from koordlet.api.errors import RefusedError
from koordlet.model.action import Action
from koordlet.model.blame import Episode

FORMAT = 1
_PAGE_BYTES = 4096
_LONGEST_TEXT = 600  # characters
_GAP_S = 1  # between two episodes that are stored as one
_LONGEST_EPISODE_S = 300  # `--since` divides an episode in proportion, so it must be short
_TRIM_ABOVE = 0.85  # of the size, which leaves room for the next write
_TRIM_ROWS = 200
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE stalls (
        victim TEXT NOT NULL, resource TEXT NOT NULL, owner TEXT NOT NULL,
        is_measured INTEGER NOT NULL, own_limit TEXT NOT NULL,
        stalled_s REAL NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL
    );
    CREATE INDEX stalls_by_victim ON stalls (victim, end_s);
    CREATE TABLE actions (
        at_s REAL NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL,
        what TEXT NOT NULL, reason TEXT NOT NULL, resource TEXT NOT NULL
    );
    CREATE INDEX actions_by_subject ON actions (subject, at_s);
    CREATE TABLE gains (since_s REAL NOT NULL, core_s REAL NOT NULL, byte_s REAL NOT NULL);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Gains(NamedTuple):
    """What batch work has used on this node, added up over time."""

    since_s: float
    core_s: float = 0
    byte_s: float = 0  # of memory

    def plus(self, other: "Gains") -> "Gains":
        since_s = min(self.since_s, other.since_s)
        return Gains(since_s, self.core_s + other.core_s, self.byte_s + other.byte_s)


class HistoryDatabase:
    def __init__(self, path: Path | None, most_bytes: int) -> None:
        """With no path, it is kept in memory. Raises RefusedError if its format is too new."""
        self._most_pages = most_bytes // _PAGE_BYTES
        self._link = sqlite3.connect(path or ":memory:", check_same_thread=False)
        try:
            self._set_up(path)
        except Exception:
            self._link.close()
            raise

    def _set_up(self, path: Path | None) -> None:
        # With one user, the write-ahead log needs no shared memory, which a full disk would deny.
        self._link.execute("PRAGMA locking_mode = EXCLUSIVE")
        found = self._pragma("user_version")
        if found > FORMAT:
            raise RefusedError(f"{path} has format {found}, and this koordlet reads up to {FORMAT}")
        # A commit does not wait for the disk, which may be the one that is flooded.
        self._link.executescript(f"""
            PRAGMA page_size = {_PAGE_BYTES};
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA wal_autocheckpoint = 256;
            PRAGMA journal_size_limit = {256 * _PAGE_BYTES};
            PRAGMA max_page_count = {self._most_pages};
            PRAGMA cache_size = 64;
            PRAGMA temp_store = MEMORY;
        """)
        if not found:
            self._link.executescript(_SCHEMA)

    def close(self) -> None:
        self._link.close()

    # --- Writing ---

    def add(self, episodes: Iterable[Episode], actions: Iterable[Action]) -> None:
        """Store all of these, or none."""
        with self._transaction():
            for episode in episodes:
                self._add_episode(episode)
            self._link.executemany(
                "INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?)",
                ((action.at_s, *map(_text, action[1:])) for action in actions),
            )

    def _add_episode(self, episode: Episode) -> None:
        """Lengthen the row that this episode continues, or else add one."""
        (victim, cause, stalled_s), start_s, end_s = episode
        key = _text(victim), cause.resource, _text(cause.owner), cause.is_measured, cause.limit
        lengthened = self._link.execute(
            "UPDATE stalls SET stalled_s = stalled_s + ?, end_s = ? WHERE rowid = ("
            " SELECT max(rowid) FROM stalls"
            " WHERE (victim, resource, owner, is_measured, own_limit) = (?, ?, ?, ?, ?)"
            " AND end_s BETWEEN ? AND ? AND start_s > ?)",
            (stalled_s, end_s, *key, start_s - _GAP_S, end_s, end_s - _LONGEST_EPISODE_S),
        )
        if not lengthened.rowcount:
            row = *key, stalled_s, start_s, end_s
            self._link.execute("INSERT INTO stalls VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def add_gains(self, more: Gains) -> None:
        stored = self.gains()
        with self._link:
            self._link.execute("DELETE FROM gains")
            total = stored.plus(more) if stored else more
            self._link.execute("INSERT INTO gains VALUES (?, ?, ?)", total)

    def forget_before(self, time_s: float) -> None:
        with self._link:
            self._link.execute("DELETE FROM stalls WHERE end_s < ?", [time_s])
            self._link.execute("DELETE FROM actions WHERE at_s < ?", [time_s])

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Make room first. The longer table gives way, so a flood of one spares the other."""
        while self._used_pages() > _TRIM_ABOVE * self._most_pages:
            table = max(("stalls", "actions"), key=self._span_of_rows)
            oldest = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT {_TRIM_ROWS}"
            with self._link:
                deleted = self._link.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})")
            if not deleted.rowcount:
                break
        with self._link:
            yield

    def _used_pages(self) -> int:
        return self._pragma("page_count") - self._pragma("freelist_count")

    def _span_of_rows(self, table: str) -> int:
        """Count a table's rows, roughly, without reading them."""
        query = f"SELECT (SELECT max(rowid) FROM {table}) - (SELECT min(rowid) FROM {table}) + 1"
        return int(self._link.execute(query).fetchone()[0] or 0)

    def _pragma(self, name: str) -> int:
        return int(self._link.execute(f"PRAGMA {name}").fetchone()[0])

    # --- Reading ---

    def episodes(self, victim: str, since_s: float) -> list[Episode]:
        rows = self._link.execute(
            "SELECT resource, owner, is_measured, own_limit, stalled_s, start_s, end_s"
            " FROM stalls WHERE victim = ? AND end_s > ?",
            (_text(victim), since_s),
        )
        found = [
            ((victim, (resource, owner, bool(is_measured), limit), stalled_s), start_s, end_s)
            for resource, owner, is_measured, limit, stalled_s, start_s, end_s in rows
        ]
        return msgspec.convert(found, list[Episode])

    def actions(self, subject: str, since_s: float, most: int) -> list[Action]:
        """Return the latest actions on a subject, or on all, oldest first."""
        condition = "subject = :subject AND " if subject else ""
        rows = self._link.execute(
            f"SELECT * FROM actions WHERE {condition}at_s >= :since"
            " ORDER BY rowid DESC LIMIT :most",
            {"subject": _text(subject), "since": since_s, "most": most},
        )
        return msgspec.convert(rows.fetchall()[::-1], list[Action])

    def knows(self, title: str) -> bool:
        query = (
            "SELECT EXISTS (SELECT * FROM stalls WHERE victim = :title)"
            " OR EXISTS (SELECT * FROM actions WHERE subject = :title)"
        )
        return bool(self._link.execute(query, {"title": _text(title)}).fetchone()[0])

    def gains(self) -> Gains | None:
        row = self._link.execute("SELECT * FROM gains").fetchone()
        return msgspec.convert(row, Gains) if row else None


def _text(text: str) -> str:
    """A tenant's text may be of any length, and a cgroup's name need not be UTF-8."""
    return text[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()
