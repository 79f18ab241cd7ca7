"""The file name and the text of a control, in each version of the cgroup file system. No I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from koordlet.api.cpuset import CpuSet
from koordlet.model import controls
from koordlet.model.controls import (
    IO_LIMITS,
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

_NO_LIMIT = "max"
_NO_WEIGHT = "default"

WeightScale = Callable[[int], int]


def linear_weight(shares: int) -> int:
    """Convert shares to a weight like the kubelet, runc before 1.3.2 and crun before 1.23."""
    return 1 + (shares - MIN_SHARES) * 9999 // (MAX_SHARES - MIN_SHARES)


def quadratic_weight(shares: int) -> int:
    """Convert shares to a weight like newer runtimes, so the default 1024 gives the default 100."""
    if not MIN_SHARES < shares < MAX_SHARES:
        return 1 if shares <= MIN_SHARES else 10_000
    log = math.log2(shares)
    return math.ceil(math.pow(10, (log * log + 125 * log) / 612 - 7 / 34))


WEIGHT_SCALES: tuple[WeightScale, ...] = (linear_weight, quadratic_weight)


def whole_percent(quota_us: int, period_us: int) -> int:
    """Round a quota up to a whole percent of a CPU, as runtimes do because systemd stores that."""
    return -(-quota_us * 100 // period_us)


@dataclass(frozen=True, slots=True)
class CgroupEncoding:
    version: int
    page_size: int = 4096

    def file(self, control: Control) -> str:
        return control.files[self.version - 1]

    def label(self, control: Control) -> str:
        """Name a control for people: its file, and which value in that file."""
        file = self.file(control)
        if not control.key:
            return file
        if control.scope is ControlScope.HOST:
            return control.key if control.base is controls.TUNABLE else f"{file} {control.key}"
        if file == "io.max":
            return f"{file} {control.key} {_field(control)}"
        return f"{file} {control.key}"

    def encode(
        self,
        control: Control,
        value: Value,
        *,
        period_us: int = PERIOD_US,
        scale: WeightScale = linear_weight,
        systemd: bool = False,
    ) -> tuple[str, ...]:
        """Return the text to write, followed by other texts that mean the same value.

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
    """Parse the text of a cgroup v1 quota or cpuset file."""
    return CpuSet.parse(text) if control.is_cpuset else quota_from_period(int(text), period_us)


# --- The I/O controller's files, which have a line for each disk ---


def _default_disk_value(control: Control) -> str:
    """Return the value of a disk that has no line in the control's file."""
    if control.base in IO_LIMITS:
        return _NO_LIMIT
    costs = {controls.IO_COST_QOS: "enable=0 ctrl=auto", controls.IO_COST_MODEL: "ctrl=auto"}
    return costs.get(control.base, _NO_WEIGHT)


def disk_value(text: str, control: Control) -> str:
    lines = (line.split() for line in text.splitlines())
    words = next((fields[1:] for fields in lines if fields[:1] == [control.key]), None)
    if not words:
        return _default_disk_value(control)
    if "=" not in words[0]:
        return words[0]
    pairs = dict(word.split("=", 1) for word in words if "=" in word)
    if control.base in IO_LIMITS:
        return pairs.get(_field(control), _NO_LIMIT)
    # While the kernel is in control, the other figures are its own, and writing one would end that.
    is_user_controlled = pairs.get("ctrl") == "user"
    kept = pairs.keys() - {"model", "min", "max"} if is_user_controlled else {"enable", "ctrl"}
    return " ".join(f"{key}={value}" for key, value in pairs.items() if key in kept)


def disk_line(control: Control, text: str, cgroup_version: int) -> str:
    if control.base not in IO_LIMITS:
        return f"{control.key} {text}"
    if cgroup_version == 2:
        return f"{control.key} {_field(control)}={text}"
    return f"{control.key} {0 if text == _NO_LIMIT else text}"


def _field(control: Control) -> str:
    return control.base.removeprefix("io.")
