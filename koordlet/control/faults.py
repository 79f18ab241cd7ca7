"""Keep an internal fault to the one object that met it, and make sure that it is noticed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Counter

log = logging.getLogger(__name__)

FAULTS = Counter(
    "koordlet_internal_faults",
    "Unexpected exceptions. The log has a traceback for each kind.",
    registry=None,
)
_MOST_REMEMBERED = 1000
_logged: set[tuple[str, str]] = set()


def report_fault(subject: str, error: BaseException) -> None:
    """Count a fault, and log it the first time only, since a loop meets it on each round."""
    FAULTS.inc()
    if len(_logged) >= _MOST_REMEMBERED:
        _logged.clear()
    if (fault := (subject, type(error).__name__)) not in _logged:
        _logged.add(fault)
        log.error("internal fault in %s", subject, exc_info=error)


@contextmanager
def contained(subject: str, *, passing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Report and swallow what the block raises, apart from the kinds in `passing`."""
    try:
        yield
    except passing:
        raise
    except Exception as error:
        report_fault(subject, error)
