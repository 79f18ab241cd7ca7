"""The admission webhooks. Every replica serves them, leader or not."""

import base64
import random
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import chain
from typing import Any, TypeVar

import msgspec

from koordlet.api import keys
from koordlet.api.errors import InputError, RefusedError
from koordlet.cluster.admission import (
    amplification,
    namespace_rules,
    profiles,
    resources,
    routing,
    translation,
    validation,
)
from koordlet.cluster.admission.patches import json_patch
from koordlet.cluster.census import Census
from koordlet.cluster.gangs.gang import terms_on_pod, with_gate
from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.placing.config import Config
from koordlet.cluster.placing.records import read_record
from koordlet.cluster.quotas.profiles import kept_to_its_tree, read_quota_profile
from koordlet.cluster.quotas.quota import DEEPEST, ROOT, Directory, Quota, read_quota
from koordlet.cluster.quotas.validation import objections_to, objections_to_removal
from koordlet.cluster.serving import json_route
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


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    object: Json | None = None  # none for a deletion
    operation: str = "CREATE"
    namespace: str = ""
    old_object: Json | None = None
    dry_run: bool = False

    @property
    def subject(self) -> Json:
        if not (whole := self.object or self.old_object):
            raise InputError("request.object: missing")
        return whole


class _Review(msgspec.Struct):
    request: _Request


@dataclass(slots=True)
class _Answer:
    changed: Json | None = None
    warnings: list[str] = field(default_factory=list)  # kubectl prints them


def _labels(whole: Json) -> dict[str, str]:
    return dict(whole["metadata"].get("labels") or {})


