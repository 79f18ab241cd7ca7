"""The file name and the text of a control, in each version of the cgroup file system. No I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from koordlet.api.cpuset import CpuSet
from koordlet.model import controls
from koordlet.model.controls import (
    MAX_SHARES,
    MIN_SHARES,
    PERIOD_US,
    Control,
    ControlScope,
    Value,
    ValueType,
    quota_from_period,
    quota_in_period,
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
class CgroupEncoding:
    version: int
    page_size: int = 4096

    def file(self, control: Control) -> str:
        return control.files[self.version - 1]

    def label(self, control: Control) -> str:
        """For people: the file, and which of its values."""
        file = self.file(control)
        if not control.key:
            return file
        if control.scope is ControlScope.HOST:
            return control.key if control.base is controls.TUNABLE else f"{file} {control.key}"
        field = control.base.removeprefix("io.")
        return f"{file} {control.key}" + f" {field}" * (file == "io.max")

    def encode(
        self,
        control: Control,
        value: Value,
        *,
        period_us: int = PERIOD_US,
        scale: WeightScale = linear_weight,
        systemd: bool = False,
    ) -> tuple[str, ...]:
        """The text to write, then any other text that honestly stands for the same value.

        Accepting the others is what keeps us from fighting a runtime over its rounding.
        """
        if not isinstance(value, int) or control.value_type is ValueType.SIGNED:
            return (str(value),)
        numbers = [value]
        if control is controls.CPU_SHARES and self.version == 2:
            numbers = [convert(value) for convert in (scale, *WEIGHT_SCALES)]
        elif control.value_type is ValueType.BYTES and value > 0:
            numbers = [value - value % self.page_size]
        elif control is controls.CPU_BURST:
            numbers = [value * period_us // PERIOD_US]
        elif control is controls.CPU_QUOTA:
            numbers = [quota := quota_in_period(value, period_us)]
            if systemd and quota > 0:
                numbers.append(whole_percent(quota, period_us) * period_us // 100)
        if self.version == 1:
            return tuple(dict.fromkeys(map(str, numbers)))
        period = f" {period_us}" if control is controls.CPU_QUOTA else ""
        return tuple(dict.fromkeys(f"{'max' if n < 0 else n}{period}" for n in numbers))


def read_nested(control: Control, text: str, period_us: int) -> Value:
    """The value in a cgroup v1 quota or cpuset file."""
    return CpuSet.parse(text) if control.is_cpuset else quota_from_period(int(text), period_us)
