"""What the leader's controllers share, and the helpers that several of them use."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.metrics import ClusterMetrics
from koordlet.control.clock import Clock
from koordlet.control.faults import contained
from koordlet.kube import fields
from koordlet.kube.client import ApiError, Json, KubeClient
from koordlet.kube.events import EventRecorder
from koordlet.kube.evictor import PodRef
from koordlet.kube.informer import Informer, Subscription
from koordlet.kube.leader_election import LeaderElection
from koordlet.kube.resources import Resource

Informers = Mapping[str, Informer[Any]]  # by their names in the health checks, in starting order

TICK_S = 0.25  # the interval of the periodic tasks that a waiting pod depends on


@dataclass(frozen=True, slots=True)
class LeaderContext:
    client: KubeClient
    clock: Clock  # its time compares with Kubernetes' timestamps
    namespace: str  # the cluster role's own
    election: LeaderElection
    recorder: EventRecorder
    metrics: ClusterMetrics


def every(resource: Resource, *, key: str = "name", namespace: str = "") -> Subscription:
    """Subscribe to a kind, starting from a list that has all that the last leader wrote."""
    return Subscription(resource, namespace=namespace, key=key, is_exact=True)


def ref_of(pod: PodInfo) -> PodRef:
    return PodRef(pod.namespace, pod.name, pod.uid)


def skip_on_fault(subject: str) -> AbstractContextManager[None]:
    """Report a bug and go on to the next object of a periodic task. An API error ends the run."""
    return contained(subject, passing=(ApiError,))


async def write_status(
    client: KubeClient, resource: Resource, obj: Json, status: Json, metadata: Json
) -> None:
    """Replace an object's status and patch its metadata.

    Only some versions of these CRDs make the status a subresource. The first patch shows which.
    """
    name = obj["metadata"]["name"]
    namespace = obj["metadata"].get("namespace", "")
    patch = {"metadata": metadata, "status": fields.replacement(obj.get("status") or {}, status)}
    answer = await client.call("patch", resource, name, patch, namespace=namespace)
    if fields.difference(answer.get("status") or {}, patch["status"]):
        del patch["metadata"]
        await client.call("patch", resource, name, patch, namespace=namespace, part="status")
