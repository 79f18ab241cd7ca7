"""Fill the cluster's state from the informers of nodes and pods."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.node_metric import read_metric
from koordlet.cluster.cache.pod_records import PodRecord, RecordedFields, read_record
from koordlet.cluster.context import Informers, LeaderContext, every
from koordlet.cluster.state import ClusterState
from koordlet.kube.informer import Informer
from koordlet.kube.resources import DEVICE, NODE, NODE_METRIC, POD, TOPOLOGY


class CacheController:
    def __init__(self, context: LeaderContext, state: ClusterState) -> None:
        self._clock = context.clock
        self._state = state
        self._awaited_pods: dict[str, asyncio.Event] = {}  # by UID
        client = context.client
        self.of_nodes: dict[str, Informer[Any]] = {
            resource.plural: Informer(
                client,
                every(resource),
                node_properties.slim_object,
                partial(state.set_object, resource.kind),
            )
            for resource in (TOPOLOGY, DEVICE, NODE)
        }
        self.of_nodes[NODE_METRIC.plural] = Informer(
            client, every(NODE_METRIC), read_metric, state.cache.set_metric
        )
        self.of_pods: Informers = {
            POD.plural: Informer(
                client,
                replace(every(POD, key="uid"), listed_as=RecordedFields),
                read_record,
                self._set_pod,
                on_list=state.keep_only,
                is_unseen_until_synced=True,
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

    def _set_pod(self, uid: str, record: PodRecord | None) -> None:
        self._state.set_pod(uid, record)
        if reported := self._awaited_pods.get(uid):
            reported.set()
