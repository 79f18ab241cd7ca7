"""Raw calls to the API server. They block.

The kubernetes package gives the configuration and the connections. Its typed API and models are
never touched: they would cost 20 MiB more, and ten times the CPU.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec

from koordlet.api.errors import InputError

Json = dict[str, Any]

FIELD_MANAGER = "koordlet"  # as the Go koordlet's, so that neither takes the other for an operator
# The cluster role stands for koord-scheduler's own, so that the two never allocate side by side.
SCHEDULER_LEASE = "koord-scheduler"
MANAGER_LEASE = "koordinator-manager"
TIMEOUT_S = 15
_CONNECT_S = 5
_UNAUTHORIZED = re.compile(r'User ".*?" cannot ')  # a policy's own message may have the word too
_REJECTED = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
# These refuse with other codes too, 500 among them.
_JUDGES = ("admission webhook", "failed calling webhook", "more than one PodDisruptionBudget")
_LONGEST_WAIT_S = 60
_METHODS = {"create": "POST", "patch": "PATCH", "delete": "DELETE"}
_MOST_CONNECTIONS = 10


@dataclass(frozen=True, slots=True)
class Resource:
    kind: str
    plural: str
    group: str = ""
    version: str = "v1"

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    def path(self, namespace: str, *rest: str) -> str:
        scope = ("namespaces", namespace) if namespace else ()
        parts = "apis" if self.group else "api", self.api_version, *scope, self.plural, *rest
        return "/" + "/".join(filter(None, parts))

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")


POD = Resource("Pod", "pods")
NODE = Resource("Node", "nodes")
CONFIG_MAP = Resource("ConfigMap", "configmaps")
EVENT = Resource("Event", "events")
NAMESPACE = Resource("Namespace", "namespaces")
SECRET = Resource("Secret", "secrets")
LIMIT_RANGE = Resource("LimitRange", "limitranges")
RESOURCE_QUOTA = Resource("ResourceQuota", "resourcequotas")
PRIORITY_CLASS = Resource("PriorityClass", "priorityclasses", "scheduling.k8s.io")
LEASE = Resource("Lease", "leases", "coordination.k8s.io")
NODE_SLO = Resource("NodeSLO", "nodeslos", "slo.koordinator.sh", "v1alpha1")
NODE_METRIC = Resource("NodeMetric", "nodemetrics", "slo.koordinator.sh", "v1alpha1")
DEVICE = Resource("Device", "devices", "scheduling.koordinator.sh", "v1alpha1")
RESERVATION = Resource("Reservation", "reservations", "scheduling.koordinator.sh", "v1alpha1")
PROFILE = Resource(
    "ClusterColocationProfile", "clustercolocationprofiles", "config.koordinator.sh", "v1alpha1"
)
QUOTA = Resource("ElasticQuota", "elasticquotas", "scheduling.sigs.k8s.io", "v1alpha1")
POD_GROUP = Resource("PodGroup", "podgroups", "scheduling.sigs.k8s.io", "v1alpha1")
QUOTA_PROFILE = Resource(
    "ElasticQuotaProfile", "elasticquotaprofiles", "quota.koordinator.sh", "v1alpha1"
)
MIGRATION = Resource("PodMigrationJob", "podmigrationjobs", "scheduling.koordinator.sh", "v1alpha1")
BUDGET = Resource("PodDisruptionBudget", "poddisruptionbudgets", "policy")
RESOURCE_SLICES = tuple(  # Kubernetes 1.34, 1.33 and 1.32
    Resource("ResourceSlice", "resourceslices", "resource.k8s.io", version)
    for version in ("v1", "v1beta2", "v1beta1")
)
WORKLOADS = tuple(
    Resource(kind, f"{kind.lower()}s", "apps")
    for kind in ("Deployment", "ReplicaSet", "StatefulSet")
)
TOPOLOGY = Resource(
    "NodeResourceTopology", "noderesourcetopologies", "topology.node.k8s.io", "v1alpha1"
)


class ApiError(Exception):
    """Its text names the cause, or the permission that is missing."""

    def __init__(
        self,
        text: str,
        status: int = 0,
        wait_s: float = 0,
        lacks_kind: bool = False,
        *,
        is_particular: bool = False,
    ) -> None:
        super().__init__(text)
        self.status = status  # 0 if the server did not answer
        self.wait_s = wait_s  # how long it asked us to stay away
        self.lacks_kind = lacks_kind  # the CRD is not installed
        self.is_particular = is_particular  # the same write may work for another object


class Api:
    def __init__(self, kubeconfig: Path | None, connections: int = _MOST_CONNECTIONS) -> None:
        """Without a kubeconfig, as the pod's service account."""
        self._kubeconfig = kubeconfig
        self._connections = connections
        self._client = self._connect()
        self.writes = 0

    def _connect(self) -> Any:
        from kubernetes import client, config  # 24 MiB that a bare host never needs

        settings = client.Configuration()
        try:
            if self._kubeconfig:
                self._kubeconfig.read_bytes()  # the loader would not say what is wrong
                config.load_kube_config(str(self._kubeconfig), None, settings, persist_config=False)
            else:
                config.load_incluster_config(settings)  # which reads the token again each minute
        except Exception as error:
            place = (
                f"--kubeconfig {self._kubeconfig}" if self._kubeconfig else "the service account"
            )
            cause = error.strerror if isinstance(error, OSError) else " ".join(str(error).split())
            raise InputError(f"{place}: {cause}") from None
        settings.retries = False  # each caller has its own deadline, or its own backoff
        settings.connection_pool_maxsize = self._connections
        made = client.ApiClient(settings)
        made.user_agent = FIELD_MANAGER
        return made

    def call(
        self,
        verb: str,
        resource: Resource,
        name: str = "",
        body: Json | None = None,
        *,
        namespace: str = "",
        part: str = "",
        query: Mapping[str, object] | None = None,
        timeout_s: float = TIMEOUT_S,
    ) -> Json:
        """`part` is a subresource. A patch is a JSON merge patch."""
        self.writes += verb in _METHODS
        with self.open(verb, resource, name, body, namespace, part, query or {}, timeout_s) as got:
            return msgspec.json.decode(got.read(), type=Json)

    def find(self, resource: Resource, name: str, **more: Any) -> Json | None:
        """None if there is no such object."""
        try:
            return self.call("get", resource, name, **more)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND and not error.lacks_kind:
                return None
            raise

    @contextmanager
    def open(
        self,
        verb: str,
        resource: Resource,
        name: str,
        body: Json | None,
        namespace: str,
        part: str,
        query: Mapping[str, object],
        timeout_s: float,
    ) -> Iterator[Any]:
        """A successful response. A failure while reading it is an ApiError too."""
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        what = f"{verb} {resource}" + f"/{part}" * bool(part) + f" in {namespace}" * bool(namespace)
        path = f"{resource.path(namespace, name, part)}?{urlencode(query)}".rstrip("?")
        try:
            response = self._send(verb, path, body, timeout_s)
            if response.status == HTTPStatus.UNAUTHORIZED:  # the credentials may have been replaced
                response.drain_conn()
                with suppress(InputError):
                    self._client = self._connect()
                response = self._send(verb, path, body, timeout_s)
            try:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _refusal(what, response)
                yield response
            finally:
                response.close()  # one that was read to its end has given its connection back
                response.release_conn()
        except (HTTPError, ApiException, OSError, msgspec.DecodeError) as error:
            host = self._client.configuration.host
            raise ApiError(f"cannot reach the API server at {host}: {_cause(error)}") from None

    def _send(self, verb: str, path: str, body: Json | None, timeout_s: float) -> Any:
        kind = "application/merge-patch+json" if verb == "patch" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": kind}
        method, url, headers, _, _ = self._client.param_serialize(
            _METHODS.get(verb, "GET"), path, header_params=headers, auth_settings=["BearerToken"]
        )
        timeouts = min(_CONNECT_S, timeout_s), timeout_s
        return self._client.call_api(method, url, headers, body, _request_timeout=timeouts).response


def _refusal(what: str, response: Any) -> ApiError:
    status = response.status
    text = response.read().decode(errors="replace")
    said: Json = {}
    with suppress(ValueError, TypeError):
        said = dict(json.loads(text))
    message = " ".join(str(said.get("message", text)).split())[:400]
    if status == HTTPStatus.FORBIDDEN and _UNAUTHORIZED.search(message):
        return ApiError(f"missing permission to {what}", status)
    # A missing object is named in the answer. A missing kind has no handler to name anything.
    if status == HTTPStatus.NOT_FOUND and not said.get("details"):
        return ApiError(f"cannot {what}: its CRD is not installed", status, lacks_kind=True)
    wait = response.headers.get("Retry-After", "")
    wait_s = min(int(wait), _LONGEST_WAIT_S) if wait.isdecimal() else 0
    is_particular = status in _REJECTED or any(words in message for words in _JUDGES)
    return ApiError(
        f"cannot {what}: {status} {message}", status, wait_s, is_particular=is_particular
    )


def _cause(error: BaseException) -> str:
    """urllib3 wraps it in layers that each quote an object's address."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (error.strerror if isinstance(error, OSError) else "") or str(error) or repr(error)
