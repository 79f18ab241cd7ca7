"""Put back everything in a journal."""

from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from koordlet.model import controls
from koordlet.model.network import Shaping
from koordlet.model.plan import ABOVE_PODS, Plan
from koordlet.model.resctrl import format_schemata
from koordlet.node.apply.journal import Entry, EntryKind
from koordlet.node.apply.network.writer import NetworkWriter
from koordlet.node.apply.writer import MAKING_ROOM, Writer
from koordlet.qos import reclaimed

_LIMITS = (controls.CPU_QUOTA, controls.MEMORY_LIMIT)


@dataclass(frozen=True, slots=True)
class UndoneValue:
    pod: str
    cgroup: str
    file: str
    value: str  # the file's text now
    note: str = ""


@dataclass(slots=True)
class UndoReport:
    restored: list[UndoneValue] = field(default_factory=list)
    changed_by_others: list[UndoneValue] = field(default_factory=list)
    failed: list[UndoneValue] = field(default_factory=list)  # still in the journal
    kept: list[UndoneValue] = field(default_factory=list)  # running pods' own limits
    until_restart: list[UndoneValue] = field(default_factory=list)  # still in a container's spec
    incomplete: list[str] = field(default_factory=list)  # the journals that have lost records


def undo_all(writer: Writer) -> UndoReport:
    kept = _keep_own_limits(writer)
    entries = writer.journal.entries()
    before = {entry.key: _read(writer, entry) for entry in entries}
    titles = {entry.owner: entry.title for entry in entries}
    # On cgroup v1, a pod's quota may not fit until the besteffort directory's is gone.
    for owner in dict.fromkeys([*ABOVE_PODS, *(titles.keys() - {MAKING_ROOM}), MAKING_ROOM]):
        writer.converge(Plan(owner, titles.get(owner, "node")))

    def outcome(entry: Entry, note: str = "") -> UndoneValue:
        file = writer.cgroups.encoding.label(entry.control)
        now = _read(writer, entry)
        return UndoneValue(entry.title, entry.cgroup, file, (now or "").replace("\n", " "), note)

    undone = UndoReport(kept=[outcome(entry) for entry in kept])
    for entry in entries:
        was = before[entry.key]
        if entry.place in (EntryKind.TASKS, EntryKind.GROUP) and writer.journal.get(entry.key):
            problems = writer.tasks.problems.get(entry.owner, {}).values()
            undone.failed.append(outcome(entry, next(iter(problems), "it is still in use")))
        elif was is None:
            continue  # its container has ended
        elif entry.place is EntryKind.SPEC:
            undone.until_restart.append(outcome(entry, f"{entry.control} = {entry.ours[0]}"))
        elif failure := writer.failure(entry.owner, entry.cgroup, entry.control):
            undone.failed.append(outcome(entry, f"cannot write {failure.attempt}: {failure.cause}"))
        elif was in entry.ours or set(was.split(", ")) & set(entry.ours):
            undone.restored.append(outcome(entry, "was " + was.replace("\n", " ")))
        elif was != entry.earlier:
            undone.changed_by_others.append(outcome(entry))
    return undone


def _keep_own_limits(writer: Writer) -> list[Entry]:
    """Keep Batch and Mid pods' limits, and return them. The kubelet gave those pods none."""
    journal = writer.journal
    limits = [entry for control in _LIMITS for entry in journal.about(control)]
    written = (
        entry
        for entry in limits
        if entry.place is EntryKind.FILE and entry.feature in reclaimed.FEATURE_NAMES
    )
    kept = {entry.key: entry for entry in written if _read(writer, entry) in entry.ours}
    journal.drop(kept)
    for entry in (entry for entry in limits if entry.place is EntryKind.OWN_LIMIT):
        # Its file has a derived value. That is undone as if its own limit had been there before.
        if (current := _read(writer, entry)) is not None:
            undoing = replace(entry, place=EntryKind.FILE, earlier=entry.ours[0], ours=(current,))
            journal.put([undoing])
            kept[undoing.key] = undoing
        journal.drop([entry.key])
    return list(kept.values())


def undo_network(writer: NetworkWriter, undone: UndoReport) -> None:
    entries = writer.journal.entries()
    writer.converge(Shaping())
    for entry in entries:
        what = {
            EntryKind.NAMESPACE: "network limits",
            EntryKind.UPLINK: f"shaping of {entry.cgroup}",
        }
        outcome = partial(UndoneValue, entry.title, "", what.get(entry.place, entry.cgroup), "")
        if writer.journal.get(entry.key):
            undone.failed.append(outcome("; ".join(writer.seen.problems) or "it cannot be reached"))
        else:
            undone.restored.append(outcome())


def _read(writer: Writer, entry: Entry) -> str | None:
    if entry.place is EntryKind.TASKS:
        return writer.tasks.read(entry.cgroup, entry.control)
    if entry.place is EntryKind.GROUP:
        return format_schemata(writer.kernel.resctrl.schemata(entry.cgroup)) or None
    return writer.kernel.read(entry.cgroup, entry.control)
