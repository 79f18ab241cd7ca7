"""Logs on standard error: for a terminal, for journald, or as JSON."""

import json
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from koordlet.settings.values import LogFormat, LogLevel

_SYSLOG_PRIORITY = {"DEBUG": 7, "INFO": 6, "WARNING": 4, "ERROR": 3}
_BACKLOG = 10_000


class Formatter(logging.Formatter):
    def __init__(self, form: LogFormat, *, journald: bool) -> None:
        super().__init__()
        self._form = form
        self._journald = journald

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        message = record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        # journald adds the time itself, and reads each line's priority from this prefix.
        prefix = f"<{_SYSLOG_PRIORITY.get(record.levelname, 2)}>" if self._journald else ""
        if self._form is LogFormat.JSON:
            fields = {"time": time, "level": level, "logger": record.name, "message": message}
            return prefix + json.dumps(fields | ({"traceback": trace} if trace else {}))
        if not message.isprintable():  # a tenant's text must not be able to forge a line
            message = message.encode("unicode_escape").decode()
        prefix = prefix or f"{time} {level:<7} "
        return "\n".join(prefix + line for line in (message, *trace.splitlines()))


class _NonBlockingHandler(logging.Handler):
    """Writes from a thread. It drops lines if standard error is not read, so no hook waits."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str | None] = queue.Queue(_BACKLOG)
        self._thread = threading.Thread(target=self._write, name="logs", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(self.format(record))

    def drain(self) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(None)
        self._thread.join(timeout=2)

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            with suppress(OSError):
                os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="replace"))


def _stderr_is_journald() -> bool:
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


@contextmanager
def to_stderr(form: LogFormat, level: LogLevel) -> Iterator[None]:
    handler = _NonBlockingHandler()
    handler.setFormatter(Formatter(form, journald=_stderr_is_journald()))
    logging.getLogger().addHandler(handler)
    logging.getLogger("koordlet").setLevel(level.upper())
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.drain()
