"""Watch this node's ResourceSlices, fetch its pods' claims, and put both into the node's state."""

import logging
from collections.abc import Set
from dataclasses import replace
from http import HTTPStatus

from koordlet.control.supervisor import Supervisor
from koordlet.kube import dra_objects
from koordlet.kube.client import TIMEOUT_S, ApiError
from koordlet.kube.informer import Informer, Subscription
from koordlet.kube.resources import RESOURCE_SLICES
from koordlet.model.dra.devices import DeviceKey, DraDevice
from koordlet.node.cluster.checkpoint import ClusterCheckpoint
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.cluster.dra_ownership import Ownership
from koordlet.node.state.api_pods import ApiPod
from koordlet.node.state.events import DraDevicesChanged

log = logging.getLogger(__name__)


_INTERVAL_S = 0.5


class DraFollower:
    def __init__(self, context: ClusterContext, checkpoint: ClusterCheckpoint) -> None:
        self._context = context
        now_s = context.clock.now_s()
        self.ownership = Ownership(checkpoint.dra_devices, checkpoint.dra_claims, now_s)
        # RBAC written for Koordinator does not allow DRA's objects. That must not make us unready.
        self._denials: dict[str, str] = {}  # by kind
        newest, *older = RESOURCE_SLICES
        on_this_node = f"spec.nodeName={context.options.node_name}"
        self._informer = Informer(
            context.client,
            Subscription(newest, on_this_node, older=tuple(older)),
            lambda whole: list(dra_objects.devices_in(whole)),
            self._on_slice,
            on_list=self._on_list,
            on_error=self._on_error,
        )
        self._update_store()

    def start(self, supervisor: Supervisor) -> None:
        self._informer.start(supervisor)
        supervisor.periodic("dra-claims", _INTERVAL_S, self._follow_claims)

    def problems(self) -> list[str]:
        if not self._context.store.node.inventory.devices:
            return []
        return [
            f"{why}, so a DRA driver's devices may be given twice" for why in self._denials.values()
        ]

    def _note_denial(self, kind: str, error: ApiError | None) -> None:
        if error is None:
            self._denials.pop(kind, None)
        elif error.status == HTTPStatus.FORBIDDEN and kind not in self._denials:
            self._denials[kind] = str(error)
            log.warning("%s; DRA drivers are not followed", error)

    def lacks_claims(self, pod: ApiPod) -> bool:
        """Return whether a pod's claims are yet to be fetched. They cannot change while it runs."""
        matters = bool(pod.claims and self.ownership.devices)
        return matters and pod.pod.uid not in self.ownership.claimed

    async def fetch_claims(self, pod: ApiPod, timeout_s: float = TIMEOUT_S) -> None:
        kind = replace(self._informer.served, kind="ResourceClaim", plural="resourceclaims")
        devices: list[DeviceKey] = []
        for name in pod.claims:
            try:
                claim = await self._context.client.find(
                    kind, name, namespace=pod.pod.namespace, timeout_s=timeout_s
                )
            except ApiError as error:
                if not (error.status == HTTPStatus.FORBIDDEN or error.lacks_kind):
                    raise
                self._note_denial(kind.kind, error)
                break
            self._note_denial(kind.kind, None)
            devices += dra_objects.allocated_to(claim or {})
        self.ownership.claimed[pod.pod.uid] = devices
        self._update_store()

    async def _follow_claims(self) -> None:
        if not (self.ownership.devices or self.ownership.claimed):
            return
        live = [pod for pod in self._context.store.api_pods if pod.claims and not pod.is_finished]
        if self._informer.synced.is_set():
            self.ownership.forget({pod.pod.uid for pod in live}, self._context.clock.now_s())
            self._update_store()
        for pod in filter(self.lacks_claims, live):
            await self.fetch_claims(pod)

    def _on_list(self, names: Set[str]) -> None:
        # The slices follow in the same piece, before anything can be forgotten.
        self.ownership.replace_slices({}, self._context.clock.now_s())
        self._context.objects.dra_answered.set()
        self._context.objects.slice_changes += 1

    def _on_slice(self, name: str, devices: list[DraDevice] | None) -> None:
        self.ownership.set_slice(name, devices or [], self._context.clock.now_s())
        self._context.objects.slice_changes += 1
        self._update_store()

    def _on_error(self, error: ApiError | None) -> None:
        if error and error.status:  # a refusal is an answer too
            self._context.objects.dra_answered.set()
        self._note_denial("ResourceSlice", error)

    def _update_store(self) -> None:
        self._context.store.apply(DraDevicesChanged(self.ownership.summary()))
