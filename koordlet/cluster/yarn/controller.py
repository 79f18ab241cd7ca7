"""Tell each NodeManager what the pods leave free, and each Node what YARN is using."""

import logging
import math
from collections.abc import AsyncIterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from koordlet.api import keys
from koordlet.cluster.context import Informers, LeaderContext, every
from koordlet.cluster.state import ClusterState
from koordlet.cluster.yarn import shares
from koordlet.cluster.yarn.client import NodeManager, ResourceManagers, YarnError
from koordlet.cluster.yarn.shares import NodeManagerId, YarnNode, YarnResources
from koordlet.control.backoff import Backoff
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube.client import ApiError, unless_overtaken
from koordlet.kube.informer import Informer
from koordlet.kube.resources import NODE

log = logging.getLogger(__name__)

_POLL_S = 2
_AT_NEXT_POLL = Backoff(first_s=_POLL_S, longest_s=_POLL_S, jitter=0)
_LINGER_S = 10  # before less is reported: YARN's containers come and go by the second
_REJOIN_S = 600  # how long YARN itself waits for a silent NodeManager
_NO_NODE_MANAGER = NodeManagerId("", "")


@dataclass(frozen=True, slots=True)
class YarnOptions:
    clusters: Mapping[str, Sequence[str]]  # the ResourceManagers' URLs, by cluster id
    user: str

    def cluster_of(self, address: NodeManagerId) -> str:
        """Return a NodeManager's cluster. If there is only one, either side may omit its id."""
        if len(self.clusters) == 1 and (not address.cluster or "" in self.clusters):
            return next(iter(self.clusters))
        return address.cluster


class YarnController:
    """Finds each node's NodeManager, and runs a `_ClusterController` for each YARN cluster."""

    def __init__(self, context: LeaderContext, state: ClusterState, options: YarnOptions) -> None:
        self.context = context
        self.state = state
        self.options = options
        self.nodes = Informer(context.client, every(NODE), shares.read_yarn_node)
        self.informers: Informers = {"yarn-nodes": self.nodes}
        self._unknown_clusters: set[str] = set()

    @asynccontextmanager
    async def running(self, parent: Supervisor) -> AsyncIterator[None]:
        """Run the loops on a supervisor of their own, which stops before the session closes."""
        async with (
            aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session,
            Supervisor(parent.clock, parent.health) as supervisor,
        ):
            for cluster, urls in self.options.clusters.items():
                client = ResourceManagers(session, urls, self.options.user)
                _ClusterController(self, cluster, client).start(supervisor)
            yield

    def node_managers(self) -> dict[str, NodeManagerId]:
        """Return each node's NodeManager. Of pods that claim one node or id, the oldest counts."""
        state = self.state
        by_node = {name: node.address for name, node in self.nodes.objects.items() if node.address}
        known = set(by_node.values())
        records = map(state.records.__getitem__, state.node_managers)
        for record in sorted(records, key=lambda record: (record.created_s, record.uid)):
            address = shares.address_in(record.annotations)
            if record.is_staying and address and address not in known:
                known.add(by_node.setdefault(record.pod.node, address))
        unknown = set(map(self.options.cluster_of, known)) - self.options.clusters.keys()
        for cluster in unknown - self._unknown_clusters:
            log.warning("YARN: --yarn-resource-managers has none for the cluster %r", cluster)
        self._unknown_clusters = unknown
        return by_node


