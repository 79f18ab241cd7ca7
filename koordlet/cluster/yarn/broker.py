"""Tell each NodeManager what the pods leave, and each Node what YARN has taken."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import aiohttp

from koordlet.api import keys
from koordlet.cluster.census import Census
from koordlet.cluster.link import Link, unless_overtaken
from koordlet.cluster.metrics import Metrics
from koordlet.cluster.yarn import shares
from koordlet.cluster.yarn.client import Manager, ResourceManagers, YarnError
from koordlet.cluster.yarn.shares import Address, Host, Size
from koordlet.kube.client import NODE

log = logging.getLogger(__name__)

_POLL_S = 2
_LINGER_S = 10  # before less is reported: YARN's containers come and go by the second
_REJOIN_S = 600  # YARN's own patience with a silent NodeManager


@dataclass(frozen=True, slots=True)
class YarnOptions:
    clusters: Mapping[str, Sequence[str]]  # the ResourceManagers' URLs, by cluster id
    user: str


class Broker:
    def __init__(self, census: Census, link: Link, metrics: Metrics, options: YarnOptions) -> None:
        self._census = census
        self._link = link
        self._metrics = metrics
        self._options = options
        self.hosts: dict[str, Host] = {}  # by the Node's name
        self._enough_s: dict[str, float] = {}  # when each Node's report was last not too high
        self._missed_s: dict[tuple[str, object], float] = {}
        self._troubles: dict[str, str] = {}

    async def run(self) -> None:
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
            await asyncio.gather(
                *(
                    self._follow(cluster, ResourceManagers(session, urls, self._options.user))
                    for cluster, urls in self._options.clusters.items()
                )
            )

    async def _follow(self, cluster: str, managers: ResourceManagers) -> None:
        async def step() -> None:
            try:
                found = await managers.nodes()
            except YarnError as error:  # what the Nodes say stands, so it stays reserved
                self._metrics.yarn_up.labels(cluster).set(0)
                self._note(cluster, f"{error}; what YARN last held stays reserved")
                return
            self._metrics.yarn_up.labels(cluster).set(1)
            self._note(cluster, "")
            await self._share(cluster, managers, found)

        await self._link.troubles.keep(f"share with YARN {cluster}", step, _POLL_S)

    async def _share(
        self, cluster: str, managers: ResourceManagers, found: Mapping[str, Manager]
    ) -> None:
        placed = self._placed()
        current = {None, *placed.values()}
        for name, host in list(self.hosts.items()):
            # One whose pod has gone gets no more, and what it still runs is still reported.
            address = host.taken_by if host.taken_by not in current else None
            address = address or placed.get(name) or host.taken_by
            if not address:
                if host.taken is not None and cluster == self._cluster_of(Address("", "")):
                    await self._report(name, host, Address("", ""), None)
                continue
            if self._cluster_of(address) != cluster:
                continue
            if not (manager := found.get(address.node_id)):
                if self._is_given_up(name, managers, is_expected=placed.get(name) == address):
                    await self._report(name, host, address, None)
                continue
            self._missed_s.pop((name, managers.epoch), None)
            await self._report(name, host, address, manager.used)
            tenants = self._census.books.tenants(name).values()
            size = shares.capacity(host, (one.pod.demand.requests for one in tenants))
            size = size if placed.get(name) == address else Size()
            if manager.is_running and manager.capacity != size:
                await self._resize(managers, name, address, size)

    def _placed(self) -> dict[str, Address]:
        """Each node's NodeManager. Of pods that claim one node or one id, the oldest counts."""
        placed = {name: host.address for name, host in self.hosts.items() if host.address}
        known = set(placed.values())
        records = map(self._census.records.__getitem__, self._census.node_managers)
        for record in sorted(records, key=lambda one: (one.created_s, one.uid)):
            address = shares.address_in(record.notes)
            if record.is_staying and address and address not in known:
                known.add(placed.setdefault(record.pod.node, address))
        for address in known:
            is_lost = self._cluster_of(address) not in self._options.clusters
            text = f"--yarn-resource-managers has none for the cluster {address.cluster!r}"
            self._note(f"id {address.cluster}", text * is_lost)
        return placed

    def _cluster_of(self, address: Address) -> str:
        clusters = self._options.clusters
        is_only = len(clusters) == 1 and not (address.cluster and "" not in clusters)
        return next(iter(clusters)) if is_only else address.cluster

    def _is_given_up(self, name: str, managers: ResourceManagers, *, is_expected: bool) -> bool:
        """A ResourceManager that has just taken over has yet to hear of the NodeManagers."""
        since_s = self._missed_s.setdefault((name, managers.epoch), time.monotonic())
        return time.monotonic() > since_s + (_REJOIN_S if is_expected else _LINGER_S)

    async def _report(self, name: str, host: Host, address: Address, used: Size | None) -> None:
        now_s = time.monotonic()
        taken = host.taken
        if used == taken and (used is None or host.taken_by == address):
            self._enough_s[name] = now_s
            return
        is_less = used is not None and taken is not None and used.within(taken)
        if is_less and now_s < self._enough_s.get(name, -math.inf) + _LINGER_S:
            return
        self._enough_s[name] = now_s
        notes = {keys.THIRD_PARTY_ALLOCATIONS: shares.note_for(host, address, used)}
        patch = {"metadata": {"resourceVersion": host.version, "annotations": notes}}
        write = partial(self._link.call, "patch", NODE, name, patch, part="status")
        with unless_overtaken():
            await self._link.alone(f"YARN's share of {name}", write)

    async def _resize(self, managers: ResourceManagers, name: str, to: Address, size: Size) -> None:
        try:
            await managers.resize(to.node_id, size)
        except YarnError as error:
            self._note(f"node {name}", str(error))
        else:
            self._note(f"node {name}", "")
            log.info("YARN on %s has %d vcores and %d MiB", name, *size)

    def _note(self, about: str, trouble: str) -> None:
        if trouble != self._troubles.pop(about, ""):
            log.warning("YARN: %s", trouble or f"{about or 'it'} is in order again")
        if trouble:
            self._troubles[about] = trouble
