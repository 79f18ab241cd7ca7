"""Evict pods to make room: all of a set or none, within disruption budgets, and each only once."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence

from koordlet.api.parsing.decode import decode
from koordlet.api.selector import Selector
from koordlet.cluster.context import LeaderContext, ref_of
from koordlet.cluster.placing.books import Books, Promise
from koordlet.cluster.placing.fitting import Fit
from koordlet.cluster.placing.pods import Listed
from koordlet.kube.client import ApiError
from koordlet.kube.events import KubeEvent
from koordlet.kube.evictor import Evictor
from koordlet.kube.resources import BUDGET, POD

log = logging.getLogger(__name__)

_SPARED_S = 60  # after a disruption budget has refused


def are_among(victims: Collection[Listed], allowed: Collection[Listed]) -> bool:
    """The cluster moves on during trials, so by their end others may be the ones to go."""
    return {pod.uid for pod in victims} <= {pod.uid for pod in allowed}


class VictimEvictor:
    def __init__(self, context: LeaderContext, books: Books) -> None:
        self._books = books
        self._context = context
        self._metrics = context.metrics
        self._evictor = Evictor(context.client)
        self._rehearsed: set[str] = set()  # the pods that a dry run has named
        self.going: set[str] = set()  # by UID, for as long as the books have them
        self.spared: dict[str, float] = {}  # until when
        self.pardons = 0  # how often some pod has ceased to be spared

    def advance(self) -> None:
        books = self._books
        self.going = set(filter(books.home_of, self.going))
        self._rehearsed = set(filter(books.home_of, self._rehearsed))
        spared = {uid: until_s for uid, until_s in self.spared.items() if until_s > books.now_s}
        self.pardons += len(spared) < len(self.spared)
        self.spared = spared

    def rehearse(self, victims: Collection[Listed], reason: str, why: str) -> None:
        """For a dry run, which names each pod once."""
        for pod in (pod for pod in victims if pod.uid not in self._rehearsed):
            log.warning("%s: would be evicted from %s %s", pod.title, pod.node, why)
            self._rehearsed.add(pod.uid)
            self._metrics.evictions.labels(reason, "true").inc()

    async def are_allowed(self, victims: Collection[Listed], why: str) -> bool:
        """Ask this first, lest some go in vain because a disruption budget keeps the others."""
        if not await self._fit_budgets(victims, why):
            return False
        for pod in victims:
            if await self._ask(pod, why, is_trial=True) is None:
                return False
        return True

    async def evict_for(
        self, pod: Listed, node: str, fit: Fit, victims: Sequence[Listed], why: str
    ) -> Promise | None:
        """Keep its place first: a victim can be gone, and its room taken, ahead of the answer."""
        promise = self._books.nominate(pod, node, fit)
        if await self.evict(victims, "Preempted", why):
            return promise
        self._books.withdraw(pod.uid, promise)
        return None

    async def evict(self, victims: Sequence[Listed], reason: str, why: str) -> bool:
        """False if one may not go after all. `why` follows "evicted"."""
        victims = [pod for pod in victims if pod.uid not in self.going]
        self.going.update(pod.uid for pod in victims)
        for number, pod in enumerate(victims):
            if (went := await self._ask(pod, why, is_trial=False)) is None:
                self.going.difference_update(one.uid for one in victims[number:])
                return False
            if went:
                self._metrics.evictions.labels(reason, "false").inc()
                log.warning("%s: evicted from %s %s", pod.title, pod.node, why)
                text = f"Evicted from {pod.node} {why}"
                self._context.recorder.record(KubeEvent(POD.kind, *ref_of(pod), reason, text))
        return True

    async def _fit_budgets(self, victims: Collection[Listed], why: str) -> bool:
        """A trial takes nothing from a budget, so each of several would pass its own."""
        for namespace, count in Counter(pod.namespace for pod in victims).items():
            if count == 1:
                continue
            budgets = await self._context.client.call("list", BUDGET, namespace=namespace)
            for budget in budgets.get("items", ()):
                if (said := budget["spec"].get("selector")) is None:
                    continue
                matches = decode(said, Selector).matches
                own = [pod for pod in victims if pod.namespace == namespace and matches(pod.labels)]
                if len(own) > max(budget["status"].get("disruptionsAllowed", 0), 1):
                    cause = f"the budget {budget['metadata']['name']} cannot spare {len(own)} pods"
                    self._spare(own, why, cause)
                    return False
        return True

    async def _ask(self, pod: Listed, why: str, *, is_trial: bool) -> bool | None:
        """False if it had gone already, and None if it may not."""
        if not self._context.election.is_held:
            return None
        try:
            await self._evictor.evict(ref_of(pod), dry_run=is_trial)
        except ApiError as error:
            if error.is_overtaken:
                return False
            self._spare([pod], why, str(error))
            return None
        return True

    def _spare(self, pods: list[Listed], why: str, cause: str) -> None:
        log.warning("%s: not evicted %s: %s", pods[0].title, why, cause)
        self.spared |= {pod.uid: self._books.now_s + _SPARED_S for pod in pods}
