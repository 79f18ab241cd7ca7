"""The undo journal: what each value was before we changed it.

The file is JSON lines: a header, then entries and removals, of which the last for a key wins.
Lines are appended before the change that they describe, and the file is rewritten when most of
them are out of date. Appends need no fsync: the page cache survives our death, and whatever
empties the page cache also takes every cgroup with it. Room for them is set aside in advance, so
they go on when the disk is full.

If records are lost all the same, an empty file beside the journal says so until the next boot. It
needs no room on the disk, and `reset` then cannot take the journal for the whole story.
"""

import logging
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import msgspec

from koordlet.api.errors import RefusedError
from koordlet.host import stored
from koordlet.host.files import reserve, write_atomically
from koordlet.model.controls import Control, parse_control

log = logging.getLogger(__name__)

FORMAT = 2
_SPARE_LINES = 2000
_RESERVED_BYTES = 4 << 20  # for a thousand pods or so to come and go


class EntryKind(StrEnum):
    FILE = "file"  # a cgroup file; values are the file's text
    SPEC = "spec"  # a container's spec in the runtime; values are in the control's own units
    OWN_LIMIT = "own-limit"  # a pod's Batch or Mid limit, while its file has a derived value
    TASKS = "tasks"  # a cgroup's tasks; values are their attribute's
    GROUP = "group"  # a resctrl group; values are its schemata, and empty if there was no group
    UPLINK = "uplink"  # a NIC that is shaped; ours is its network namespace
    NAMESPACE = "namespace"  # a pod's, which has limits; ours are the cgroups that lead to it


Key = tuple[str, str, EntryKind]  # a cgroup, a control and a place


class Header(msgspec.Struct, frozen=True, rename="camel"):
    """A journal's first line. It has the root directories, so that `reset` needs no other flags."""

    format: int = FORMAT
    boot_id: str = ""
    cgroup_root_dir: str = ""
    proc_root_dir: str = ""
    run_root_dir: str = ""
    sys_root_dir: str = ""
    sys_fs_root_dir: str = ""


class Entry(
    msgspec.Struct,
    frozen=True,
    omit_defaults=True,
    tag="set",
    tag_field="op",
    rename={"control": "knob"},
):
    owner: str
    title: str
    feature: str
    cgroup: str
    control: Control
    place: EntryKind
    earlier: str
    ours: tuple[str, ...]  # any of these is our doing; anything else is someone else's
    name: str = ""  # of the core-scheduling group whose cookie is the first of `ours`

    def __post_init__(self) -> None:
        """Raise ValueError for a line that is damaged."""
        if (
            self.place in (EntryKind.FILE, EntryKind.SPEC, EntryKind.OWN_LIMIT, EntryKind.TASKS)
            and not self.ours
        ):
            raise ValueError("it has no value of ours")
        if self.place is EntryKind.SPEC:
            for text in (self.earlier, self.ours[0]):
                self.control.parse(text)

    @property
    def key(self) -> Key:
        return self.cgroup, self.control, self.place


class _Removal(msgspec.Struct, frozen=True, tag="drop", tag_field="op"):
    key: Key


_ENCODER = msgspec.json.Encoder(enc_hook=str)
_DECODER: msgspec.json.Decoder[Entry | _Removal] = msgspec.json.Decoder(
    Entry | _Removal, dec_hook=lambda _, name: parse_control(str(name))
)


def read_header(path: Path) -> Header | None:
    """Return the header. None if there is no journal, or its first line is damaged."""
    try:
        with path.open("rb") as file:
            header = msgspec.json.decode(file.readline(), type=Header)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    if header.format > FORMAT:
        raise RefusedError(
            f"{path} has format {header.format}, and this koordlet reads up to {FORMAT};"
            " run `koordlet reset` with the newer one first"
        )
    return header if header.boot_id else None


def _gap_marker(path: Path, header: Header) -> Path:
    return path.with_name(f"{path.name}.incomplete-{header.boot_id}")


def is_on_disk(path: Path) -> bool:
    """Return whether there is a journal, or the marker of one that had no room on the disk."""
    return path.exists() or any(path.parent.glob(f"{path.name}.incomplete-*"))


