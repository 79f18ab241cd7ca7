"""The real daemon as a child process, confined to paths that its caller made."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from lab.namespaces import within
from lab.process import Daemon, LabError

COMMAND = [sys.executable, "-m", "koordlet"]


def http_get(port: int, route: str) -> tuple[int, str]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as link:
        link.request("GET", route)
        response = link.getresponse()
        return response.status, response.read().decode()


class Scrape:
    """Metrics, as prometheus-client's own parser reads them."""

    def __init__(self, text: str) -> None:
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def select(self, name: str, **labels: str) -> list[Sample]:
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def get(self, name: str, **labels: str) -> float | None:
        """The sum of a metric's samples that have these labels, if there are any."""
        found = self.select(name, **labels)
        return sum(sample.value for sample in found) if found else None

    def by(self, label: str, name: str, **labels: str) -> dict[str, float]:
        return {sample.labels[label]: sample.value for sample in self.select(name, **labels)}


def metric_total(text: str, name: str, **labels: str) -> float:
    if (total := Scrape(text).get(name, **labels)) is None:
        raise LookupError(f"no {name}{labels}")
    return total


class Koordlet:
    """Everything that the daemon would look for on the machine is under `home` instead."""

    def __init__(self, home: Path, nri_socket: Path, cgroup_root: str, *flags: str) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.state_dir = home / "state"
        self.home = home
        self.slo_file = home / "slo.yaml"
        self.kubelet_dir = home / "kubelet"
        self.kubelet_dir.mkdir(exist_ok=True)
        self.slo_file.touch()
        self.flags = [
            f"--config={os.devnull}",
            f"--state-dir={self.state_dir}",
            f"--slo-file={self.slo_file}",
            f"--nri-socket={nri_socket}",
            f"--kubelet-cgroup-root={cgroup_root}",
            f"--var-lib-kubelet-dir={self.kubelet_dir}",
            f"--device-plugins-dir={self.kubelet_dir}/device-plugins",
            f"--run-root-dir={home}/run",
            f"--nvidia-driver-root={home}/driver",
            f"--xpu-device-infos-dir={home}/xpu",
            f"--cdi-spec-dirs={home}/cdi",
            f"--terway-dir={home}/terway",
            f"--hami-library={home}/hami/libvgpu.so",
            f"--hami-lock-dir={home}/hami/lock",
            f"--runtime-hooks-config-path={home}/hookserver.d",
            "--addr=127.0.0.1:0",
            *flags,
        ]
        self.environment = {k: v for k, v in os.environ.items() if k.startswith("PYTHON")}
        self.network: Path | None = None  # a namespace to run it in
        self.mounts: Path | None = None  # another
        self._log = home / "koordlet.log"
        self._daemon: Daemon | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.kill()

    # --- The process ---

    def start(self, *flags: str, ready: bool = True) -> Self:
        """With `ready`, also wait until it is in step with the runtime."""
        before = len(self.log())
        flags = flags if self.network else ("--network-interface=none-of-ours", *flags)
        self._daemon = Daemon(
            [*self._command, "run", *self.flags, *flags], self._log, self.environment
        )

        def serving() -> bool:
            match = re.search(r"http://127\.0\.0\.1:(\d+)", self.log()[before:])
            self.port = int(match[1]) if match else 0
            return bool(match)

        self._daemon.wait_ready(serving)
        if ready:
            self._daemon.wait_ready(self.is_ready)
        return self

    @property
    def _command(self) -> list[str]:
        namespaces = {"net": self.network, "mount": self.mounts}
        flags = [f"--{kind}={path}" for kind, path in namespaces.items() if path]
        return ["nsenter", *flags, *COMMAND] if flags else COMMAND

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._daemon
        return self._daemon.process

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        if status := self.process.wait(30):
            raise LabError(f"koordlet exited {status}:\n{self.log()[-3000:]}")

    def kill(self) -> None:
        if self._daemon:
            self._daemon.stop(grace=0)

    # --- Asking it ---

    def log(self) -> str:
        return self._log.read_text() if self._log.exists() else ""

    def descriptors(self) -> Iterator[str]:
        """What it has open."""
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                yield os.readlink(link)

    def get(self, route: str) -> tuple[int, str]:
        return within(self.network, http_get, self.port, route)

    def is_ready(self) -> bool:
        return self.get("/readyz")[0] == 200

    def scrape(self, route: str = "/metrics") -> Scrape:
        return Scrape(self.get(route)[1])

    def metric(self, name: str, **labels: str) -> float:
        return metric_total(self.get("/metrics")[1], name, **labels)

    def command(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Run a command with the daemon's flags."""
        argv = [*self._command, *words, *self.flags]
        bare = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES_")}
        return subprocess.run(
            argv, capture_output=True, text=True, timeout=120, check=False, env=bare
        )

    def report(self, *words: str) -> dict[str, Any]:
        done = self.command(*words, "-o", "json")
        if done.returncode:
            raise LabError(f"koordlet {' '.join(words)} exited {done.returncode}: {done.stderr}")
        return dict(json.loads(done.stdout))
