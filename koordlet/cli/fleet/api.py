"""Read objects for a command, which runs once and so needs no informer."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from koordlet.api.errors import InputError, RefusedError
from koordlet.kube.client import ApiError, Json, KubeClient
from koordlet.kube.resources import Resource
from koordlet.settings.settings import Settings

T = TypeVar("T")

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_TIMEOUT_S = 60
_PATIENCE_S = 10


class _List(msgspec.Struct, Generic[T], gc=False):
    items: list[T] | None = None


def kubectls_config() -> Path:
    first = os.environ.get("KUBECONFIG", "").partition(os.pathsep)[0]
    return Path(first or "~/.kube/config").expanduser()


def can_reach_a_cluster(given: Settings) -> bool:
    return given.has_cluster or kubectls_config().exists()


class ClusterReader:
    """Its methods block, and raise RefusedError. Threads may share it."""

    def __init__(self, given: Settings) -> None:
        """Unlike the daemon, it falls back to kubectl's configuration."""
        if not can_reach_a_cluster(given):
            raise InputError(f"there is no {kubectls_config()}; name a cluster with --kubeconfig")
        self._client = KubeClient(given.kubeconfig if given.has_cluster else kubectls_config())

    def find(self, resource: Resource, namespace: str, name: str) -> Json | None:
        try:
            return msgspec.json.decode(self._read("get", resource, namespace, name, {}), type=Json)
        except ApiError as error:
            if error.is_overtaken:
                return None
            raise RefusedError(str(error)) from None

    def list(
        self,
        resource: Resource,
        shape: type[T],
        *,
        namespace: str = "",
        is_needed: bool = False,
        **query: str,
    ) -> list[T]:
        """List objects, keeping only the fields that `shape` has.

        A kind whose CRD is not installed has none, unless it `is_needed`.
        """
        query["resourceVersion"] = "0"  # from the API server's cache, which spares etcd
        try:
            text = self._read("list", resource, namespace, "", query)
        except ApiError as error:
            if error.lacks_kind and not is_needed:
                return []
            raise RefusedError(str(error)) from None
        try:
            return msgspec.json.decode(text, type=_List[shape]).items or []  # type: ignore[valid-type]
        except msgspec.DecodeError as error:
            raise RefusedError(f"cannot read the list of {resource}: {error}") from None

    def _read(
        self, verb: str, resource: Resource, namespace: str, name: str, query: Mapping[str, str]
    ) -> bytes:
        """Like kubectl, try again when the server says that it is busy, and for how long."""
        waited_s = 0.0
        while True:
            try:
                call = verb, resource, name, None, namespace, "", query, _TIMEOUT_S
                with self._client.open(*call) as response:
                    return bytes(response.read())
            except ApiError as error:
                waited_s += error.wait_s
                if not error.wait_s or waited_s > _PATIENCE_S:
                    raise
                time.sleep(error.wait_s)
