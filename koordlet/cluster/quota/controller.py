"""Create the built-in ElasticQuotas and those of profiles, and report every quota's figures."""

import logging
from collections.abc import Mapping
from contextlib import suppress

from koordlet.api import keys
from koordlet.cluster.context import Informers, LeaderContext, every, write_status
from koordlet.cluster.quota import profiles, statuses
from koordlet.cluster.quota.gpus import unit_of
from koordlet.cluster.quota.profiles import QuotaProfile
from koordlet.cluster.quota.quota import BUILT_IN, Quota, read_quota
from koordlet.cluster.state import ClusterState
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube import fields
from koordlet.kube.client import ApiError, Json, unless_overtaken
from koordlet.kube.informer import Informer
from koordlet.kube.resources import QUOTA, QUOTA_PROFILE

log = logging.getLogger(__name__)

_RESYNC_S = 2  # for a profile, whose quota depends on every node, and for a missing CRD
_STATUS_INTERVAL_S = 1
_WRITES_A_SECOND = 50  # one pod can change the runtime of every quota


class QuotaController:
    def __init__(self, context: LeaderContext, state: ClusterState) -> None:
        self._context = context
        self._client = client = context.client
        self._cache = state.cache
        self._quota_manager = state.quota_manager
        self._built_in_queue = WorkQueue[str](context.clock)  # of quotas' names
        self._profile_queue = WorkQueue[str](context.clock)  # of profiles' UIDs
        self._status_queue = WorkQueue[str](context.clock)  # of quotas' names
        self._queued_revision = -1
        self._reported: dict[str, object] = {}  # the inputs of each quota's last report
        self._series: dict[str, set[tuple[str, str]]] = {}  # each quota's resources and figures
        self._quotas = Informer(client, every(QUOTA, key="uid"), read_quota, self._set_quota)
        self._profiles = Informer(
            client,
            every(QUOTA_PROFILE, key="uid"),
            profiles.read_quota_profile,
            lambda uid, _: self._profile_queue.add(uid),
        )
        self.informers: Informers = {
            QUOTA.plural: self._quotas,
            QUOTA_PROFILE.plural: self._profiles,
        }

    def start(self, supervisor: Supervisor) -> None:
        self._built_in_queue.add(*BUILT_IN)
        supervisor.controller(
            "built-in-quotas", self._built_in_queue, self._reconcile_built_in, _title_of
        )
        supervisor.controller(
            "quota-profiles", self._profile_queue, self._reconcile_profile, self._title_of_profile
        )
        supervisor.periodic("scan-quotas", _STATUS_INTERVAL_S, self._queue_statuses)
        supervisor.controller("quota-status", self._status_queue, self._reconcile_status, _title_of)

    def _set_quota(self, uid: str, quota: Quota | None) -> None:
        self._quota_manager.set_quota(uid, quota)
        if not quota:
            self._built_in_queue.add(*BUILT_IN)

    # --- Creating quotas ---

    async def _reconcile_built_in(self, name: str) -> float | None:
        if name in self._quota_manager.directory.quotas:
            return None
        if self._quotas.is_served:
            args = self._quota_manager.args
            namespace = args.quota_group_namespace or self._context.namespace
            await self._create(statuses.built_in(name, args), namespace)
        return _RESYNC_S

    def _title_of_profile(self, uid: str) -> str:
        profile = self._profiles.objects.get(uid)
        return f"{QUOTA_PROFILE.kind} {profile.namespace}/{profile.name}" if profile else uid

    async def _reconcile_profile(self, uid: str) -> float | None:
        if not (profile := self._profiles.objects.get(uid)):
            return None
        if self._quotas.is_served:
            await self._sync_top_quota(profile)
        return _RESYNC_S

    async def _sync_top_quota(self, profile: QuotaProfile) -> None:
        nodes = filter(None, map(self._cache.properties, self._cache.names()))
        wanted = profiles.top_quota(profile, nodes, self._quota_manager.claims)
        live = self._quota_manager.directory.quotas.get(profile.spec.quota_name)
        if not live:
            await self._create(wanted, profile.namespace)
            return
        owner = (live.obj["metadata"].get("labels") or {}).get(keys.QUOTA_PROFILE, profile.name)
        if (live.namespace, owner) != (profile.namespace, profile.name):
            raise ApiError(f"it cannot have {live.name}, which is another's", is_particular=True)
        patch = fields.difference(live.obj, {"metadata": wanted["metadata"]})
        new = read_quota(wanted)
        if (new.min, new.max) != (live.min, live.max):
            patch["spec"] = fields.replacement(live.obj.get("spec") or {}, wanted["spec"])
        if patch:
            with unless_overtaken():
                await self._client.call("patch", QUOTA, live.name, patch, namespace=live.namespace)

    async def _create(self, body: Json, namespace: str) -> None:
        type_meta = {"apiVersion": QUOTA.api_version, "kind": QUOTA.kind}
        with unless_overtaken():
            await self._client.call("create", QUOTA, body=type_meta | body, namespace=namespace)
            log.info("made the %s %s", QUOTA.kind, body["metadata"]["name"])

    # --- Reporting figures ---

    async def _queue_statuses(self) -> None:
        """Queue every quota after any change, because the runtimes depend on one another."""
        quota_manager = self._quota_manager
        if not self._status_queue and self._queued_revision != quota_manager.revision:
            self._queued_revision = quota_manager.revision
            self._status_queue.add(*quota_manager.directory.quotas, *self._reported, *self._series)

    async def _reconcile_status(self, name: str) -> None:
        last_inputs = self._reported.pop(name, None)
        if not (quota := self._quota_manager.directory.quotas.get(name)):
            self._export(name, {})
            return
        forest = self._quota_manager.forest
        figures = statuses.figures_of(name, forest)
        sums = forest.sums(name)
        version = quota.obj["metadata"]["resourceVersion"]
        inputs = (
            version,
            figures,
            dict(sums.non_preemptible_requested),
            dict(sums.non_preemptible_used),
        )
        if inputs != last_inputs:  # of thousands, most are as they were
            self._export(name, figures)
            await self._write_status(quota)
        self._reported[name] = inputs

    async def _write_status(self, quota: Quota) -> None:
        annotations, status = statuses.report_of(quota.name, self._quota_manager.forest)
        metadata = fields.difference(quota.obj["metadata"], {"annotations": annotations})
        if metadata or ((quota.obj.get("status") or {}).get("used") or {}) != status["used"]:
            with unless_overtaken():
                await write_status(self._client, QUOTA, quota.obj, status, metadata)
            await self._context.clock.sleep(1 / _WRITES_A_SECOND)

    def _export(self, name: str, figures: Mapping[str, Mapping[str, int]]) -> None:
        """Set a quota's metrics, and remove those that these figures lack."""
        gauge = self._context.metrics.quotas
        series = set()
        for figure, amounts in figures.items():
            for resource, amount in amounts.items():
                series.add((resource, figure))
                unit = 1000 if resource in keys.ANY_CPU else unit_of(resource)
                gauge.labels(name, resource, figure).set(amount / unit)
        for stale in self._series.pop(name, set()) - series:
            with suppress(KeyError):
                gauge.remove(name, *stale)
        if series:
            self._series[name] = series


def _title_of(name: str) -> str:
    return f"{QUOTA.kind} {name}"
