"""A Go koordlet that the user has brought, confined to the lab.

It has its own mount namespace, in which the lab's cgroups stand for the machine's and only they and
its home can be written. It has no capability, so it cannot mount, shape traffic or leave.
"""

import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Self

from lab import programs
from lab.cluster.kubelet import NODE, Kubelet
from lab.process import Daemon, LabError, free_port


class Peer:
    def __init__(self, program: Path, kubelet: Kubelet, nri_socket: Path, *flags: str) -> None:
        if not shutil.which(program):
            raise LabError(f"{program} is not a program")
        programs.require("unshare", "mount", "setpriv", "findmnt")
        self._program = program.absolute()
        self._kubelet = kubelet
        self._nri_socket = nri_socket
        self._more_flags = flags
        self.home = kubelet.node.root / "peer"
        self._log = kubelet.node.root / "peer.log"
        self._daemon: Daemon | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._daemon
        return self._daemon.process

    def start(self) -> None:
        """Returns once it says that it runs, and has begun to connect to the runtime."""
        shutil.rmtree(self.home, ignore_errors=True)
        self._log.unlink(missing_ok=True)
        for name in ("nri", "hooks", "kubelet", "bin"):
            (self.home / name).mkdir(parents=True)
        (self.home / "nri/nri.sock").symlink_to(self._nri_socket)
        # It does not start without LVM's tools. These list nothing, and cost it next to nothing.
        for name in ("vgs", "lvs"):
            (self.home / "bin" / name).symlink_to("/bin/true")
        self.port = free_port()
        powerless = "setpriv --no-new-privs --bounding-set=-all --inh-caps=-all"
        command = shlex.join([str(self._program), *self._flags()])
        script = "\n".join([*self._confinement(), f"exec {powerless} {command}"])
        path = f"{self.home}/bin:/usr/bin:/bin"
        environment = {"NODE_NAME": NODE, "agent_mode": "hostMode", "PATH": path}
        self._daemon = Daemon(["unshare", "--mount", "sh", "-ec", script], self._log, environment)
        signs = "Start daemon successfully", "connect to nri server"
        self._daemon.wait_ready(lambda: all(sign in self.log() for sign in signs))

    def stop(self) -> None:
        if self._daemon:
            self._daemon.stop()

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def _confinement(self) -> list[str]:
        cgroups = self._kubelet.node.cgroups
        home = shlex.quote(str(self.home))
        # With "bind", a remount is only this namespace's.
        steps = [
            'findmnt -rno TARGET | while read -r one; do mount -o remount,bind,ro "$one"; done',
            f"mount --bind {home} {home}; mount -o remount,bind,rw {home}",
        ]
        # It looks for kubepods at the top, but the runtime tells it of the lab's whole paths.
        for own in cgroups.directories(cgroups.root):
            top = own.parent
            steps.append(f"mount --bind {own} {top}; mount -o remount,bind,rw {top}")
            steps.append(f"mkdir -p {own}; mount --bind {top} {own}")
        return steps

    def _flags(self) -> list[str]:
        kubelet = self._kubelet
        home = self.home
        return [
            f"--kubeconfig={kubelet.api.kubeconfig}",
            f"--addr=127.0.0.1:{self.port}",
            "--kubelet-insecure-tls",
            f"--kubelet-read-only-port={kubelet.port}",
            f"--containerd-endpoint=unix://{kubelet.node.cri_socket}",
            f"--var-run-root-dir={home}",
            f"--run-root-dir={home}",
            f"--var-lib-kubelet-dir={home}/kubelet",
            f"--runtime-hooks-addr={home}/hooks.sock",
            f"--runtime-hooks-config-path={home}/hooks",
            f"--tsdb-path={home}/tsdb",
            f"--prediction-checkpoint-filepath={home}/checkpoints",
            *self._more_flags,
        ]