class Journal:
    """The journal, in memory and in its file. With no path, it is kept in memory only.

    It is not thread-safe, and belongs to the writer.
    """

    def __init__(self, path: Path | None, header: Header) -> None:
        self._path = path
        self._header = header
        self._entries: dict[Key, Entry] = {}
        self._keys_by_owner: dict[str, set[Key]] = {}
        self._by_control: dict[str, dict[Key, Entry]] = {}
        self._lines = 0
        self._descriptor: int | None = None
        self.problem = ""  # why the file is behind, if it is
        # Whether records have been lost since the boot. Those still in memory do not count.
        self.has_gap = False
        if path:
            self.has_gap = _gap_marker(path, header).exists()
            if self._load(path):
                with suppress(OSError):
                    self._open(path)  # in case there is no room to rewrite it
            self._rewrite()

    def get(self, key: Key) -> Entry | None:
        return self._entries.get(key)

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def owned_by(self, owner: str) -> list[Entry]:
        return [self._entries[key] for key in sorted(self._keys_by_owner.get(owner, ()))]

    def about(self, control: str) -> list[Entry]:
        return list(self._by_control.get(control, {}).values())

    def has_any(self, control: str) -> bool:
        return bool(self._by_control.get(control))

    def knows(self, owner: str) -> bool:
        """Return whether the owner has any entry. This alone is safe to call from any thread."""
        return owner in self._keys_by_owner

    def put(self, entries: Iterable[Entry]) -> None:
        self._append([entry for entry in entries if self._entries.get(entry.key) != entry])

    def drop(self, keys: Iterable[Key]) -> None:
        self._append([_Removal(old.key) for key in keys if (old := self._entries.get(key))])

    def tidy(self) -> None:
        """Rewrite the file if it has grown stale, or could not be written earlier."""
        if self.problem or self._lines > 2 * len(self._entries) + _SPARE_LINES:
            self._rewrite()

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _replay(self, record: Entry | _Removal) -> None:
        if old := self._entries.pop(record.key, None):
            del self._by_control[old.control][old.key]
            self._keys_by_owner[old.owner].remove(old.key)
            if not self._keys_by_owner[old.owner]:
                del self._keys_by_owner[old.owner]
        if isinstance(record, Entry):
            self._entries[record.key] = record
            self._by_control.setdefault(record.control, {})[record.key] = record
            self._keys_by_owner.setdefault(record.owner, set()).add(record.key)

    def _append(self, records: list[Entry] | list[_Removal]) -> None:
        for record in records:
            self._replay(record)
        if records and self._descriptor is None and self.problem:
            self._mark_gap()
        elif records and self._descriptor is not None:
            self._lines += len(records)
            data = _ENCODER.encode_lines(records)
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                self._fail(error)
                self._mark_gap()

    def _load(self, path: Path) -> bool:
        """Read the file. Return whether it can be appended to as it is."""
        header = read_header(path)
        if not path.exists() or (header and header.boot_id != self._header.boot_id):
            return False
        # The last piece has no line end. If it is not empty, we died while appending it, and
        # so before making the change that it describes.
        *lines, unfinished = (stored.read(path) or b"").split(b"\n")
        damaged = 0 if header else 1
        for line in lines[1:]:
            try:
                self._replay(_DECODER.decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                damaged += 1
        if damaged:
            self.has_gap = True
            self._mark_gap()
            try:
                fate = f"is {shutil.copy(path, path.with_name(f'{path.name}.damaged'))}"
            except OSError as error:
                fate = f"cannot be kept: {error.strerror}"
            log.warning("%s: skipped %d damaged lines; the original %s", path, damaged, fate)
        self._lines = len(lines)
        return header == self._header and not unfinished

    def _rewrite(self) -> None:
        if self._path is None:
            return
        try:
            write_atomically(self._path, _ENCODER.encode_lines([self._header, *self.entries()]))
        except OSError as error:
            if self._descriptor is None:  # else the file is only longer than it need be
                self._fail(error)
            return
        try:
            self._open(self._path)
            self._lines = len(self._entries)
            self.problem = ""
            self._clear_gap_markers(self._path)
        except OSError as error:
            self._fail(error)

    def _mark_gap(self) -> None:
        if self._path:
            with suppress(OSError):
                _gap_marker(self._path, self._header).touch()

    def _clear_gap_markers(self, path: Path) -> None:
        for marker in path.parent.glob(f"{path.name}.incomplete-*"):
            if not (self.has_gap and marker == _gap_marker(path, self._header)):
                marker.unlink(missing_ok=True)

    def _open(self, path: Path) -> None:
        self.close()
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CLOEXEC)
        reserve(self._descriptor, _RESERVED_BYTES)

    def _fail(self, error: OSError) -> None:
        """Go on from memory. A full disk must not stop batch jobs from being limited."""
        self.close()
        if not self.problem:
            log.error("cannot write %s: %s; will keep trying", self._path, error.strerror)
        self.problem = f"cannot write {self._path}: {error.strerror}"
