"""Make the collectors from the settings."""

from pathlib import Path

from koordlet.collectors.collectors import Collectors
from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.collectors.options import CollectorOptions
from koordlet.collectors.prediction.peaks import PredictionTuning
from koordlet.collectors.targets import NodeReader
from koordlet.control.clock import Clock
from koordlet.node.daemon.host import HostAccess
from koordlet.settings.settings import Settings


def make(
    settings: Settings,
    host: HostAccess,
    source: NodeReader,
    metrics: DaemonMetrics,
    clock: Clock,
    checkpoint: Path | None,
) -> Collectors:
    options = CollectorOptions(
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
        tuning=PredictionTuning(
            cpu_half_life_s=settings.prediction_cpu_histogram_decay_halflife,
            memory_half_life_s=settings.prediction_memory_histogram_decay_halflife,
            margin_percent=settings.prediction_safety_margin_percent,
            cold_start_s=settings.prediction_cold_start_duration,
            expiry_s=settings.prediction_model_expiration_duration,
        ),
    )
    return Collectors(
        options, source, host.cgroups, metrics, clock, host.scanner.gpu_use, checkpoint
    )