class Webhooks:
    def __init__(
        self, client: KubeClient, namespace: str, metrics: ClusterMetrics, config: Config
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._metrics = metrics
        self._scheduler = config.scheduler_name
        self._directory = Directory(config.trusted_namespaces)
        self._census: Census | None = None  # while this replica leads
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
    def leading(self, census: Census) -> Iterator[None]:
        self._census = census
        try:
            yield
        finally:
            self._census = None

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
            routes |= json_route(name, _Review, _reviewer(hook), self._metrics.webhooks)
        return routes

    async def _mutate_pod(self, request: _Request) -> _Answer:
        pod = request.subject
        is_stand_in = keys.STANDS_FOR in _labels(pod) and request.namespace == self._namespace
        if request.operation != "CREATE" or is_stand_in:
            return _Answer()
        namespace = await self._labels_of(request.namespace)
        matched = profiles.matching(
            self._profiles.values(), pod, namespace, lambda: random.randrange(100)
        )
        for profile in matched:
            pod = profiles.applied(profile, pod, self._classes)
        warnings: list[str] = []
        if matched and not any(profile.keeps_resources for profile in matched):
            every_rule = chain.from_iterable(by_uid.values() for by_uid in self._rules)
            rules = (rule for rule in every_rule if rule.namespace == request.namespace)
            pod, warnings = translation.translate(pod, rules)
        trees = self._quota_profiles.values()
        pod = kept_to_its_tree(pod, request.namespace, self._directory, trees)
        pod = routing.routed(pod, self._scheduler)
        pod = with_gate(pod, self._scheduler, has_pod_groups=self._pod_groups.is_served)
        return _Answer(resources.with_listed_amounts(resources.with_usual_devices(pod)), warnings)

    async def _labels_of(self, namespace: str) -> dict[str, str]:
        """A namespace and its first pod often come in one `kubectl apply`."""
        if namespace in self._namespaces or not self._profiles:
            return self._namespaces.get(namespace, {})
        whole = await self._client.find(NAMESPACE, namespace, timeout_s=2)
        return _labels(whole) if whole else {}

    async def _validate_pod(self, request: _Request) -> _Answer:
        if request.old_object:
            _refuse(validation.objections_to_change(request.old_object, request.subject))
        else:
            _refuse(validation.objections_to_new(request.subject))
            meta = request.subject["metadata"]
            terms = terms_on_pod(_labels(request.subject), meta.get("annotations") or {}, "")
            _refuse([terms.problem] if terms else [])
            _refuse(routing.objections_to_route(request.subject, self._scheduler))
        if not routing.goes_through(request.subject, self._scheduler):
            _refuse(self._objections_to_quota_label(request))
        return _Answer()

    def _objections_to_quota_label(self, request: _Request) -> Iterator[str]:
        """For a pod that we cannot hold back, and that would be charged to whatever it names."""
        label = _labels(request.subject).get(keys.QUOTA_NAME, "")
        if not request.old_object or _labels(request.old_object).get(keys.QUOTA_NAME, "") != label:
            yield self._directory.objection(label, request.namespace)

    async def _validate_resize(self, request: _Request) -> _Answer:
        """The chart sends these to the leader, which alone knows what each quota uses."""
        if not self._census:
            raise RefusedError("the cluster role is changing its leader; try again")
        resized = read_record(request.subject)
        _refuse([self._census.admit_resize(resized, is_dry_run=request.dry_run)])
        return _Answer()

    async def _mutate_node(self, request: _Request) -> _Answer:
        """Never a refusal: that would keep the kubelet from reporting."""
        try:
            return _Answer(amplification.amplified(request.subject, request.old_object or {}))
        except InputError as error:
            return _Answer(warnings=[f"the node is not amplified: {error}"])

    async def _validate_profile(self, request: _Request) -> _Answer:
        answer = _Answer()
        name = profiles.read_profile(request.subject, answer.warnings).spec.priority_class_name
        if name and name not in self._classes:
            answer.warnings.append(f"its pods are refused until there is a PriorityClass {name}")
        return answer

    async def _validate_quota(self, request: _Request) -> _Answer:
        quota = read_quota(request.subject)
        if request.operation == "DELETE":
            _refuse(objections_to_removal(quota, await self._quotas_around(quota)))
        elif not request.old_object or read_quota(request.old_object) != quota:
            _refuse(objections_to(quota, await self._quotas_around(quota)))
        return _Answer()

    async def _quotas_around(self, quota: Quota) -> dict[str, Quota]:
        """Its relatives are read afresh: a whole tree often comes in one `kubectl apply`."""
        quotas = dict(self._directory.quotas)

        async def refresh(stale: list[str], **query: str) -> None:
            try:
                listed = await self._client.call("list", QUOTA, query=query, timeout_s=2)
            except ApiError:
                return  # what the watch has told must do
            for name in stale:
                quotas.pop(name, None)
            found = sorted(map(read_quota, listed["items"]), key=lambda one: -one.created_s)
            quotas.update((one.name, one) for one in found)

        parents = {quota.name, quota.parent} - {"", ROOT}
        if nameable := sorted(name for name in parents if len(name) <= _LONGEST_LABEL):
            stale = [name for name, one in quotas.items() if one.parent in parents]
            await refresh(stale, labelSelector=f"{keys.QUOTA_PARENT} in ({','.join(nameable)})")
        name = quota.name
        seen = set[str]()
        while name not in ("", ROOT, *seen) and len(seen) <= DEEPEST:
            seen.add(name)
            await refresh([name], fieldSelector=f"metadata.name={name}")
            found = quota if name == quota.name else quotas.get(name)
            name = found.parent if found else ""
        return quotas

    async def _validate_quota_profile(self, request: _Request) -> _Answer:
        read_quota_profile(request.subject)
        return _Answer()


def _refuse(objections: Iterable[str]) -> None:
    if text := "; ".join(objections):
        raise RefusedError(text)


def _reviewer(
    hook: Callable[[_Request], Awaitable[_Answer]],
) -> Callable[[_Review], Awaitable[Json]]:
    async def review(asked: _Review) -> Json:
        request = asked.request
        try:
            answer = await hook(request)
        except (InputError, RefusedError) as error:
            status = {"code": HTTPStatus.FORBIDDEN, "message": str(error)}
            response: Json = {"allowed": False, "status": status}
        else:
            response = {"allowed": True, "warnings": answer.warnings}
            if steps := list(json_patch(request.subject, answer.changed or request.subject)):
                patch = base64.b64encode(msgspec.json.encode(steps)).decode()
                response |= {"patchType": "JSONPatch", "patch": patch}
        about = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return about | {"response": response | {"uid": request.uid}}

    return review
