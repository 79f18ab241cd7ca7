"""One driver as a kubelet plugin. One socket serves both its registration and its DRA calls."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any

import grpc

from koordlet.api.dra import Driver
from koordlet.api.errors import RefusedError
from koordlet.control.faults import report_fault
from koordlet.control.grpc_sockets import serving
from koordlet.dra import cdi
from koordlet.dra import kubelet_plugin_pb2 as wire
from koordlet.dra.metrics import DraMetrics
from koordlet.dra.preparer import ClaimRef, Preparer
from koordlet.host.files import resolve_in
from koordlet.kube.client import ApiError

log = logging.getLogger(__name__)

_REGISTRATION = "/pluginregistration.Registration/"
_DRA = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/"


class KubeletPlugin(grpc.GenericRpcHandler):
    def __init__(self, driver: Driver, preparer: Preparer, metrics: DraMetrics) -> None:
        self._driver = driver
        self._preparer = preparer
        self._metrics = metrics
        self._server = AsyncExitStack()
        self._endpoint: Path | None = None  # as the kubelet sees it
        self.problem = "it is starting"  # why the kubelet cannot call it
        calls: dict[str, Callable[[bytes, Any], Awaitable[bytes]]] = {
            f"{_REGISTRATION}GetInfo": self._get_info,
            f"{_REGISTRATION}NotifyRegistrationStatus": self._note_registration,
            f"{_DRA}NodePrepareResources": self._prepare,
            f"{_DRA}NodeUnprepareResources": self._unprepare,
        }
        self._handlers: dict[str, Any] = {
            name: grpc.unary_unary_rpc_method_handler(c) for name, c in calls.items()
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._handlers.get(handler_call_details.method)

    async def keep_listening(self, host_root: Path, kubelet_dir: Path) -> None:
        """Make the socket, unless it is there. The kubelet registers each new one that it finds."""
        endpoint = kubelet_dir / "plugins_registry" / f"{self._driver}.sock"
        path = resolve_in(host_root, endpoint)
        if endpoint == self._endpoint and path.is_socket():
            return
        await self.close()
        self._endpoint = endpoint
        self.problem = f"no kubelet has answered at {endpoint} yet"
        try:
            await self._server.enter_async_context(serving(path, self))
        except RefusedError as error:
            self._endpoint = None
            self.problem = str(error)

    async def close(self) -> None:
        await self._server.aclose()

    async def _get_info(self, request: bytes, context: Any) -> bytes:
        return wire.Identity(
            type="DRAPlugin",
            name=self._driver,
            endpoint=str(self._endpoint),
            services=["v1.DRAPlugin"],
        ).SerializeToString()

    async def _note_registration(self, request: bytes, context: Any) -> bytes:
        status = wire.Registration.FromString(request)
        if status.is_registered:
            self.problem = ""
            log.info("the kubelet has registered the DRA driver %s", self._driver)
        else:
            self.problem = f"the kubelet does not take {self._driver}: {status.error}"
            log.warning("%s", self.problem)
        return b""

    async def _prepare(self, request: bytes, context: Any) -> bytes:
        answer = wire.Prepared()
        for ref in self._claims_in(request):
            outcome = answer.by_uid[ref.uid]
            with self._failing_alone("prepare", ref, outcome):
                claim = await self._preparer.prepare(ref)
                for device in claim.devices:
                    names = filter(None, [cdi.cdi_name(claim, device)])
                    outcome.devices.add(
                        requests=[device.request],
                        pool=device.pool,
                        name=device.name,
                        cdi_names=names,
                    )
        return answer.SerializeToString()

    async def _unprepare(self, request: bytes, context: Any) -> bytes:
        answer = wire.Unprepared()
        for ref in self._claims_in(request):
            with self._failing_alone("unprepare", ref, answer.by_uid[ref.uid]):
                await self._preparer.unprepare(ref)
        return answer.SerializeToString()

    def _claims_in(self, request: bytes) -> list[ClaimRef]:
        claims = wire.Claims.FromString(request).claims
        return [ClaimRef(self._driver, claim.namespace, claim.name, claim.uid) for claim in claims]

    @contextmanager
    def _failing_alone(
        self,
        operation: str,
        ref: ClaimRef,
        outcome: wire.Prepared.Outcome | wire.Unprepared.Outcome,
    ) -> Iterator[None]:
        """Put a failure into the claim's own outcome. The kubelet shows it, and tries again."""
        try:
            with self._metrics.seconds.labels(ref.driver, operation).time():
                yield
        except (RefusedError, ApiError) as error:
            outcome.error = str(error)
            log.warning(
                "cannot %s ResourceClaim %s/%s: %s", operation, ref.namespace, ref.name, error
            )
        except Exception as error:
            outcome.error = f"internal fault in koordlet: {error!r}"
            report_fault(f"ResourceClaim {ref.namespace}/{ref.name}", error)
        if outcome.error:
            self._metrics.failures.labels(ref.driver, operation).inc()
