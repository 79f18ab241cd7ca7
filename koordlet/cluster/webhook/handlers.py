"""The admission webhooks. Every replica serves them, leader or not."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeVar

from koordlet.api import keys
from koordlet.api.errors import InputError, RefusedError
from koordlet.cluster.cache.pod_records import read_record
from koordlet.cluster.config import SchedulerConfig
from koordlet.cluster.gang.spec import gang_spec_on_pod
from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.network.spec import network_spec_in
from koordlet.cluster.quota.directory import QuotaDirectory
from koordlet.cluster.quota.profiles import read_quota_profile
from koordlet.cluster.quota.quota import DEEPEST, ROOT, Quota, read_quota
from koordlet.cluster.quota.validation import objections_to, objections_to_removal
from koordlet.cluster.serving import json_route
from koordlet.cluster.state import ClusterState
from koordlet.cluster.webhook import (
    amplification,
    namespace_rules,
    profiles,
    routing,
    validation,
)
from koordlet.cluster.webhook.mutation import PodMutator
from koordlet.cluster.webhook.review import (
    AdmissionAnswer,
    AdmissionRequest,
    AdmissionReview,
    reviewer,
)
from koordlet.control.http import Handler
from koordlet.control.supervisor import Supervisor
from koordlet.kube.client import ApiError, Json, KubeClient
from koordlet.kube.informer import Informer, Subscription
from koordlet.kube.resources import (
    LIMIT_RANGE,
    NAMESPACE,
    POD_GROUP,
    PRIORITY_CLASS,
    PROFILE,
    QUOTA,
    QUOTA_PROFILE,
    RESOURCE_QUOTA,
    Resource,
)

T = TypeVar("T")

_LONGEST_LABEL = 63


def _labels(obj: Json) -> dict[str, str]:
    return dict(obj["metadata"].get("labels") or {})


class Webhooks:
    def __init__(
        self, client: KubeClient, namespace: str, metrics: ClusterMetrics, config: SchedulerConfig
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._metrics = metrics
        self._scheduler = config.scheduler_name
        self._directory = QuotaDirectory(config.trusted_namespaces)
        self._state: ClusterState | None = None  # while this replica leads
        self._informers: list[Informer[Any]] = []
        self._profiles = self._watch(PROFILE, profiles.read_profile).objects
        self._namespaces = self._watch(NAMESPACE, _labels).objects
        self._classes = self._watch(PRIORITY_CLASS, profiles.read_priority_class).objects
        self._quota_profiles = self._watch(QUOTA_PROFILE, read_quota_profile, "uid").objects
        self._rules = (
            self._watch(LIMIT_RANGE, namespace_rules.read_limit_range, "uid").objects,
            self._watch(RESOURCE_QUOTA, namespace_rules.read_resource_quota, "uid").objects,
        )
        self._watch(QUOTA, read_quota, "uid", self._set_quota)
        # This one caches nothing. It only tells whether the CRD is installed.
        self._pod_groups: Informer[object] = self._watch(POD_GROUP, lambda _: None)

    def _watch(
        self,
        resource: Resource,
        read: Callable[[Json], T | None],
        key: str = "name",
        on_change: Callable[[str, T | None], None] | None = None,
    ) -> Informer[T]:
        informer = Informer(self._client, Subscription(resource, key=key), read, on_change)
        self._informers.append(informer)
        return informer

    async def start(self, supervisor: Supervisor) -> None:
        """Start the informers, and return once each has listed its objects."""
        for informer in self._informers:
            informer.start(supervisor, f"webhook-{informer.subscription.resource.plural}")
        self._metrics.webhook_informers += self._informers
        for informer in self._informers:
            await informer.synced.wait()

    @contextmanager
    def leading(self, state: ClusterState) -> Iterator[None]:
        """Give the resize webhook the leader's state, for as long as this replica leads."""
        self._state = state
        try:
            yield
        finally:
            self._state = None

    def _set_quota(self, uid: str, quota: Quota | None) -> None:
        self._directory.put(uid, quota)

    def routes(self) -> dict[str, Handler]:
        hooks = {
            "mutate-pod": self._mutate_pod,
            "validate-pod": self._validate_pod,
            "validate-resize": self._validate_resize,
            "mutate-node": self._mutate_node,
            "validate-profile": self._validate_profile,
            "validate-quota": self._validate_quota,
            "validate-quota-profile": self._validate_quota_profile,
        }
        routes: dict[str, Handler] = {}
        for name, hook in hooks.items():
            routes |= json_route(name, AdmissionReview, reviewer(hook), self._metrics.webhooks)
        return routes

    async def _mutate_pod(self, request: AdmissionRequest) -> AdmissionAnswer:
        pod = request.subject
        is_reserve_pod = keys.STANDS_FOR in _labels(pod) and request.namespace == self._namespace
        if request.operation != "CREATE" or is_reserve_pod:
            return AdmissionAnswer()
        labels = await self._labels_of(request.namespace)
        mutator = PodMutator(
            self._scheduler,
            self._profiles.values(),
            self._classes,
            chain.from_iterable(by_uid.values() for by_uid in self._rules),
            self._directory,
            self._quota_profiles.values(),
            self._pod_groups.is_served,
            lambda: random.randrange(100),
        )
        return AdmissionAnswer(*mutator.mutate(pod, request.namespace, labels))

    async def _labels_of(self, namespace: str) -> dict[str, str]:
        """Return a namespace's labels. It may be too new for the informer, as in one `apply`."""
        if namespace in self._namespaces or not self._profiles:
            return self._namespaces.get(namespace, {})
        obj = await self._client.find(NAMESPACE, namespace, timeout_s=2)
        return _labels(obj) if obj else {}

    async def _validate_pod(self, request: AdmissionRequest) -> AdmissionAnswer:
        if request.old_object:
            _refuse(validation.objections_to_change(request.old_object, request.subject))
        else:
            _refuse(validation.objections_to_new(request.subject))
            metadata = request.subject["metadata"]
            gang_spec = gang_spec_on_pod(
                _labels(request.subject), metadata.get("annotations") or {}, ""
            )
            _refuse([gang_spec.problem] if gang_spec else [])
            network = network_spec_in(metadata.get("annotations") or {})
            _refuse([network.problem] if network else [])
            _refuse(routing.objections_to_route(request.subject, self._scheduler))
        if not routing.goes_through(request.subject, self._scheduler):
            _refuse(self._objections_to_quota_label(request))
        return AdmissionAnswer()

    def _objections_to_quota_label(self, request: AdmissionRequest) -> Iterator[str]:
        """Check the label of a pod that bypasses the extender, yet is charged."""
        label = _labels(request.subject).get(keys.QUOTA_NAME, "")
        if not request.old_object or _labels(request.old_object).get(keys.QUOTA_NAME, "") != label:
            yield self._directory.objection(label, request.namespace)

    async def _validate_resize(self, request: AdmissionRequest) -> AdmissionAnswer:
        """Check a resize against its quota. Only the leader can, so the chart sends it there."""
        if not self._state:
            raise RefusedError("the cluster role is changing its leader; try again")
        resized = read_record(request.subject)
        _refuse([self._state.admit_resize(resized, is_dry_run=request.dry_run)])
        return AdmissionAnswer()

    async def _mutate_node(self, request: AdmissionRequest) -> AdmissionAnswer:
        """Amplify a node. This never refuses, which would keep the kubelet from reporting."""
        try:
            return AdmissionAnswer(
                amplification.amplified(request.subject, request.old_object or {})
            )
        except InputError as error:
            return AdmissionAnswer(warnings=[f"the node is not amplified: {error}"])

    async def _validate_profile(self, request: AdmissionRequest) -> AdmissionAnswer:
        answer = AdmissionAnswer()
        name = profiles.read_profile(request.subject, answer.warnings).spec.priority_class_name
        if name and name not in self._classes:
            answer.warnings.append(f"its pods are refused until there is a PriorityClass {name}")
        return answer

    async def _validate_quota(self, request: AdmissionRequest) -> AdmissionAnswer:
        quota = read_quota(request.subject)
        if request.operation == "DELETE":
            _refuse(objections_to_removal(quota, await self._quotas_around(quota)))
        elif not request.old_object or read_quota(request.old_object) != quota:
            _refuse(objections_to(quota, await self._quotas_around(quota)))
        return AdmissionAnswer()

    async def _quotas_around(self, quota: Quota) -> dict[str, Quota]:
        """Return all quotas, with this one's relatives read from the API server.

        A whole tree often comes in one `kubectl apply`, ahead of the informer.
        """
        quotas = dict(self._directory.quotas)

        async def refresh(stale: list[str], **query: str) -> None:
            try:
                listed = await self._client.call("list", QUOTA, query=query, timeout_s=2)
            except ApiError:
                return  # fall back on the informer's cache
            for name in stale:
                quotas.pop(name, None)
            found = sorted(map(read_quota, listed["items"]), key=lambda other: -other.created_s)
            quotas.update((other.name, other) for other in found)

        parents = {quota.name, quota.parent} - {"", ROOT}
        if nameable := sorted(name for name in parents if len(name) <= _LONGEST_LABEL):
            stale = [name for name, other in quotas.items() if other.parent in parents]
            await refresh(stale, labelSelector=f"{keys.QUOTA_PARENT} in ({','.join(nameable)})")
        name = quota.name
        seen = set[str]()
        while name not in ("", ROOT, *seen) and len(seen) <= DEEPEST:
            seen.add(name)
            await refresh([name], fieldSelector=f"metadata.name={name}")
            found = quota if name == quota.name else quotas.get(name)
            name = found.parent if found else ""
        return quotas

    async def _validate_quota_profile(self, request: AdmissionRequest) -> AdmissionAnswer:
        read_quota_profile(request.subject)
        return AdmissionAnswer()


def _refuse(objections: Iterable[str]) -> None:
    if text := "; ".join(objections):
        raise RefusedError(text)
