"""Everything that the daemon does with an API server."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, suppress
from http import HTTPStatus
from urllib.parse import quote

from koordlet.kube.client import (
    CONFIG_MAP,
    DEVICE,
    LEASE,
    MANAGER_LEASE,
    NODE,
    NODE_METRIC,
    NODE_SLO,
    POD,
    SCHEDULER_LEASE,
    ApiError,
    Json,
)
from koordlet.kube.context import Context, Measure, Thread
from koordlet.kube.dra import DraFollower
from koordlet.kube.eviction import ApiRemover
from koordlet.kube.memory import Memory
from koordlet.kube.pod_writer import Annotator, Announcer
from koordlet.kube.publisher import Meter, Publisher
from koordlet.kube.rejection import Rejector
from koordlet.kube.reports import DeviceReport, MetricReport, TopologyReport
from koordlet.kube.view import read_pod
from koordlet.kube.watch import Subscription, Watch
from koordlet.model.cluster import Neighbours
from koordlet.model.feature import FeatureStatus
from koordlet.model.node import Mode
from koordlet.model.pod import Pod

log = logging.getLogger(__name__)

FETCH_DEADLINE_S = 0.5  # runtimes drop a plugin after 2 s
_FETCH_REST_S = 5  # hooks come one at a time, so they must not each wait for a server that is slow
_FEATURES = ("NodeMetricReport", "NodeTopologyReport", "DeviceReport", "LocalManager")
_LEASES = {"manager": MANAGER_LEASE, "scheduler": SCHEDULER_LEASE}


def without_cluster(reason: str = "there is no cluster") -> list[FeatureStatus]:
    remedy = "run the daemon in a pod, or with --kubeconfig"
    return [FeatureStatus(name, "api", reason, remedy) for name in _FEATURES]


class Cluster:
    def __init__(
        self,
        context: Context,
        dra: DraFollower,
        measure: Measure,
        fetcher: Thread,
        evictor: Thread,
        on_neighbours: Callable[[Neighbours], None],
        remember: Callable[[Memory], None],
    ) -> None:
        self._context = context
        self._dra = dra
        self._fetcher = fetcher
        self._on_neighbours = on_neighbours
        self._remember = remember
        self.view = context.view
        self._meter = Meter(context, measure)
        self._announcer = Announcer(context)
        self.publisher = Publisher(context, self._meter)
        self.remover = ApiRemover(context, self._announcer, evictor)
        self._fetch_after_s = self._ask_after_s = 0.0
        self._remembered: object = None

    # --- For the engine ---

    def find(self, pod: Pod) -> Pod | None:
        return self.view.find(pod)

    def find_active(self, namespace: str, name: str) -> Pod | None:
        one = self.view.pods.get((namespace, name))
        return one.pod if one and not (one.is_finished or one.is_leaving) else None

    async def fetch(self, pod: Pod) -> None:
        if time.monotonic() < self._fetch_after_s:
            return
        try:
            async with asyncio.timeout(FETCH_DEADLINE_S):
                await self._fetch_pod(pod)
                await self._fetch_claims(pod)
        except (ApiError, TimeoutError) as error:
            self._fetch_after_s = time.monotonic() + _FETCH_REST_S
            cause = str(error) or "the API server is slow"
            log.warning("%s: going by what the runtime knows: %s", pod.title, cause)

    async def _fetch_claims(self, pod: Pod) -> None:
        listed = self.view.pods.get((pod.namespace, pod.name))
        if listed and self._dra.lacks_claims(listed):
            asked = self._fetcher.submit(self._dra.fetch_claims, listed, FETCH_DEADLINE_S)
            self._dra.take_claims(listed, await asyncio.wrap_future(asked))

    async def _fetch_pod(self, pod: Pod) -> None:
        def is_known() -> bool:
            return bool(self.find(pod)) if pod.uid else (pod.namespace, pod.name) in self.view.pods

        if is_known():
            return
        context = self._context
        where = {"namespace": pod.namespace, "timeout_s": FETCH_DEADLINE_S}
        asked = self._fetcher.submit(context.api.find, POD, quote(pod.name, safe=""), **where)
        whole = await asyncio.wrap_future(asked)
        is_here = whole and whole["spec"].get("nodeName") == context.options.node_name
        if whole and is_here and not is_known():  # else the watch has been, and may know better
            self._take(whole)

    def _take(self, whole: Json) -> None:
        if one := read_pod(whole):
            self.view.take_fetched(one)

    # --- For the operator ---

    def unready(self) -> str:
        if troubles := self.view.troubles.serious():
            return "; ".join(troubles)
        if not self._has_heard_all():
            return "not yet in step with the API server"
        return "" if self.view.node else f"there is no Node {self._context.options.node_name}"

    def problems(self) -> list[str]:
        rejected = (problem for problems in self.view.problems.values() for problem in problems)
        return [*rejected, *self._dra.problems()]

    def statuses(self) -> list[FeatureStatus]:
        context = self._context
        troubles = self.view.troubles
        reasons = dict.fromkeys(_FEATURES, "")
        if not context.options.reports_metrics:
            reasons["NodeMetricReport"] = "--enable-node-metric-report is off"
        if not context.local.node.options.gates.allow("NodeTopologyReport"):
            reasons["NodeTopologyReport"] = "its gate is off"
        if context.options.local_manager is Mode.OFF:
            reasons["LocalManager"] = "--local-manager is off"
        elif context.neighbours and not context.is_manager:
            reasons["LocalManager"] = "it is left to koord-manager"
        waiting = "" if context.may_write else self.unready() or "nothing is written just now"
        return [
            FeatureStatus.off(name, "api", reason)
            if reason
            else FeatureStatus(name, "api", troubles.of(name) or waiting, action="reporting")
            for name, reason in reasons.items()
        ]

    @property
    def writes(self) -> int:
        return self._context.api.writes

    # --- Running ---

    def _has_heard_all(self) -> bool:
        has_heard = self.view.heard >= {POD, NODE, CONFIG_MAP} and self.view.has_heard_of_dra
        return has_heard and self._context.neighbours is not None

    async def settled(self) -> None:
        """Return once the cluster has answered, one way or the other."""
        while not (self._has_heard_all() or self.view.troubles.serious()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def run(self) -> None:
        options = self._context.options
        own = f"metadata.name={options.node_name}"
        subscriptions = [
            Subscription(POD, f"spec.nodeName={options.node_name}"),
            Subscription(CONFIG_MAP, f"metadata.name={options.config_map}", options.namespace),
            *(Subscription(resource, own) for resource in (NODE, NODE_SLO, DEVICE)),
        ]
        with ExitStack() as stack:
            for wanted in subscriptions:
                stack.callback(Watch(self._context.api, wanted, self.view).start())
            stack.callback(self._dra.watch.start())
            stack.callback(self._save)
            await asyncio.gather(*self._tasks())

    def _tasks(self) -> Iterator[Coroutine[None, None, None]]:
        context = self._context
        keep = self._context.keep
        publisher = self.publisher
        announcer = self._announcer
        yield keep("look for Koordinator", self._look_for_neighbours)
        yield keep("remember", self._save_changes)
        yield keep("follow DRA", self._dra.step)
        yield keep("measure", self._meter.step)
        yield keep("LocalManager", publisher.step)
        yield keep("NodeTopologyReport", TopologyReport(context, publisher).step)
        yield keep("DeviceReport", DeviceReport(context).step)
        yield keep("annotate pods", Annotator(context).step)
        yield keep("raise Events", announcer.step)
        if context.options.reports_metrics:
            yield keep("NodeMetricReport", MetricReport(context, self._meter).step)
        if context.options.ends_refused:
            yield keep("end refused pods", Rejector(context, announcer).step)

    async def _look_for_neighbours(self) -> None:
        """Their Leases and their marks on our objects outlast their outages.

        Koordinator is never forgotten. The cluster role is, once its Lease has been deleted.
        """
        context = self._context
        known = self._context.neighbours
        is_news = self.view.has_seen_manager and not (known and known.manager)
        if known == Neighbours(True, True) or not (is_news or time.monotonic() > self._ask_after_s):
            return
        leases = {role: await self._has_lease(name) for role, name in _LEASES.items()}
        for resource in (NODE_METRIC, NODE_SLO) if known is None else ():
            with suppress(ApiError):  # whatever is wrong, its watch or its report will say
                asked = context.find(resource, context.options.node_name)
                await self.view.take_answer(resource, asked)
        manager = bool(leases["manager"] or self.view.has_seen_manager or (known and known.manager))
        # Its chart installs both or neither. So if the manager's Lease is hidden from us, by
        # Koordinator's own RBAC or in another namespace, the scheduler's will be too.
        scheduler = leases["scheduler"] or (manager and not leases["manager"])
        seen = Neighbours(manager, scheduler or bool(manager and known and known.scheduler))
        self._ask_after_s = time.monotonic() + context.options.resync_s
        if seen != known:
            context.neighbours = seen
            for role in filter(lambda role: getattr(seen, role), _LEASES):
                log.info("koord-%s is in this cluster; what is set to auto is left to it", role)
            self._on_neighbours(seen)

    async def _has_lease(self, name: str) -> bool:
        try:
            return bool(
                await self._context.find(LEASE, name, namespace=self._context.options.namespace)
            )
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                return False
            raise

    async def _save_changes(self) -> None:
        self._save()

    def _save(self) -> None:
        context = self._context
        dra = self._dra.ownership
        state = self.view.revision, context.neighbours, context.local.node.dra
        if state != self._remembered:
            self._remembered = state
            content = self.view.to_remember()
            content.neighbours = context.neighbours
            content.dra_devices = list(dra.devices.values())
            content.dra_claims = dict(dra.claimed)
            self._remember(content)
