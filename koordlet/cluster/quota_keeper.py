"""Write the ElasticQuotas: those that are built in, those of profiles, and every one's figures."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from koordlet.api import keys
from koordlet.cluster.census import Census
from koordlet.cluster.link import Link, skip_on_fault, unless_overtaken
from koordlet.cluster.metrics import Metrics
from koordlet.cluster.quotas import profiles, statuses
from koordlet.cluster.quotas.gpus import unit_of
from koordlet.cluster.quotas.profiles import QuotaProfile
from koordlet.cluster.quotas.quota import BUILT_IN, Quota, read_quota
from koordlet.kube import fields
from koordlet.kube.client import QUOTA, QUOTA_PROFILE, ApiError, Json

log = logging.getLogger(__name__)

_MOST_WRITES = 50  # in one step: one pod can change the runtime of every quota


class QuotaKeeper:
    def __init__(self, census: Census, link: Link, metrics: Metrics) -> None:
        self._books = census.books
        self._accounts = census.accounts
        self._link = link
        self._metrics = metrics
        self.profiles: dict[str, QuotaProfile] = {}
        self._revision = -1
        self._due: list[str] = []
        self._tended: dict[str, object] = {}  # what each was last tended by
        self._series: dict[str, set[tuple[str, str]]] = {}

    async def make(self) -> None:
        quotas = self._accounts.directory.quotas
        args = self._accounts.args
        home = args.quota_group_namespace or self._link.namespace
        for name in BUILT_IN:
            if name not in quotas:
                body = statuses.built_in(name, args)
                await self._link.alone(f"{QUOTA.kind} {name}", self._create, body, home)
        for profile in list(self.profiles.values()):
            subject = f"{QUOTA_PROFILE.kind} {profile.namespace}/{profile.name}"
            await self._link.alone(subject, self._keep_top, profile)

    async def _keep_top(self, profile: QuotaProfile) -> None:
        sites = filter(None, map(self._books.site, self._books.names()))
        wanted = profiles.top_quota(profile, sites)
        there = self._accounts.directory.quotas.get(profile.spec.quota_name)
        if not there:
            await self._create(wanted, profile.namespace)
            return
        owner = (there.whole["metadata"].get("labels") or {}).get(keys.QUOTA_PROFILE, profile.name)
        if (there.namespace, owner) != (profile.namespace, profile.name):
            raise ApiError(f"it cannot have {there.name}, which is another's", is_particular=True)
        patch = fields.difference(there.whole, {"metadata": wanted["metadata"]})
        new = read_quota(wanted)
        if (new.min, new.max) != (there.min, there.max):
            patch["spec"] = fields.replacement(there.whole.get("spec") or {}, wanted["spec"])
        if patch:
            with unless_overtaken():
                await self._link.call("patch", QUOTA, there.name, patch, namespace=there.namespace)

    async def _create(self, body: Json, namespace: str) -> None:
        about = {"apiVersion": QUOTA.api_version, "kind": QUOTA.kind}
        with unless_overtaken():
            await self._link.call("create", QUOTA, body=about | body, namespace=namespace)
            log.info("made the %s %s", QUOTA.kind, body["metadata"]["name"])

    async def report(self) -> None:
        accounts = self._accounts
        writes = 0
        if not self._due and self._revision != accounts.revision:
            self._revision = accounts.revision
            self._due = list(
                accounts.directory.quotas.keys() | self._tended.keys() | self._series.keys()
            )
        while self._due and writes < _MOST_WRITES:
            name = self._due.pop()
            quota = accounts.directory.quotas.get(name)
            try:
                with skip_on_fault(f"{QUOTA.kind} {name}"):
                    writes += await self._tend(name, quota)
            except ApiError:
                self._revision = -1
                raise
            await asyncio.sleep(0)

    async def _tend(self, name: str, quota: Quota | None) -> bool:
        """Returns whether it wrote. Of thousands, most are as they were."""
        last = self._tended.pop(name, None)
        forest = self._accounts.forest
        if not quota:
            self._measure(name, {})
            return False
        figures = statuses.figures_of(name, forest)
        sums = forest.sums(name)
        version = quota.whole["metadata"]["resourceVersion"]
        inputs = version, figures, dict(sums.firm_asked), dict(sums.firm_used)
        write = None
        if inputs != last:
            self._measure(name, figures)
            write = self._write_for(quota)
        with unless_overtaken():
            if write and not await self._link.alone(f"{QUOTA.kind} {name}", write):
                self._revision = -1  # so that it has another try
                return True
        self._tended[name] = inputs
        return bool(write)

    def _write_for(self, quota: Quota) -> Callable[[], Awaitable[None]] | None:
        notes, status = statuses.report_of(quota.name, self._accounts.forest)
        meta = fields.difference(quota.whole["metadata"], {"annotations": notes})
        if not meta and ((quota.whole.get("status") or {}).get("used") or {}) == status["used"]:
            return None
        return partial(self._link.report, QUOTA, quota.whole, status, meta)

    def _measure(self, name: str, figures: Mapping[str, Mapping[str, int]]) -> None:
        gauge = self._metrics.quotas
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
