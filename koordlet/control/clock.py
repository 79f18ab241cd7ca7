"""A clock for code that both measures delays and compares with Kubernetes' timestamps."""

import time
from collections.abc import Callable

_TOLERATED_STEP_S = 5


class SteadyClock:
    """Starts at the system's time, and does not follow when that is set."""

    def __init__(self, system_time: Callable[[], float] = time.time) -> None:
        self._system_time = system_time
        self._offset_s = system_time() - time.monotonic()

    def now_s(self) -> float:
        return time.monotonic() + self._offset_s

    @property
    def is_out_of_step(self) -> bool:
        """Whether the system's time has been set, so that this no longer matches timestamps."""
        return abs(self._system_time() - self.now_s()) > _TOLERATED_STEP_S
