"""Find the runtime's CRI socket, and stop containers through it."""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from koordlet.api.errors import RefusedError
from koordlet.host.worker import Worker
from koordlet.model.pod import Pod

log = logging.getLogger(__name__)

USUAL_SOCKETS = ("containerd/containerd.sock", "k3s/containerd/containerd.sock", "crio/crio.sock")
_PATIENCE_S = 30
_TRIES = 3


class UnreachableError(Exception):
    """A runtime did not answer a question of ours."""


class NotServedError(UnreachableError):
    """It is there, but does not have that API."""


def socket_problem(path: Path) -> str:
    """A server that has died leaves its socket behind, so only connecting tells."""
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(2)
            link.connect(str(path))
    except FileNotFoundError:
        return f"{path} does not exist"
    except OSError as error:
        return f"cannot reach the runtime at {path}: {error.strerror or error}"
    return ""


def sockets_beside(nri_socket: Path) -> list[Path]:
    """The usual CRI sockets that exist in the same /run as an NRI socket."""
    found = []
    for name in USUAL_SOCKETS:
        try:
            if (path := nri_socket.parent.parent / name).exists():
                found.append(path)
        except PermissionError:
            continue
    return found


class Runtime:
    def __init__(self, given: Path | None, nri_socket: Path) -> None:
        self._given = given
        self._nri_socket = nri_socket

    def find(self) -> Path | None:
        return self._given or next(iter(sockets_beside(self._nri_socket)), None)

    def candidates(self) -> list[Path]:
        """At boot, the runtime may not have made its socket yet."""
        found = self.find()
        run_dir = self._nri_socket.parent.parent
        return [found] if found else [run_dir / name for name in USUAL_SOCKETS]

    def stop(self, container_id: str, grace_s: int) -> None:
        """Blocks. Raises RefusedError."""
        import grpc  # 10 MiB that most nodes never need

        from koordlet.runtimeproxy import cri_pb2 as cri

        if (path := self.find()) is None:
            raise RefusedError("no CRI socket found; set --runtime-socket")
        request = cri.StopContainer(container_id=container_id, grace_s=grace_s).SerializeToString()
        with grpc.insecure_channel(f"unix:{path}", [("grpc.enable_http_proxy", 0)]) as channel:
            stop: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            stop = channel.unary_unary("/runtime.v1.RuntimeService/StopContainer")
            try:
                stop(request, timeout=grace_s + _PATIENCE_S)
            except grpc.RpcError as error:
                if error.code() is not grpc.StatusCode.NOT_FOUND:
                    raise RefusedError(f"{path}: {error.details()}") from None


class Stopper:
    """Stops containers, one at a time. Whether they start again is for the kubelet to say."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._worker = Worker("restart")

    def __call__(self, container_id: str, grace_s: int, title: str, why: str) -> None:
        subject = f"{title}: container {container_id[:12]}"
        self._worker.submit(self._stop, container_id, grace_s, subject, why)

    def _stop(self, container_id: str, grace_s: int, subject: str, why: str) -> None:
        for tries_left in reversed(range(_TRIES)):  # NRI is served a moment before CRI is
            try:
                self._runtime.stop(container_id, grace_s)
            except RefusedError as error:
                if not tries_left:
                    log.error("%s cannot be stopped %s: %s", subject, why, error)
                time.sleep(2 * tries_left)
            else:
                log.warning("%s was stopped, %s", subject, why)
                return


class Killer:
    """Evicts where there is no API server to ask, by stopping a pod's containers at once."""

    how = "killed"

    def __init__(self, runtime: Runtime, announce: Callable[[Pod, str, str], None] | None) -> None:
        self._runtime = runtime
        self._announce = announce

    def is_leaving(self, pod: Pod) -> bool:
        return False

    async def remove(self, pod: Pod, reason: str) -> None:
        with closing(Worker("kill")) as worker:
            for container_id in pod.containers:
                await worker.run(self._runtime.stop, container_id, 0)
        if self._announce:
            self._announce(pod, "Killed", reason)
