"""What QoS has set and decided, as metrics under Koordinator's names."""

from collections.abc import Iterator

from koordlet.collectors.export.exposition import family, label_text, more
from koordlet.collectors.targets import ScrapeTargets, TargetKind
from koordlet.model import controls
from koordlet.model.controller_output import ControllerOutput
from koordlet.model.controls import Control
from koordlet.node.apply.journal import EntryKind, Journal
from koordlet.node.apply.tasks.core_groups import NONE
from koordlet.node.controllers.suppression import SuppressionUsage
from koordlet.qos.cpu import bursting, core_sched
from koordlet.qos.memory import oom_scores


def render(
    output: ControllerOutput,
    journal: Journal,
    node_name: str,
    targets: ScrapeTargets,
    figures: SuppressionUsage | None,
) -> Iterator[str]:
    """Yield the series. Containers' values come from the journal, and so are as last written."""
    node = label_text(node=node_name)
    if figures and (held := output.suppression):
        kind, cores = (
            ("cpuset", len(held.cpus)) if held.cpus else ("cfsQuota", figures.budget / 1000)
        )
        for name, meaning, labels, value in (
            ("cpu_cores", "CPU that suppression allows best-effort work.", more(type=kind), cores),
            (
                "ls_used_cpu_cores",
                "CPU in use by all but best-effort work.",
                "",
                figures.others_used / 1000,
            ),
            (
                "be_used_cpu_cores",
                "CPU in use by best-effort work.",
                "",
                figures.best_effort_used / 1000,
            ),
        ):
            yield from family(f"koordlet_be_suppress_{name}", meaning, [(node, [(labels, value)])])

    def written(control: Control, place: EntryKind, feature: str) -> Iterator[tuple[str, str, str]]:
        for target in targets.of(TargetKind.CONTAINER) if journal.has_any(control) else ():
            pods = target.pod.cgroup if target.pod and control is controls.CORE_GROUP else None
            entry = journal.get((pods or target.key, control, place))
            if entry and entry.feature == feature and entry.ours[0] != NONE:
                yield target.labels, entry.ours[0].split()[0], entry.name

    for name, control, place, feature in (
        ("scaled_cfs_burst_us", controls.CPU_BURST, EntryKind.FILE, bursting.FEATURE.name),
        ("scaled_cfs_quota_us", controls.CPU_QUOTA, EntryKind.FILE, bursting.FEATURE.name),
        ("oom_score_adj", controls.OOM_SCORE, EntryKind.TASKS, oom_scores.FEATURE.name),
    ):
        rows = ((labels, [("", int(text))]) for labels, text, _ in written(control, place, feature))
        yield from family(
            f"koordlet_container_{name}",
            f"The {control} that {feature} has set on a container.",
            rows,
        )
    cookies = (
        (labels, [(more(core_sched_group=group, core_sched_cookie=int(text, 16)), 1.0)])
        for labels, text, group in written(
            controls.CORE_GROUP, EntryKind.TASKS, core_sched.FEATURE.name
        )
    )
    yield from family(
        "koordlet_container_core_sched_cookie",
        "1, with a container's core-scheduling group and cookie as labels.",
        cookies,
    )
