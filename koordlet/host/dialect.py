"""How a knob is spelt in each version of the cgroup file system. No I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from koordlet.api.cpuset import CpuSet
from koordlet.model.knob import (
    MAX_SHARES,
    MIN_SHARES,
    ON_HOST,
    PERIOD_US,
    Control,
    Keyed,
    Knob,
    Value,
    knob_of,
    quota_from_period,
    quota_in_period,
)

_FILES = {
    Knob.CPU_SHARES: ("cpu.shares", "cpu.weight"),
    Knob.CPU_QUOTA: ("cpu.cfs_quota_us", "cpu.max"),
    Knob.CPU_BURST: ("cpu.cfs_burst_us", "cpu.max.burst"),
    Knob.MEMORY_LIMIT: ("memory.limit_in_bytes", "memory.max"),
    Knob.IO_COST_MODEL: ("blkio.cost.model", "io.cost.model"),
    Knob.IO_COST_QOS: ("blkio.cost.qos", "io.cost.qos"),
    Knob.READ_BPS: ("blkio.throttle.read_bps_device", "io.max"),
    Knob.WRITE_BPS: ("blkio.throttle.write_bps_device", "io.max"),
    Knob.READ_IOPS: ("blkio.throttle.read_iops_device", "io.max"),
    Knob.WRITE_IOPS: ("blkio.throttle.write_iops_device", "io.max"),
    Knob.IO_WEIGHT: ("blkio.cost.weight", "io.weight"),
    Knob.BFQ_WEIGHT: ("blkio.bfq.weight_device", "io.bfq.weight"),
    Knob.SCHED_FEATURE: ("sched/features",) * 2,
    Knob.CORE_GROUP: ("core-sched",) * 2,
    Knob.CACHE_SHARE: ("resctrl",) * 2,
    Knob.OOM_SCORE: ("oom_score_adj",) * 2,
}
_SIGNED = (Knob.OOM_SCORE, Knob.CPU_IDENTITY, Knob.WMARK_MIN_ADJ)
_IN_PAGES = (
    Knob.MEMORY_LIMIT,
    Knob.MEMORY_MIN,
    Knob.MEMORY_LOW,
    Knob.MEMORY_HIGH,
    Knob.PAGE_CACHE_SIZE,
)

WeightScale = Callable[[int], int]


def linear_weight(shares: int) -> int:
    """The kubelet's conversion, and that of runc before 1.3.2 and crun before 1.23."""
    return 1 + (shares - MIN_SHARES) * 9999 // (MAX_SHARES - MIN_SHARES)


def quadratic_weight(shares: int) -> int:
    """Newer runtimes' conversion, which maps the default 1024 to the default 100."""
    if not MIN_SHARES < shares < MAX_SHARES:
        return 1 if shares <= MIN_SHARES else 10_000
    log = math.log2(shares)
    return math.ceil(math.pow(10, (log * log + 125 * log) / 612 - 7 / 34))


WEIGHT_SCALES: tuple[WeightScale, ...] = (linear_weight, quadratic_weight)


def whole_percent(quota_us: int, period_us: int) -> int:
    """systemd stores a quota in whole percent of a CPU, so runtimes round it up to one."""
    return -(-quota_us * 100 // period_us)


@dataclass(frozen=True, slots=True)
class Dialect:
    version: int
    page_size: int = 4096

    def file(self, control: Control) -> str:
        knob = knob_of(control)
        return _FILES[knob][self.version - 1] if knob in _FILES else knob.value

    def label(self, control: Control) -> str:
        """For people: the file, and which of its values."""
        file = self.file(control)
        if not isinstance(control, Keyed):
            return file
        if control.knob in ON_HOST:
            return control.key if control.knob is Knob.TUNABLE else f"{file} {control.key}"
        field = control.knob.removeprefix("io.")
        return f"{file} {control.key}" + f" {field}" * (file == "io.max")

    def spell(
        self,
        knob: Control,
        value: Value,
        *,
        period_us: int = PERIOD_US,
        scale: WeightScale = linear_weight,
        systemd: bool = False,
    ) -> tuple[str, ...]:
        """The text to write, then any other text that honestly stands for the same value.

        Accepting the others is what keeps us from fighting a runtime over its rounding.
        """
        if not isinstance(value, int) or knob in _SIGNED:
            return (str(value),)
        numbers = [value]
        if knob is Knob.CPU_SHARES and self.version == 2:
            numbers = [convert(value) for convert in (scale, *WEIGHT_SCALES)]
        elif knob in _IN_PAGES and value > 0:
            numbers = [value - value % self.page_size]
        elif knob is Knob.CPU_BURST:
            numbers = [value * period_us // PERIOD_US]
        elif knob is Knob.CPU_QUOTA:
            numbers = [quota := quota_in_period(value, period_us)]
            if systemd and quota > 0:
                numbers.append(whole_percent(quota, period_us) * period_us // 100)
        if self.version == 1:
            return tuple(dict.fromkeys(map(str, numbers)))
        period = f" {period_us}" if knob is Knob.CPU_QUOTA else ""
        return tuple(dict.fromkeys(f"{'max' if n < 0 else n}{period}" for n in numbers))


def read_nested(knob: Knob, text: str, period_us: int) -> Value:
    """The value in a cgroup v1 quota or cpuset file."""
    return CpuSet.parse(text) if knob.is_set else quota_from_period(int(text), period_us)
