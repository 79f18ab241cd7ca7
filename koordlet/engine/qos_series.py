"""What QoS has set and decided, as metrics under Koordinator's names."""

from collections.abc import Iterator

from koordlet.collectors.exposition import family, label_text, more
from koordlet.collectors.roster import Level, Roster
from koordlet.engine.engine import Engine
from koordlet.engine.governors.suppressor import Figures
from koordlet.engine.journal import Place
from koordlet.engine.marks.core_groups import NONE
from koordlet.model.feature import Feature
from koordlet.model.knob import Knob


def render(engine: Engine, roster: Roster, figures: Figures | None) -> Iterator[str]:
    """The containers' figures are the journal's: what was last written."""
    journal = engine.writer.journal
    node = label_text(node=engine.metrics.node_name)
    if figures and (held := engine.node.steering.suppression):
        kind, cores = (
            ("cpuset", len(held.cpus)) if held.cpus else ("cfsQuota", figures.budget / 1000)
        )
        for name, meaning, labels, value in (
            ("cpu_cores", "What best-effort work may use.", more(type=kind), cores),
            ("ls_used_cpu_cores", "What all other work uses.", "", figures.others_used / 1000),
            ("be_used_cpu_cores", "What it does use.", "", figures.best_effort_used / 1000),
        ):
            yield from family(f"koordlet_be_suppress_{name}", meaning, [(node, [(labels, value)])])

    def written(knob: Knob, place: Place, feature: Feature) -> Iterator[tuple[str, str, str]]:
        for one in roster.of(Level.CONTAINER) if journal.has_any(knob) else ():
            pods = one.pod.cgroup if one.pod and knob is Knob.CORE_GROUP else None
            entry = journal.get((pods or one.key, knob, place))
            if entry and entry.feature == feature and entry.ours[0] != NONE:
                yield one.labels, entry.ours[0].split()[0], entry.name

    for name, knob, place, feature in (
        ("scaled_cfs_burst_us", Knob.CPU_BURST, Place.FILE, Feature.BURST),
        ("scaled_cfs_quota_us", Knob.CPU_QUOTA, Place.FILE, Feature.BURST),
        ("oom_score_adj", Knob.OOM_SCORE, Place.TASKS, Feature.OOM_SCORE),
    ):
        rows = ((labels, [("", int(text))]) for labels, text, _ in written(knob, place, feature))
        yield from family(f"koordlet_container_{name}", f"As set by {feature}.", rows)
    cookies = (
        (labels, [(more(core_sched_group=group, core_sched_cookie=int(text, 16)), 1.0)])
        for labels, text, group in written(Knob.CORE_GROUP, Place.TASKS, Feature.CORE_SCHED)
    )
    yield from family("koordlet_container_core_sched_cookie", "Always 1.", cookies)
