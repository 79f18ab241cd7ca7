"""Evict pods to make room: all of a set or none, within disruption budgets, and each only once."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence

from koordlet.api.parsing.decode import decode
from koordlet.api.selector import Selector
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.cache.scheduler_cache import Assumption, SchedulerCache
from koordlet.cluster.context import LeaderContext, ref_of
from koordlet.cluster.scheduler.filters import Fit
from koordlet.kube.client import ApiError
from koordlet.kube.events import KubeEvent
from koordlet.kube.evictor import Evictor
from koordlet.kube.resources import BUDGET, POD

log = logging.getLogger(__name__)

_SPARED_S = 60  # after a disruption budget has refused


def are_among(victims: Collection[PodInfo], allowed: Collection[PodInfo]) -> bool:
    """Return whether all victims had a dry run. The cluster may have changed during those."""
    return {pod.uid for pod in victims} <= {pod.uid for pod in allowed}


class VictimEvictor:
    def __init__(self, context: LeaderContext, cache: SchedulerCache) -> None:
        self._cache = cache
        self._context = context
        self._metrics = context.metrics
        self._evictor = Evictor(context.client)
        self._dry_run_victims: set[str] = set()  # the pods that a dry run has named
        self.evicting: set[str] = set()  # by UID, until the cache drops them
        self.spared: dict[str, float] = {}  # until when each is left alone, by UID
        self.unspared_count = 0  # how often some pod has ceased to be spared

    def advance(self) -> None:
        """Drop the pods that have left, and those that have been spared for long enough."""
        cache = self._cache
        # In place, as a planner may have the set.
        self.evicting -= {uid for uid in self.evicting if not cache.node_of(uid)}
        self._dry_run_victims = set(filter(cache.node_of, self._dry_run_victims))
        spared = {uid: until_s for uid, until_s in self.spared.items() if until_s > cache.now_s}
        if len(spared) < len(self.spared):
            self.unspared_count += 1
        self.spared = spared

    def log_dry_run(self, victims: Collection[PodInfo], reason: str, why: str) -> None:
        """Log and count the pods that would be evicted, each only once."""
        for pod in (pod for pod in victims if pod.uid not in self._dry_run_victims):
            log.warning("%s: would be evicted from %s %s", pod.title, pod.node, why)
            self._dry_run_victims.add(pod.uid)
            self._metrics.evictions.labels(reason, "true").inc()

    async def are_allowed(self, victims: Collection[PodInfo], why: str) -> bool:
        """Return whether all may be evicted, so that none goes while a budget keeps the others."""
        if not await self._fit_budgets(victims, why):
            return False
        for pod in victims:
            if await self._request_eviction(pod, why, dry_run=True) is None:
                return False
        return True

    async def evict_for(
        self, pod: PodInfo, node: str, fit: Fit, victims: Sequence[PodInfo], why: str
    ) -> Assumption | None:
        """Nominate a pod, and then evict its victims.

        In the other order, another pod could take a victim's resources before the eviction is
        answered.
        """
        assumption = self._cache.nominate(pod, node, fit)
        if await self.evict(victims, "Preempted", why):
            return assumption
        self._cache.forget(pod.uid, assumption)
        return None

    async def evict(self, victims: Sequence[PodInfo], reason: str, why: str) -> bool:
        """Evict the pods.

        Return False if one may not go after all. `why` follows "evicted" in the log.
        """
        victims = [pod for pod in victims if pod.uid not in self.evicting]
        self.evicting.update(pod.uid for pod in victims)
        for number, pod in enumerate(victims):
            if (went := await self._request_eviction(pod, why, dry_run=False)) is None:
                self.evicting.difference_update(victim.uid for victim in victims[number:])
                return False
            if went:
                self._metrics.evictions.labels(reason, "false").inc()
                log.warning("%s: evicted from %s %s", pod.title, pod.node, why)
                text = f"Evicted from {pod.node} {why}"
                self._context.recorder.record(KubeEvent(POD.kind, *ref_of(pod), reason, text))
        return True

    async def _fit_budgets(self, victims: Collection[PodInfo], why: str) -> bool:
        """Return whether each budget allows all its victims.

        A dry run checks only one at a time.
        """
        for namespace, count in Counter(pod.namespace for pod in victims).items():
            if count == 1:
                continue
            budgets = await self._context.client.call("list", BUDGET, namespace=namespace)
            for budget in budgets.get("items", ()):
                if (selector := budget["spec"].get("selector")) is None:
                    continue
                matches = decode(selector, Selector).matches
                covered = [
                    pod for pod in victims if pod.namespace == namespace and matches(pod.labels)
                ]
                if len(covered) > max(budget["status"].get("disruptionsAllowed", 0), 1):
                    cause = (
                        f"the budget {budget['metadata']['name']} cannot spare {len(covered)} pods"
                    )
                    self._spare(covered, why, cause)
                    return False
        return True

    async def _request_eviction(self, pod: PodInfo, why: str, *, dry_run: bool) -> bool | None:
        """Return True if it was allowed, False if the pod had gone, and None if refused."""
        if not self._context.election.is_held:
            return None
        try:
            await self._evictor.evict(ref_of(pod), dry_run=dry_run)
        except ApiError as error:
            if error.is_overtaken:
                return False
            self._spare([pod], why, str(error))
            return None
        return True

    def _spare(self, pods: list[PodInfo], why: str, cause: str) -> None:
        log.warning("%s: not evicted %s: %s", pods[0].title, why, cause)
        self.spared |= {pod.uid: self._cache.now_s + _SPARED_S for pod in pods}
