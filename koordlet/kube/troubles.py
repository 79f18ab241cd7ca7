"""What is going wrong with the API server, for the log, /readyz and `doctor`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from koordlet.control.faults import report_fault
from koordlet.kube.backoff import Backoff
from koordlet.kube.client import ApiError

log = logging.getLogger(__name__)


class Troubles:
    def __init__(self) -> None:
        self._errors: dict[str, ApiError] = {}

    def note(self, task: str, error: ApiError | None) -> None:
        """Each cause is logged once, however many tasks run into it and however often."""
        old = self._errors.pop(task, None)
        known = {str(one) for one in self._errors.values()}
        if error:
            self._errors[task] = error
            if str(error) not in known and str(error) != str(old):
                log.log(logging.INFO if error.lacks_kind else logging.WARNING, "%s", error)
        elif old and str(old) not in known:
            log.info("no longer so: %s", old)

    def of(self, task: str) -> str:
        return str(self._errors.get(task, ""))

    def serious(self) -> list[str]:
        """A missing CRD only turns its own part off."""
        return sorted({str(error) for error in self._errors.values() if not error.lacks_kind})

    async def keep(self, task: str, step: Callable[[], Awaitable[None]], every_s: float) -> None:
        """Run a step again and again, backing off while the API server refuses it."""
        backoff = Backoff()
        while True:
            try:
                await step()
                self.note(task, None)
                backoff.reset()
                delay_s = every_s
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:  # that is only someone else writing first
                    self.note(task, error)
                delay_s = backoff.next_s(error.wait_s)
            except Exception as error:
                report_fault(f"the task {task!r}", error)
                delay_s = backoff.next_s()
            await asyncio.sleep(delay_s)
