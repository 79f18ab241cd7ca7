"""From the settings to the collectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from koordlet.cli.settings import Settings
from koordlet.cli.surroundings import Surroundings
from koordlet.collectors.collectors import Collectors
from koordlet.collectors.metrics import Metrics
from koordlet.collectors.options import Collecting
from koordlet.collectors.peaks import Tuning
from koordlet.collectors.roster import Source
from koordlet.model.feature import FeatureStatus
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod


def make(
    settings: Settings,
    around: Surroundings,
    source: Source,
    metrics: Metrics,
    checkpoint: Path | None,
) -> Collectors:
    options = Collecting(
        proc_root=settings.proc_root_dir,
        sys_root=settings.sys_root_dir,
        resctrl_mount=settings.roots.resctrl,
        sample_interval_s=settings.sample_interval,
        detail_interval_s=settings.detail_interval,
        expiry_s=settings.sample_expiry,
        history_s=settings.history,
        memory_policy=settings.memory_policy,
        cold_mode=settings.cold_memory,
        cold_age_s=settings.cold_age,
        scan_cores=settings.scan_budget,
        perf_events=settings.perf_events or (),
        perf_interval_s=settings.perf_interval,
        perf_window_s=settings.perf_window,
        perf_descriptors=settings.perf_descriptors,
        training_interval_s=settings.prediction_training_interval,
        checkpoint_interval_s=settings.prediction_model_checkpoint_interval,
        tuning=Tuning(
            cpu_half_life_s=settings.prediction_cpu_histogram_decay_halflife,
            memory_half_life_s=settings.prediction_memory_histogram_decay_halflife,
            margin_percent=settings.prediction_safety_margin_percent,
            cold_start_s=settings.prediction_cold_start_duration,
            expiry_s=settings.prediction_model_expiration_duration,
        ),
    )
    return Collectors(options, source, around.cgroups, metrics, around.scanner.gpu_use, checkpoint)


@dataclass(slots=True)
class _NoRuntime:
    node: NodeState
    knows_pods: bool = False
    runtime_name: str = ""
    revision: int = 0

    def running_pods(self) -> Iterator[Pod]:
        return iter(())


def statuses(settings: Settings, around: Surroundings, node: NodeState) -> list[FeatureStatus]:
    """What a daemon would find, without starting anything."""
    return make(settings, around, _NoRuntime(node), Metrics(), None).statuses()
