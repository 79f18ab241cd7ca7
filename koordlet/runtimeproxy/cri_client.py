"""The daemon's own questions to a runtime's gRPC socket."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from koordlet.control.grpc_sockets import channel_to
from koordlet.node.state.runtime import ContainerdConfig
from koordlet.runtimeproxy import oci
from koordlet.runtimeproxy.convert import READY
from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from koordlet.runtimeproxy.runtime_socket import NotServedError, UnreachableError

M = TypeVar("M", bound=Message)

RUNTIME = "/runtime.v1.RuntimeService/"
IMAGES = "/runtime.v1.ImageService/"
_LIST_S = 10
_INSPECT_S = 2


class CriClient:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.path = " or ".join(map(str, paths))
        self.channel = channel_to(*paths)
        self._paths = paths

    def socket_times(self) -> list[int]:
        """Return when the sockets were made.

        That shows a restart, which gRPC's reconnecting hides.
        """
        times = []
        for path in self._paths:
            with suppress(OSError):
                times.append(path.stat().st_mtime_ns)
        return times

    async def ask(
        self,
        method: str,
        kind: type[M],
        request: Message | None = None,
        metadata: Sequence[tuple[str, str]] = (),
    ) -> M:
        """Make one call. Raises UnreachableError, or LookupError if there is no such thing."""
        stub: Any = self.channel.unary_unary(method)
        data, limit_s = (request.SerializeToString(), _INSPECT_S) if request else (b"", _LIST_S)
        try:
            return kind.FromString(await stub(data, timeout=limit_s, metadata=metadata))
        except DecodeError:
            raise UnreachableError(f"{self.path}: its answer to {method} is unreadable") from None
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.NOT_FOUND:
                raise LookupError(error.details()) from None
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                raise NotServedError(f"{self.path} does not serve {method}") from None
            cause = "it does not answer" if error.code() is grpc.StatusCode.UNAVAILABLE else ""
            raise UnreachableError(
                f"the runtime at {self.path}: {cause or error.details()}"
            ) from None

    async def sandbox(self, own_id: str) -> cri.SandboxStatus:
        request = cri.Inspect(id=own_id, verbose=True)
        return await self.ask(f"{RUNTIME}PodSandboxStatus", cri.SandboxStatus, request)

    async def container(self, own_id: str) -> cri.ContainerStatus:
        request = cri.Inspect(id=own_id, verbose=True)
        return await self.ask(f"{RUNTIME}ContainerStatus", cri.ContainerStatus, request)

    async def stopped_sandboxes(self) -> set[str]:
        listed = await self.ask(f"{RUNTIME}ListPodSandbox", cri.Sandboxes)
        return {item.id for item in listed.items if item.state != READY}

    async def containerd_config(self) -> ContainerdConfig:
        request = cri.InspectRuntime(verbose=True)
        return oci.config_of((await self.ask(f"{RUNTIME}Status", cri.RuntimeStatus, request)).info)

    async def env_of_image(self, image: cri.Image) -> Sequence[str]:
        request = cri.InspectImage(image=image, verbose=True)
        try:
            found = await self.ask(f"{IMAGES}ImageStatus", cri.ImageStatus, request)
        except (UnreachableError, LookupError):
            return ()
        return oci.info_of(found.info).image_spec.config.env or ()