class _ClusterController:
    """Polls one cluster's ResourceManager, and then reconciles each node against its answer."""

    def __init__(self, yarn: YarnController, cluster: str, client: ResourceManagers) -> None:
        self._yarn = yarn
        self._context = yarn.context
        self._cluster = cluster
        self._client = client
        self._queue = WorkQueue[str](yarn.context.clock, _AT_NEXT_POLL)  # of nodes' names
        self._polled: Mapping[str, NodeManager] | None = None  # by node id; None while YARN is down
        self._expected: Mapping[str, NodeManagerId] = {}  # by node
        self._expected_ids: Set[NodeManagerId] = set()
        self._reported_s: dict[str, float] = {}  # when each Node's report was last not too high
        self._missing_since_s: dict[tuple[str, object], float] = {}  # by node and epoch

    def start(self, supervisor: Supervisor) -> None:
        suffix = f"-{self._cluster}" if self._cluster else ""
        supervisor.periodic(f"poll-yarn{suffix}", _POLL_S, self._poll, backoff=_AT_NEXT_POLL)
        supervisor.controller(
            f"yarn-nodes{suffix}",
            self._queue,
            self._reconcile,
            lambda name: f"YARN's share of {name}",
        )

    async def _poll(self) -> None:
        is_up = self._context.metrics.yarn_up
        try:
            self._polled = await self._client.nodes()
        except YarnError as error:
            self._polled = None
            is_up.labels(self._cluster).set(0)
            raise YarnError(f"YARN: {error}; what YARN last held stays reserved") from None
        is_up.labels(self._cluster).set(1)
        self._expected = self._yarn.node_managers()
        self._expected_ids = set(self._expected.values())
        nodes = self._yarn.nodes.objects.items()
        self._queue.add(*self._expected, *(name for name, node in nodes if node.taken is not None))

    async def _reconcile(self, name: str) -> None:
        if self._polled is None or not (node := self._yarn.nodes.objects.get(name)):
            return
        address = self._expected.get(name) or node.taken_by
        if node.taken_by and node.taken_by not in self._expected_ids:
            address = node.taken_by  # its pod has gone, and what it still runs is still reported
        if self._yarn.options.cluster_of(address or _NO_NODE_MANAGER) != self._cluster:
            return
        is_expected = self._expected.get(name) == address
        if not address:
            await self._report(name, node, _NO_NODE_MANAGER, None)
        elif manager := self._polled.get(address.node_id):
            self._missing_since_s.pop((name, self._client.epoch), None)
            try:
                await self._report(name, node, address, manager.used)
            except ApiError:
                await self._resize(name, node, address, manager, is_expected=is_expected)
                raise
            await self._resize(name, node, address, manager, is_expected=is_expected)
        elif self._is_given_up(name, is_expected=is_expected):
            await self._report(name, node, address, None)

    def _is_given_up(self, name: str, *, is_expected: bool) -> bool:
        """Return whether a NodeManager has been missing for long enough to count as gone.

        A ResourceManager that has just taken over has yet to hear of the NodeManagers.
        """
        now_s = self._context.clock.now_s()
        since_s = self._missing_since_s.setdefault((name, self._client.epoch), now_s)
        return now_s > since_s + (_REJOIN_S if is_expected else _LINGER_S)

    async def _report(
        self, name: str, node: YarnNode, address: NodeManagerId, used: YarnResources | None
    ) -> None:
        """Write what YARN uses on the Node. A rise is written at once, and a fall after a while."""
        now_s = self._context.clock.now_s()
        if used == node.taken and (used is None or node.taken_by == address):
            self._reported_s[name] = now_s
            return
        is_less = used is not None and node.taken is not None and used.within(node.taken)
        if is_less and now_s < self._reported_s.get(name, -math.inf) + _LINGER_S:
            return
        self._reported_s[name] = now_s
        annotations = {keys.THIRD_PARTY_ALLOCATIONS: shares.annotation_for(node, address, used)}
        patch = {"metadata": {"resourceVersion": node.version, "annotations": annotations}}
        with unless_overtaken():
            await self._context.client.call("patch", NODE, name, patch, part="status")

    async def _resize(
        self,
        name: str,
        node: YarnNode,
        address: NodeManagerId,
        manager: NodeManager,
        *,
        is_expected: bool,
    ) -> None:
        """Give a NodeManager what the pods leave, or nothing if it should not be on this node."""
        size = YarnResources()
        if is_expected:
            placed_pods = self._yarn.state.cache.pods_on(name).values()
            size = shares.capacity(
                node, (placed.pod.requirements.requests for placed in placed_pods)
            )
        if manager.is_running and manager.capacity != size:
            await self._client.resize(address.node_id, size)
            log.info("YARN on %s has %d vcores and %d MiB", name, *size)
