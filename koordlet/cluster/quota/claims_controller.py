"""Follow ResourceClaims, ResourceSlices and DeviceClasses, so that quotas count claimed devices."""

import logging
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from koordlet.api.dra import DRIVER_OF
from koordlet.api.resource_claims import read_claim, read_device_class, read_slice
from koordlet.cluster.context import Informers, LeaderContext, every
from koordlet.cluster.quota.claims import SliceSummary, driver_of_class, summarize_slice
from koordlet.cluster.state import ClusterState
from koordlet.kube.client import ApiError, Json
from koordlet.kube.informer import Informer
from koordlet.kube.resources import DEVICE_CLASS, RESOURCE_CLAIM, RESOURCE_SLICE, Resource

log = logging.getLogger(__name__)


class ClaimsController:
    def __init__(self, context: LeaderContext, state: ClusterState) -> None:
        self._client = context.client
        self._accounts = state.quota_manager.claims
        self._denied: set[Resource] = set()
        self.informers: Informers = {
            DEVICE_CLASS.plural: self._informer(
                DEVICE_CLASS, "name", _read_class, state.set_device_class
            ),
            RESOURCE_SLICE.plural: self._informer(
                RESOURCE_SLICE, "name", _read_slice, state.set_slice
            ),
            RESOURCE_CLAIM.plural: self._informer(
                RESOURCE_CLAIM, "uid", read_claim, state.set_claim
            ),
        }

    def _informer(
        self,
        resource: Resource,
        key: str,
        read: Callable[[Json], Any],
        on_change: Callable[[str, Any], None],
    ) -> Informer[Any]:
        on_error = partial(self._on_error, resource)
        return Informer(self._client, every(resource, key=key), read, on_change, on_error=on_error)

    def _on_error(self, resource: Resource, error: ApiError | None) -> None:
        """A cluster without DRA, or RBAC without it, must not keep the leader from starting."""
        is_denied = bool(error and error.status == HTTPStatus.FORBIDDEN)
        if is_denied and resource not in self._denied:
            self._denied.add(resource)
            self.informers[resource.plural].synced.set()
            log.warning("%s; quotas do not count claimed devices", error)
        if resource is RESOURCE_CLAIM and (not error or is_denied or error.lacks_kind):
            self._accounts.is_followed = not error


def _read_class(obj: Json) -> str | None:
    return driver_of_class(read_device_class(obj))


def _read_slice(obj: Json) -> SliceSummary | None:
    is_counted = obj["spec"]["driver"] in DRIVER_OF.values()  # cores would take long to decode
    return summarize_slice(read_slice(obj)) if is_counted else None
