"""Let one object's writes fail alone, as when its namespace's webhook or quota refuses them."""

import logging
import time
from collections.abc import Awaitable, Callable

from koordlet.control.faults import report_fault
from koordlet.kube.client import ApiError

log = logging.getLogger(__name__)

_REST_S = 10
_FORGOTTEN_S = 600


class Setbacks:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last: dict[str, tuple[float, str]] = {}  # by subject, the oldest first: when, and why

    async def attempt(self, subject: str, write: Callable[[], Awaitable[object]]) -> bool:
        """False if it fails, or lately did. What would stop every write is raised."""
        now_s = self._clock()
        while self._last and now_s > self._last[oldest := next(iter(self._last))][0] + _FORGOTTEN_S:
            del self._last[oldest]
        at_s, cause = self._last.get(subject, (0, ""))
        if cause and now_s < at_s + _REST_S:
            return False
        try:
            await write()
        except ApiError as error:
            if not error.is_particular:
                raise
            if str(error) != cause:
                log.warning("%s: %s", subject, error)
            cause = str(error)
        except Exception as error:
            report_fault(subject, error)
            cause = repr(error)
        else:
            return True
        self._last.pop(subject, None)
        self._last[subject] = now_s, cause
        return False
