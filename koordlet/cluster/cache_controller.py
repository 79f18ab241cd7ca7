"""Fill the cluster's state from the informers of nodes and pods."""

import asyncio
from functools import partial
from typing import Any

from koordlet.cluster.census import Census
from koordlet.cluster.context import Informers, LeaderContext, every
from koordlet.cluster.placing import load, sites
from koordlet.cluster.placing.records import Record, read_record
from koordlet.kube.informer import Informer
from koordlet.kube.resources import DEVICE, NODE, NODE_METRIC, POD, TOPOLOGY


class CacheController:
    def __init__(self, context: LeaderContext, census: Census) -> None:
        self._clock = context.clock
        self._census = census
        self._awaited_pods: dict[str, asyncio.Event] = {}  # by UID
        client = context.client
        self.of_nodes: dict[str, Informer[Any]] = {
            resource.plural: Informer(
                client, every(resource), sites.essence, partial(census.set_object, resource.kind)
            )
            for resource in (TOPOLOGY, DEVICE, NODE)
        }
        self.of_nodes[NODE_METRIC.plural] = Informer(
            client, every(NODE_METRIC), load.read_metric, census.books.set_metric
        )
        self.of_pods: Informers = {
            POD.plural: Informer(
                client, every(POD, key="uid"), read_record, self._set_pod, on_list=census.keep_only
            )
        }

    async def wait_for_pod(self, uid: str, timeout_s: float) -> None:
        """Return when the informer next reports this pod, or after the timeout."""
        reported = self._awaited_pods.setdefault(uid, asyncio.Event())
        try:
            await self._clock.sleep(timeout_s, until=reported)
        finally:
            if self._awaited_pods.get(uid) is reported:
                del self._awaited_pods[uid]

    def _set_pod(self, uid: str, record: Record | None) -> None:
        self._census.set_pod(uid, record)
        if reported := self._awaited_pods.get(uid):
            reported.set()
