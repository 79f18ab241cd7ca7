"""Find the runtime's CRI socket, and stop containers through it."""

import logging
from pathlib import Path

from koordlet.api.errors import RefusedError

log = logging.getLogger(__name__)

USUAL_SOCKETS = ("containerd/containerd.sock", "k3s/containerd/containerd.sock", "crio/crio.sock")
_PATIENCE_S = 30


class UnreachableError(Exception):
    """A runtime did not answer a question of ours."""


class NotServedError(UnreachableError):
    """A runtime answers, but does not have that API."""


def sockets_beside(nri_socket: Path) -> list[Path]:
    """Return the usual CRI sockets that exist in the same /run as an NRI socket."""
    found = []
    for name in USUAL_SOCKETS:
        try:
            if (path := nri_socket.parent.parent / name).exists():
                found.append(path)
        except PermissionError:
            continue
    return found


class RuntimeSocket:
    def __init__(self, given: Path | None, nri_socket: Path) -> None:
        self._given = given
        self._nri_socket = nri_socket

    def find(self) -> Path | None:
        return self._given or next(iter(sockets_beside(self._nri_socket)), None)

    def candidates(self) -> list[Path]:
        """Return the socket, or all the usual ones: at boot it may not have been made yet."""
        found = self.find()
        run_dir = self._nri_socket.parent.parent
        return [found] if found else [run_dir / name for name in USUAL_SOCKETS]

    def stop(self, container_id: str, grace_s: int) -> None:
        """Stop a container. It blocks, and raises RefusedError."""
        import grpc  # 10 MiB that most nodes never need

        from koordlet.runtimeproxy.protocols import cri_pb2 as cri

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
