"""Correct the specs that CRI-O reports.

It keeps a container's updates only in memory. Once it has restarted, it reports each spec as of the
container's creation. The cgroup and our journal still know what the runtime last applied.
"""

from collections.abc import Iterable
from dataclasses import replace

from koordlet.model import controls
from koordlet.model.controls import UNLIMITED, UNSET, Control, Value, quota_from_period
from koordlet.model.plan import CgroupPlan, Level
from koordlet.model.pod import Container, Pod
from koordlet.node.apply.journal import EntryKind
from koordlet.node.apply.writer import Writer

# A weight cannot be turned back into shares, and an empty cpuset reads as its parent's.
_READ_BACK = controls.CPU_QUOTA, controls.MEMORY_LIMIT


def corrected(pods: Iterable[Pod], writer: Writer) -> list[Pod]:
    """Return the pods with the specs that the runtime last applied. It blocks."""
    return [
        replace(
            pod,
            containers={
                id_: _corrected(container, writer) for id_, container in pod.containers.items()
            },
        )
        for pod in pods
    ]


def _corrected(container: Container, writer: Writer) -> Container:
    applied = {}
    stale = {}
    for control, unset in UNSET.items():
        reported = container.spec.get(control, unset)
        if (value := _last_applied(container, control, reported, writer)) != reported:
            applied[control] = value
            stale[control] = reported
    return replace(container, spec={**container.spec, **applied}, stale=stale)


def _last_applied(container: Container, control: Control, reported: Value, writer: Writer) -> Value:
    cgroup = container.cgroup
    if cgroup is None or (text := writer.cgroups.read(cgroup, control)) is None:
        return reported
    written = writer.journal.get((cgroup, control, EntryKind.FILE))
    if written and text in written.ours:
        if replied := writer.journal.get((cgroup, control, EntryKind.SPEC)):
            return control.parse(replied.ours[0])
        text = written.earlier
    group = CgroupPlan(Level.CONTAINER, container.name, cgroup, (), container)
    if control not in _READ_BACK or text in writer.encoder.encode(group, control, reported, text):
        return reported
    word = text.partition(" ")[0]
    number = UNLIMITED if word == "max" else int(word)
    if control is controls.CPU_QUOTA:
        return quota_from_period(number, writer.cgroups.period_us(cgroup, control, text))
    return number
