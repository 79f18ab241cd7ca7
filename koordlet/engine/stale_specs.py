"""Correct the specs that CRI-O reports.

It keeps a container's updates only in memory. Once it has restarted, it reports each spec as of the
container's creation. The cgroup and our journal still know what the runtime last applied.
"""

from collections.abc import Iterable
from dataclasses import replace

from koordlet.engine.journal import Place
from koordlet.engine.writer import Writer
from koordlet.model.knob import UNLIMITED, UNSET, Knob, Value, quota_from_period
from koordlet.model.plan import Group, Level
from koordlet.model.pod import Container, Pod

# A weight cannot be turned back into shares, and an empty cpuset reads as its parent's.
_READ_BACK = Knob.CPU_QUOTA, Knob.MEMORY_LIMIT


def corrected(pods: Iterable[Pod], writer: Writer) -> list[Pod]:
    """Blocks."""
    return [
        replace(
            pod, containers={id_: _corrected(one, writer) for id_, one in pod.containers.items()}
        )
        for pod in pods
    ]


def _corrected(container: Container, writer: Writer) -> Container:
    applied = {}
    stale = {}
    for knob, unset in UNSET.items():
        reported = container.spec.get(knob, unset)
        if (value := _last_applied(container, knob, reported, writer)) != reported:
            applied[knob] = value
            stale[knob] = reported
    return replace(container, spec={**container.spec, **applied}, stale=stale)


def _last_applied(container: Container, knob: Knob, reported: Value, writer: Writer) -> Value:
    cgroup = container.cgroup
    if cgroup is None or (text := writer.cgroups.read(cgroup, knob)) is None:
        return reported
    written = writer.journal.get((cgroup, knob, Place.FILE))
    if written and text in written.ours:
        if replied := writer.journal.get((cgroup, knob, Place.SPEC)):
            return knob.parse(replied.ours[0])
        text = written.earlier
    group = Group(Level.CONTAINER, container.name, cgroup, (), container)
    if knob not in _READ_BACK or text in writer.speller.spell(group, knob, reported, text):
        return reported
    word = text.partition(" ")[0]
    number = UNLIMITED if word == "max" else int(word)
    if knob is Knob.CPU_QUOTA:
        return quota_from_period(number, writer.cgroups.period_us(cgroup, knob, text))
    return number
