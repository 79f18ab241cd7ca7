import asyncio
import random
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from koordlet.control.action_queue import ActionQueue
from koordlet.model.action import KEPT_S, Action, ActionKind
from koordlet.model.blame import Blame, Cause, Contended, Episode
from koordlet.node.history.database import HistoryDatabase
from koordlet.node.history.recorder import HistoryRecorder

FORMAT_1 = Path(__file__).with_name("history-format-1.sql")  # It is never to be edited.
NOW_S = time.time()


def episode(start_s, owner="a/job", victim="a/web"):
    return Episode(Blame(victim, Cause(Contended.CPU, owner, True), 1), start_s, start_s + 2)


class Daemon:
    def __init__(self, path):
        self.queue = ActionQueue()
        self.history = HistoryRecorder(path, self.queue)

    def did(self, what, subject="a/job"):
        self.queue.add(ActionKind.CUT, subject, what, "a reason")

    def log(self):
        return [action.what for action in asyncio.run(self.history.actions("", 0, 10**6))]

    def episodes(self):
        return asyncio.run(self.history.episodes("a/web", 0))


@contextmanager
def running(path):
    daemon = Daemon(path)
    try:
        yield daemon
    finally:
        daemon.history.close(30)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


def test_everything_outlives_a_restart(path):
    with running(path) as first:
        first.did("one")
        first.history.add_episodes([episode(NOW_S)])
        first.history.add_gains(10, 20)
    with running(path) as second:
        second.history.add_gains(1, 2)
        assert second.log() == ["one"]
        assert second.episodes() == [episode(NOW_S)]
    with running(path) as third:
        third.log()
        assert third.history.gains == (first.history.gains.since_s, 11, 22)


def test_windows_that_follow_one_another_share_a_row_for_five_minutes(path):
    with running(path) as daemon:
        daemon.history.add_episodes(episode(NOW_S + at_s) for at_s in (*range(0, 400, 2), 900))
        assert [one.blame.stalled_s for one in daemon.episodes()] == [149, 51, 1]


def test_what_is_over_a_week_old_is_forgotten(path):
    with running(path) as daemon:
        daemon.history.add_episodes([episode(NOW_S - KEPT_S - 60), episode(NOW_S)])
        assert daemon.episodes() == [episode(NOW_S)]


def test_it_stays_within_its_size_and_a_flood_of_stalls_spares_the_log(path):
    most_bytes = 1 << 20
    with closing(HistoryDatabase(path, most_bytes)) as database:
        database.add([], [Action(NOW_S, ActionKind.CUT, "a/job", "first", "")])
        for batch in range(200):
            owners = (f"a/{'x' * 200}{batch}-{number}" for number in range(100))
            database.add([episode(NOW_S + batch, owner) for owner in owners], [])
        assert path.stat().st_size <= most_bytes
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < most_bytes + (2 << 20)
        assert database.episodes("a/web", NOW_S + 200)
        assert [action.what for action in database.actions("", 0, 10)] == ["first"]


def test_a_tenants_text_stays_text(path):
    with running(path) as daemon:
        daemon.did("'); DROP TABLE actions; --\0\udcff" + "x" * 10**6, subject="a/'\"%")
        (what,) = daemon.log()
        assert what.startswith("'); DROP TABLE actions; --\0\\udcffxxx")
        assert len(what) < 1000
        assert asyncio.run(daemon.history.knows("a/'\"%"))
        assert not asyncio.run(daemon.history.knows("%"))


def test_a_file_that_is_no_database_is_set_aside(path):
    path.write_bytes(b"junk" * 1000)
    with running(path) as daemon:
        daemon.did("one")
        assert daemon.log() == ["one"]
    assert path.with_name("history.db.damaged").read_bytes() == b"junk" * 1000
    with running(path) as daemon:
        assert daemon.log() == ["one"]


def test_no_damage_stops_it_from_recording(path):
    whole = path.with_name("whole.db")
    with running(whole) as daemon:
        for number in range(300):
            daemon.did(f"old {number}")
        daemon.history.add_episodes(episode(NOW_S + 10 * number) for number in range(300))
        daemon.history.add_gains(1, 1)
    chance = random.Random(0)
    for _ in range(60):
        data = bytearray(whole.read_bytes())
        for _ in range(chance.choice((1, 30, 300))):
            data[chance.randrange(len(data))] = chance.randrange(256)
        path.write_bytes(data[: chance.choice((len(data), chance.randrange(len(data))))])
        with running(path) as daemon:
            daemon.log()
            assert {type(one.blame.stalled_s) for one in daemon.episodes()} <= {float}
            daemon.did("new")
            assert daemon.log()[-1] == "new"
            assert daemon.history.problem == ""


def test_a_newer_format_is_left_as_it_is(path):
    with closing(sqlite3.connect(path)) as newer:
        newer.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with running(path) as daemon:
        daemon.did("one")
        assert daemon.log() == ["one"]
        assert "has format 2, and this koordlet reads up to 1" in daemon.history.problem
    assert path.read_bytes() == before


def test_format_1_opens_whole(path):
    with closing(sqlite3.connect(path)) as old:
        old.executescript(FORMAT_1.read_text())
    with closing(HistoryDatabase(path, 1 << 20)) as database:
        assert database.episodes("a/web", 0) == [episode(100)]
        assert database.actions("a/job", 0, 9) == [(101, "cut", "a/job", "held", "why", "cpu")]
        assert database.gains() == (50, 10, 20)


def test_with_no_path_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running(None) as daemon:
        daemon.did("one")
        assert daemon.log() == ["one"]
    assert list(tmp_path.iterdir()) == []
