"""Find NVIDIA's library, and keep a helper process running on it."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from koordlet.host.devices.nvml_report import CardUse, Report
from koordlet.host.files import resolve_in

# The host's own, the GPU operator's and GKE's.
USUAL_ROOTS = (Path("/"), Path("/run/nvidia/driver"), Path("/home/kubernetes/bin/nvidia"))
_NAME = "libnvidia-ml.so.1"
_MULTIARCH = f"lib/{os.uname().machine}-linux-gnu"
_PLACES = ("usr/lib64", f"usr/{_MULTIARCH}", "usr/lib", "lib64", _MULTIARCH, "lib", ".")
_FIRST_REPORT_S = 20  # NVML wakes each sleeping card in turn
_HUNG_S = 60
_LONGEST_RETRY_S = 60


def find_library(roots: Iterable[Path], host_root: Path) -> Path | None:
    """Find the library under `roots`, which are in our mount namespace. Symlinks are resolved."""

    def candidates() -> Iterator[Path]:
        for root in roots:
            if root == Path("/"):
                paths = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
                yield from (resolve_in(root, Path(path, _NAME)) for path in paths)
            for place in _PLACES:
                # An absolute link starts at a driver container's root, or else at the host's.
                yield resolve_in(root, Path(place, _NAME))
                if root != host_root and root.is_relative_to(host_root):
                    yield resolve_in(host_root, root.relative_to(host_root) / place / _NAME)

    return next(filter(os.path.isfile, candidates()), None)


class _Helper:
    def __init__(self, argv: list[str], on_change: Callable[[], None]) -> None:
        self.report = Report(problem="NVML has not answered yet")
        self.reported_at = time.monotonic()
        self.answered = threading.Event()
        self.ended = False
        self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        threading.Thread(target=self._listen, args=(on_change,), name="nvml", daemon=True).start()

    def _listen(self, on_change: Callable[[], None]) -> None:
        with self._process as process:
            for line in process.stdout or ():
                with suppress(msgspec.DecodeError):  # the library may print too
                    old = self.report
                    self.report = msgspec.json.decode(line, type=Report)
                    self.reported_at = time.monotonic()
                    self.answered.set()
                    if replace(self.report, use=old.use) != old:
                        on_change()
        if not self.report.problem or not self.answered.is_set():
            self.report = Report(problem=f"the NVML helper ended with status {process.returncode}")
        self.ended = True
        self.answered.set()
        on_change()

    def stop(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # it may be stuck in the driver
            self._process.wait(1)


class Nvml:
    def __init__(self, interval_s: float, recovery_s: float) -> None:
        self.on_change: Callable[[], None] = lambda: None  # called from another thread
        self._interval_s = min(interval_s, _HUNG_S / 3)
        self._recovery_s = recovery_s
        self._helper: _Helper | None = None
        self._library: tuple[Path, int, int] | None = None
        self._retry_s = self._retry_at = 0.0

    def report(self, path: Path | None) -> Report | None:
        """Return the latest report, or None if there is no library. It blocks while NVML starts."""
        library = None
        if path:
            with suppress(OSError):
                library = path, (status := path.stat()).st_ino, status.st_mtime_ns
        if library != self._library:  # the driver has come, gone or been upgraded
            self.release()
            self._library = library
        if library is None:
            return None

        now = time.monotonic()
        helper = self._helper
        if helper and not helper.ended and now > helper.reported_at + _HUNG_S:
            helper.report = Report(problem=f"NVML has not answered for {_HUNG_S} s")
            helper.stop()
        if helper is None or (helper.ended and now >= self._retry_at):
            self._retry_s = min(self._retry_s * 2 or 1, _LONGEST_RETRY_S)
            self._retry_at = now + self._retry_s
            module = f"{__package__}.nvml_helper"
            argv = [sys.executable, "-P", "-m", module, str(library[0])]
            argv += [str(self._interval_s), str(self._recovery_s)]
            helper = self._helper = _Helper(argv, lambda: self.on_change())
            helper.answered.wait(_FIRST_REPORT_S)
        return helper.report

    def use(self) -> tuple[float, dict[str, CardUse]]:
        """Return the time of the last report, and each card's use in it. It never blocks."""
        helper = self._helper
        return (helper.reported_at, helper.report.use) if helper else (0, {})

    def release(self) -> None:
        """Let go of the library and of every card, until the next `report`."""
        if self._helper:
            self._helper.stop()
        self._helper = None
        self._retry_s = 0
