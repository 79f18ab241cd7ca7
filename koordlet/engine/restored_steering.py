"""What the last daemon had decided, read from the journal, so that a restart undoes none of it.

Cuts on the CPU, disks and links are not among that: a loop finds them again within a second.
"""

from contextlib import suppress

from koordlet.engine.journal import Place
from koordlet.engine.writer import Writer
from koordlet.model.feature import Feature
from koordlet.model.knob import Knob, quota_from_period
from koordlet.model.plan import BATCH_PARENTS
from koordlet.model.steering import BatchLimits, Limit, Steering


def restored_steering(writer: Writer) -> Steering:
    return Steering(boosts=_boosts_in(writer), batch=_batch_limits_in(writer))


def _batch_limits_in(writer: Writer) -> BatchLimits:
    journal = writer.journal
    entries = [one for one in journal.entries() if one.feature == Feature.MEMORY_PROTECTION]
    memory = {
        one.cgroup: Limit(int(one.ours[0]), "it had this limit when the daemon started")
        for one in entries
        if one.knob in (Knob.MEMORY_HIGH, Knob.MEMORY_LIMIT)
        and one.place is Place.FILE
        and one.ours[0].isdecimal()
    }
    parents = tuple(one.cgroup for one in journal.owned_by(BATCH_PARENTS))
    return BatchLimits(has_batch=bool(entries), batch_parents=parents, memory=memory)


def _boosts_in(writer: Writer) -> dict[str, int]:
    """Raised quotas stay raised across a restart. Planning holds each to its legal range."""
    boosts = {}
    for one in writer.journal.about(Knob.CPU_QUOTA):
        if one.feature == Feature.BURST and one.place is Place.FILE:
            with suppress(ValueError):  # it is "max", or damaged
                period_us = writer.cgroups.period_us(one.cgroup, Knob.CPU_QUOTA, one.ours[0])
                boosts[one.cgroup] = quota_from_period(
                    int(one.ours[0].partition(" ")[0]), period_us
                )
    return boosts
