"""Watch this node's ResourceSlices, fetch its pods' claims, and tell the engine of both."""

import asyncio
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus

from koordlet.control.threads import call_on_loop
from koordlet.kube import dra_objects
from koordlet.kube.client import RESOURCE_SLICES, TIMEOUT_S, ApiError, Json, Resource
from koordlet.kube.context import Context
from koordlet.kube.dra_ownership import Ownership
from koordlet.kube.memory import Memory
from koordlet.kube.pods import Listed
from koordlet.kube.watch import Subscription, Watch
from koordlet.model.dra import DeviceKey, DraDevice

log = logging.getLogger(__name__)


class DraFollower:
    """Lives on the event loop. The methods of a watch's Receiver hand over to it."""

    def __init__(self, context: Context, remembered: Memory) -> None:
        self._context = context
        self._loop = asyncio.get_running_loop()
        self.ownership = Ownership(remembered.dra_devices, remembered.dra_claims, time.monotonic())
        self._is_listed = False  # until then, nothing may be forgotten
        # RBAC written for Koordinator does not allow DRA's objects. That must not make us unready.
        self._denials: dict[str, str] = {}  # by kind
        newest, *older = RESOURCE_SLICES
        selector = f"spec.nodeName={context.options.node_name}"
        self.watch = Watch(context.api, Subscription(newest, selector, older=tuple(older)), self)
        self._tell()

    def problems(self) -> list[str]:
        if not self._context.local.node.inventory.devices:
            return []
        return [
            f"{why}, so a DRA driver's devices may be given twice" for why in self._denials.values()
        ]

    # --- On the watch's thread ---

    def replace(self, resource: Resource, objects: Iterator[Json]) -> None:
        slices = {one["metadata"]["name"]: list(dra_objects.devices_in(one)) for one in objects}
        call_on_loop(self._loop, self._replace, slices)

    def change(self, resource: Resource, whole: Json, *, is_gone: bool) -> None:
        devices = [] if is_gone else list(dra_objects.devices_in(whole))
        call_on_loop(self._loop, self._change, whole["metadata"]["name"], devices)

    def note(self, resource: Resource, error: ApiError | None) -> None:
        call_on_loop(self._loop, self._note, error)

    # --- On the loop ---

    def _replace(self, slices: dict[str, list[DraDevice]]) -> None:
        self.ownership.replace_slices(slices, time.monotonic())
        self._is_listed = self._context.view.has_heard_of_dra = True
        self._tell()

    def _change(self, name: str, devices: list[DraDevice]) -> None:
        self.ownership.set_slice(name, devices, time.monotonic())
        self._tell()

    def _note(self, error: ApiError | None) -> None:
        if error and error.status:  # a refusal is an answer too
            self._context.view.has_heard_of_dra = True
        self._note_denial("ResourceSlice", error)

    def _note_denial(self, kind: str, error: ApiError | None) -> None:
        if error is None:
            self._denials.pop(kind, None)
        elif error.status == HTTPStatus.FORBIDDEN and kind not in self._denials:
            self._denials[kind] = str(error)
            log.warning("%s; DRA drivers are not followed", error)

    def _tell(self) -> None:
        self._context.local.learn(dra=self.ownership.summary())

    async def step(self) -> None:
        view = self._context.view
        ownership = self.ownership
        live = [one for one in view.pods.values() if one.claims and not one.is_finished]
        if self._is_listed and (ownership.devices or ownership.claimed):
            ownership.forget({one.pod.uid for one in live}, time.monotonic())
            self._tell()
        for one in filter(self.lacks_claims, live):
            self.take_claims(one, await self._context.aside(self.fetch_claims, one, TIMEOUT_S))

    def lacks_claims(self, pod: Listed) -> bool:
        """A claim's allocation cannot change while a pod uses it, so it is fetched once."""
        matters = bool(pod.claims and self.ownership.devices)
        return matters and pod.pod.uid not in self.ownership.claimed

    def fetch_claims(self, pod: Listed, timeout_s: float) -> list[DeviceKey]:
        """Blocks."""
        kind = replace(self.watch.served, kind="ResourceClaim", plural="resourceclaims")
        keys: list[DeviceKey] = []
        for name in pod.claims:
            try:
                claim = self._context.api.find(
                    kind, name, namespace=pod.pod.namespace, timeout_s=timeout_s
                )
            except ApiError as error:
                if not (error.status == HTTPStatus.FORBIDDEN or error.lacks_kind):
                    raise
                call_on_loop(self._loop, self._note_denial, kind.kind, error)
                break
            call_on_loop(self._loop, self._note_denial, kind.kind, None)
            keys += dra_objects.allocated_to(claim or {})
        return keys

    def take_claims(self, pod: Listed, keys: list[DeviceKey]) -> None:
        self.ownership.claimed[pod.pod.uid] = keys
        self._tell()
