"""The operator's flags for collecting."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from koordlet.api.colocation import MemoryPolicy
from koordlet.collectors.prediction.peaks import PredictionTuning
from koordlet.model.node import NodeState


class ColdMode(StrEnum):
    AUTO = "auto"
    KIDLED = "kidled"
    MGLRU = "mglru"
    PAGE_IDLE = "page-idle"
    ESTIMATE = "estimate"


@dataclass(frozen=True, slots=True)
class CollectorOptions:
    proc_root: Path
    sys_root: Path
    resctrl_mount: Path
    sample_interval_s: float
    detail_interval_s: float
    expiry_s: float  # how long a sample is still served once its successor is overdue
    history_s: float
    memory_policy: MemoryPolicy | None
    cold_mode: ColdMode
    cold_age_s: float
    scan_cores: float
    perf_events: tuple[tuple[str, ...], ...]  # groups of names
    perf_interval_s: float
    perf_window_s: float
    perf_descriptors: int
    training_interval_s: float
    checkpoint_interval_s: float
    tuning: PredictionTuning

    def memory_policy_on(self, node: NodeState) -> MemoryPolicy:
        policy = self.memory_policy or node.policy.colocation.metric_memory_collect_policy
        return policy or MemoryPolicy.WITHOUT_CACHE
