"""Keep Terway's two files, and put back what they held before."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from koordlet.api.errors import InputError, RefusedError
from koordlet.host.files import read_whole, write_atomically
from koordlet.model import controls
from koordlet.model.network import Shaping
from koordlet.model.plan import NODE
from koordlet.node.apply.journal import Entry, EntryKind, Journal
from koordlet.node.apply.network import uplinks
from koordlet.qos import network, terway


def converge(home: Path, wanted: Shaping, uplink: str, journal: Journal) -> Iterator[str]:
    """Write Terway's files, and yield any problems.

    `uplink`'s speed is the total, unless the policy gives one.
    """
    texts: dict[str, str | None] = {}  # None leaves the file as it is
    if wanted.by_terway:
        node_file = f"{home}/{terway.NODE_FILE}"
        texts = {f"{home}/{terway.PODS_FILE}": terway.pods_text(wanted), node_file: None}
        try:
            total = uplinks.total_on(uplink, wanted) if wanted.classes else 0
            texts[node_file], warnings = terway.node_text(wanted, total)
            yield from warnings
        except (InputError, RefusedError) as error:
            yield f"{error}; Terway's earlier figures stay"
    old = {entry.cgroup: entry for entry in journal.owned_by(NODE) if entry.place is EntryKind.FILE}
    for path in texts.keys() | old.keys():
        try:
            if path not in texts:
                _put_back(old[path], journal)
            elif (text := texts[path]) is not None:
                _write(path, text, old.get(path), journal)
        except OSError as error:
            yield f"cannot write {path}: {error.strerror}"


def _write(path: str, text: str, old: Entry | None, journal: Journal) -> None:
    if text == (now := read_whole(path)):
        return
    earlier = old.earlier if old else now or ""
    ours = (_digest(text), _digest(now))
    feature = network.TERWAY.name
    journal.put(
        [Entry(NODE, "node", feature, path, controls.NET_CLASS, EntryKind.FILE, earlier, ours)]
    )
    write_atomically(Path(path), text.encode())


def _put_back(entry: Entry, journal: Journal) -> None:
    if _digest(read_whole(entry.cgroup)) in entry.ours:
        if entry.earlier:
            write_atomically(Path(entry.cgroup), entry.earlier.encode())
        else:
            Path(entry.cgroup).unlink(missing_ok=True)
    journal.drop([entry.key])


def _digest(text: str | None) -> str:
    return hashlib.sha256((text or "").encode()).hexdigest()[:16]
