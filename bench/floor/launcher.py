"""Run the empty plugin as the benches run the daemons."""

import subprocess
import sys
from pathlib import Path
from typing import Self

from lab.process import Daemon, free_port


class Floor:
    def __init__(self, log: Path, nri_socket: Path) -> None:
        self._log = log
        self._nri_socket = nri_socket
        self._daemon: Daemon | None = None
        self.port = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._daemon
        return self._daemon.process

    def start(self) -> None:
        """Return once it has the runtime's list of pods."""
        self._log.unlink(missing_ok=True)
        self.port = free_port()
        argv = [sys.executable, "-m", "bench.floor.plugin", str(self._nri_socket), str(self.port)]
        self._daemon = Daemon(argv, self._log)
        self._daemon.wait_ready(lambda: "listed" in self._log.read_text())

    def stop(self) -> None:
        if self._daemon:
            self._daemon.stop()
