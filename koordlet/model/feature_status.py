"""The status of a feature, as `doctor` and the metrics show it."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class FeatureStatus:
    """Whether a feature can work on this node, whether it is on, and whether it is acting now."""

    feature: str
    mechanism: str = ""
    reason: str = ""  # why it is not enforced
    remedy: str = ""
    is_only_off: bool = False  # the node could have it, and `reason` says what switched it off
    action: str = ""  # what it is doing now

    @classmethod
    def off(cls, feature: str, mechanism: str, reason: str, remedy: str = "") -> Self:
        return cls(feature, mechanism, reason, remedy, is_only_off=True)

    @property
    def available(self) -> bool:
        return self.is_only_off or not self.reason

    @property
    def enforced(self) -> bool:
        """Return whether it is available and on."""
        return not self.reason

    @property
    def acting(self) -> bool:
        return self.enforced and bool(self.action)
