"""Encode planned values the way that this node's kubelet and runtime would."""

from collections.abc import Iterable

from koordlet.host.cgroup_encoding import WEIGHT_SCALES, WeightScale, linear_weight
from koordlet.host.cgroups import Cgroups
from koordlet.host.systemd import unset_text
from koordlet.model import controls, layout
from koordlet.model.controls import MIN_SHARES, PERIOD_US, Control, Value, amount
from koordlet.model.plan import CgroupPlan
from koordlet.model.pod import Container


class PlanEncoder:
    """Turns a planned value into the text of its cgroup file.

    Runtimes turn shares into a cgroup v2 weight by one of two formulas, and do not say which.

    A weight counts only against its siblings'. So pods get the kubelet's formula, and containers
    the one that the runtime is seen to use.
    """

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self.runtime_scale: WeightScale | None = None

    def learn(self, containers: Iterable[Container]) -> None:
        """Compare the shares in containers' specs with the weights that the runtime wrote."""
        if self.runtime_scale or self._cgroups.version == 1:
            return
        for container in containers:
            shares = amount(container.spec, controls.CPU_SHARES) or MIN_SHARES
            by_text = {str(scale(shares)): scale for scale in WEIGHT_SCALES}
            if container.cgroup and len(by_text) > 1:
                weight = self._cgroups.read(container.cgroup, controls.CPU_SHARES)
                if weight in by_text:
                    self.runtime_scale = by_text[weight]
                    return

    def encode(
        self, group: CgroupPlan, control: Control, value: Value, current: str | None = None
    ) -> tuple[str, ...]:
        """Return the text to write, and then others that are as good.

        `current` is the file's text, if the cgroup exists.
        """
        period_us = group.container.period_us if group.container else PERIOD_US
        if current is not None:
            period_us = self._cgroups.period_us(group.cgroup, control, current)
        return self._cgroups.encoding.encode(
            control,
            value,
            period_us=period_us,
            scale=(self.runtime_scale if group.container else None) or linear_weight,
            systemd=control is controls.CPU_QUOTA and layout.unit_of(group.cgroup) is not None,
        )

    def original(self, group: CgroupPlan | None, control: Control, current: str) -> str:
        """Return the value that `reset` should restore to a file that we are about to change.

        That is usually the file's current value. But a runtime creates a container's cgroup
        before it writes the limits. If the file still has the kernel's default, the value to
        restore is the one that the kubelet requested.
        """
        if not (group and group.container and control in group.container.requested):
            return current
        default = unset_text(control, self._cgroups.version)
        # Only the first word is compared, because cpu.max also holds a period.
        if default is None or current.split()[:1] != default.split()[:1]:
            return current
        return self.encode(group, control, group.container.requested[control])[0]
