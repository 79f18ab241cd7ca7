import errno
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from koordlet.api.errors import RefusedError
from koordlet.node.apply.journal import Header, Journal

SAMPLE = Path(__file__).with_name("journal.jsonl").read_bytes()


@pytest.fixture
def reopen(tmp_path):
    opened = []

    def reopen(data=None, boot="first-boot"):
        if data is not None:
            (tmp_path / "journal").write_bytes(data)
        opened.append(Journal(tmp_path / "journal", Header(boot_id=boot)))
        return opened[-1]

    yield reopen
    for journal in opened:
        journal.close()


def test_entries_are_read(reopen):
    entries = [(e.cgroup, e.control, e.place, e.earlier, e.ours) for e in reopen(SAMPLE).entries()]
    assert entries == [
        ("/kubepods/podu", "cpu.quota", "file", "max 100000", ("50000 100000",)),
        ("/kubepods/podu/main", "cpu.shares", "spec", "2", ("512",)),
    ]


def test_a_journal_cut_at_any_byte_keeps_its_whole_lines(reopen):
    for length in range(0, len(SAMPLE), 7):
        whole_entries = max(SAMPLE[:length].count(b"\n") - 1, 0)
        assert len(reopen(SAMPLE[:length]).entries()) == whole_entries


def test_a_damaged_line_is_skipped_and_the_original_kept(reopen, tmp_path, caplog):
    damaged = SAMPLE.replace(b'"cpu.quota"', b"\xff\0")
    assert len(reopen(damaged).entries()) == 1
    assert (tmp_path / "journal.damaged").read_bytes() == damaged
    assert "skipped 1 damaged" in caplog.text


def test_entries_from_another_boot_are_dropped(reopen):
    assert reopen(SAMPLE, boot="second-boot").entries() == []


def test_a_newer_format_is_refused_and_left_as_it_is(reopen, tmp_path):
    newer = SAMPLE.replace(b'"format":2', b'"format":99')
    with pytest.raises(RefusedError, match="has format 99"):
        reopen(newer)
    assert (tmp_path / "journal").read_bytes() == newer


def test_the_file_does_not_grow_without_bound(reopen, tmp_path):
    journal = reopen(SAMPLE)
    for n in range(5000):
        journal.put([replace(journal.entries()[0], ours=(str(n),))])
        journal.tidy()
    assert (tmp_path / "journal").read_bytes().count(b"\n") < 2100
    assert reopen().entries() == journal.entries()


def test_a_full_disk_loses_nothing_once_it_has_room(reopen, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    journal = reopen(SAMPLE)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        journal.put([replace(journal.entries()[0], cgroup="/kubepods/podv")])
    assert "No space left" in journal.problem
    journal.tidy()
    assert journal.problem == ""
    assert len(reopen().entries()) == 3
    assert not reopen().has_gap


def test_records_that_never_reached_the_disk_are_known_to_be_lost_until_a_reboot(
    reopen, monkeypatch
):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    journal = reopen(SAMPLE)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        journal.put([replace(journal.entries()[0], cgroup="/kubepods/podv")])
    assert [reopen().has_gap, reopen().has_gap] == [True, True]
    assert not reopen(boot="second-boot").has_gap
    assert not reopen().has_gap
