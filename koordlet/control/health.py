"""The state of every supervised loop, for the log, /healthz, /readyz, `doctor` and the metrics."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from koordlet.control.backoff import RetryableError
from koordlet.control.clock import Clock

log = logging.getLogger(__name__)


@dataclass(slots=True)
class LoopStatus:
    name: str
    stalled_after_s: float
    queue: Sized | None = None
    runs: int = 0
    failures: int = 0
    error: Exception | None = None  # of the last run
    busy_since_s: float | None = None
    has_run: asyncio.Event = field(default_factory=asyncio.Event)  # whatever the outcome


class Health:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.loops: dict[str, LoopStatus] = {}
        self.has_been_unready = asyncio.Event()  # some error has blocked readiness

    def note(self, name: str, error: Exception | None) -> None:
        """Record a loop's error, or that it has none.

        Each cause is logged once, however many loops run into it and however often.
        """
        if (status := self.loops.get(name)) is None or (error is None and status.error is None):
            return
        last = status.error
        status.error = None
        known = {str(other.error) for other in self.loops.values() if other.error}
        status.error = error
        if isinstance(error, RetryableError):
            if str(error) not in known and str(error) != str(last):
                log.log(error.log_level, "%s", error)
            if error.blocks_readiness:
                self.has_been_unready.set()
        elif error is None and isinstance(last, RetryableError) and str(last) not in known:
            log.log(min(last.log_level, logging.INFO), "no longer so: %s", last)

    def error_of(self, name: str) -> str:
        status = self.loops.get(name)
        return str(status.error) if status and status.error else ""

    def unready(self, names: Iterable[str] | None = None) -> list[str]:
        """Return the errors that block readiness, of all loops or of those named."""
        errors = (self.loops[name].error for name in names or self.loops if name in self.loops)
        return sorted(
            {str(e) for e in errors if isinstance(e, RetryableError) and e.blocks_readiness}
        )

    def state_of(self, status: LoopStatus) -> str:
        since_s = status.busy_since_s
        if since_s is not None and self._clock.now_s() - since_s > status.stalled_after_s:
            return "stalled"
        return "failing" if status.error else "ok"

    def checks(self) -> Iterator[str]:
        """Yield a line for each loop, in the form of Kubernetes' own /healthz?verbose.

        The causes are left out, because they can name pods and anyone may ask.
        """
        for name, status in sorted(self.loops.items()):
            state = self.state_of(status)
            yield f"[{'+' if state == 'ok' else '-'}]{name} {state}"

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each loop that is stuck or has met a bug."""
        for name, status in sorted(self.loops.items()):
            if self.state_of(status) == "stalled":
                yield f"the {name} loop has been stuck for over {status.stalled_after_s:g} s"
            elif status.error and not isinstance(status.error, RetryableError):
                yield f"the {name} loop has met an internal fault; see the log"

    def collect(self) -> Iterator[Metric]:
        """Yield the loops' metrics. This makes it a collector for prometheus-client."""
        label = ["controller"]
        healthy = GaugeMetricFamily(
            "koordlet_controller_healthy", "0 while a loop is failing or stalled.", labels=label
        )
        runs = CounterMetricFamily(
            "koordlet_controller_runs", "Runs of a loop, or keys that it reconciled.", labels=label
        )
        failures = CounterMetricFamily(
            "koordlet_controller_failures", "Runs of a loop that failed.", labels=label
        )
        depth = GaugeMetricFamily(
            "koordlet_controller_queue_depth", "Keys that wait to be reconciled.", labels=label
        )
        for name, status in self.loops.items():
            healthy.add_metric([name], self.state_of(status) == "ok")
            runs.add_metric([name], status.runs)
            failures.add_metric([name], status.failures)
            if status.queue is not None:
                depth.add_metric([name], len(status.queue))
        yield from (healthy, runs, failures, depth)
