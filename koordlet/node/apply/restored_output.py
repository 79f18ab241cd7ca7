"""What the last daemon had decided, read from the journal, so that a restart undoes none of it.

Cuts on the CPU, disks and links are not among that: a loop finds them again within a second.
"""

from contextlib import suppress

from koordlet.model import controls
from koordlet.model.controller_output import BatchLimits, ControllerOutput, Limit
from koordlet.model.controls import Control, Value, quota_from_period
from koordlet.model.plan import BATCH_PARENTS
from koordlet.node.apply.journal import EntryKind, Journal
from koordlet.node.apply.writer import Writer
from koordlet.node.state.pods import JournaledSpecs
from koordlet.qos.cpu import bursting
from koordlet.qos.protection import memory as memory_protection


def restored_output(writer: Writer) -> ControllerOutput:
    return ControllerOutput(boosts=_boosts_in(writer), batch=_batch_limits_in(writer))


def _batch_limits_in(writer: Writer) -> BatchLimits:
    journal = writer.journal
    entries = [
        entry for entry in journal.entries() if entry.feature == memory_protection.FEATURE.name
    ]
    memory = {
        entry.cgroup: Limit(int(entry.ours[0]), "it had this limit when the daemon started")
        for entry in entries
        if entry.control in (controls.MEMORY_HIGH, controls.MEMORY_LIMIT)
        and entry.place is EntryKind.FILE
        and entry.ours[0].isdecimal()
    }
    parents = tuple(entry.cgroup for entry in journal.owned_by(BATCH_PARENTS))
    return BatchLimits(has_batch=bool(entries), batch_parents=parents, memory=memory)


def _boosts_in(writer: Writer) -> dict[str, int]:
    """Return the quotas that burst had raised. Planning holds each to its legal range."""
    boosts = {}
    for entry in writer.journal.about(controls.CPU_QUOTA):
        if entry.feature == bursting.FEATURE.name and entry.place is EntryKind.FILE:
            with suppress(ValueError):  # it is "max", or damaged
                period_us = writer.cgroups.period_us(
                    entry.cgroup, controls.CPU_QUOTA, entry.ours[0]
                )
                boosts[entry.cgroup] = quota_from_period(
                    int(entry.ours[0].partition(" ")[0]), period_us
                )
    return boosts


def journaled_specs(journal: Journal) -> JournaledSpecs:
    specs: dict[str, dict[Control, tuple[Value, Value]]] = {}
    for entry in journal.entries():
        if entry.place is EntryKind.SPEC:
            asked = entry.control.parse(entry.earlier)
            given = entry.control.parse(entry.ours[0])
            specs.setdefault(entry.cgroup, {})[entry.control] = asked, given
    return specs
