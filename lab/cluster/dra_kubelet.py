"""Plays the kubelet's side of DRA: it finds a driver's socket, registers it, and calls it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import grpc

from koordlet.dra import kubelet_plugin_pb2 as wire
from lab.process import eventually

_REGISTRATION = "/pluginregistration.Registration/"
_DRA = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/"
_TIMEOUT_S = 45  # the kubelet's


class DriverClient:
    def __init__(self, kubelet_dir: Path, driver: str, timeout_s: float = _TIMEOUT_S) -> None:
        self._timeout_s = timeout_s
        self._socket = kubelet_dir / "plugins_registry" / f"{driver}.sock"

    def __enter__(self) -> Self:
        eventually(self._socket.exists, 30)
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(f"unix:{self._socket}", options)
        self.identity = wire.Identity.FromString(self._call(f"{_REGISTRATION}GetInfo", b""))
        status = wire.Registration(is_registered=True).SerializeToString()
        self._call(f"{_REGISTRATION}NotifyRegistrationStatus", status)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._channel.close()

    def prepare(self, *claims: Mapping[str, Any]) -> list[wire.Prepared.Outcome]:
        """Return an outcome for each ResourceClaim."""
        answer = wire.Prepared.FromString(
            self._call(f"{_DRA}NodePrepareResources", _naming(claims))
        )
        return [answer.by_uid[claim["metadata"]["uid"]] for claim in claims]

    def unprepare(self, *claims: Mapping[str, Any]) -> list[str]:
        """Return each one's error."""
        data = self._call(f"{_DRA}NodeUnprepareResources", _naming(claims))
        errors = {uid: one.error for uid, one in wire.Unprepared.FromString(data).by_uid.items()}
        return [errors[claim["metadata"]["uid"]] for claim in claims]

    def _call(self, method: str, request: bytes) -> bytes:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(method)
        return call(request, timeout=self._timeout_s, wait_for_ready=True)


def _naming(claims: tuple[Mapping[str, Any], ...]) -> bytes:
    named = (
        {key: claim["metadata"][key] for key in ("namespace", "uid", "name")} for claim in claims
    )
    return wire.Claims(claims=named).SerializeToString()
