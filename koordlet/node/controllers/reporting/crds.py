"""Keep the node's NodeMetric, NodeResourceTopology and Device current."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import msgspec

from koordlet.control.worker import Worker
from koordlet.kube import device_object, fields
from koordlet.kube.client import ApiError, Json
from koordlet.kube.resources import DEVICE, NODE_METRIC, TOPOLOGY, Resource
from koordlet.model.cluster import UsageReport
from koordlet.model.manifests import objects
from koordlet.model.node_status import SUMMARY_KEY, NodeSummary
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.controllers.reporting import node_metric, topology_object
from koordlet.node.controllers.reporting.node_resources import NodeResourceController, UsageMeter
from koordlet.sched.inventory import effective_inventory

_NO_TIME = datetime.fromtimestamp(0, UTC)


def empty_object(resource: Resource, node: Json) -> Json:
    """Return an empty object that the Node owns, so that it is deleted with the Node."""
    name = node["metadata"]["name"]
    uid = node["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}
    metadata = {"name": name, "ownerReferences": [owner]}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}


class MetricReport:
    def __init__(
        self, context: ClusterContext, meter: UsageMeter, summarize: Callable[[], NodeSummary]
    ) -> None:
        self._summarize = summarize
        self._context = context
        self._meter = meter
        self._worker = Worker()  # going through every pod would hold up a hook
        self._sent: UsageReport | None = None
        self._live: Json | None = None

    async def step(self) -> None:
        context = self._context
        report = self._meter.latest
        if not (context.may_write and context.objects.node and report) or report is self._sent:
            return
        name = context.options.node_name
        live = self._live
        self._live = None
        live = live or await context.client.find(NODE_METRIC, name)
        if live is None:
            if context.koordinator and context.koordinator.manager and not context.is_manager:
                raise ApiError(
                    "koord-manager has made no NodeMetric for this node", lacks_kind=True
                )
            live = await context.client.call(
                "create", NODE_METRIC, body=empty_object(NODE_METRIC, context.objects.node)
            )
        now = datetime.now(UTC) - timedelta(seconds=self._meter.age_s)
        status = await self._worker.run(
            node_metric.status_of, report, context.store.node.inventory, now
        )
        if not (context.koordinator and context.koordinator.manager):  # Its CRD lacks the field.
            interval_s = context.colocation.metric_report_interval_seconds or 0
            summary = msgspec.structs.replace(self._summarize(), report_interval_seconds=interval_s)
            status[SUMMARY_KEY] = msgspec.to_builtins(summary)
        patch = {"status": fields.replacement(live.get("status") or {}, status)}
        try:
            live = await context.client.call("patch", NODE_METRIC, name, patch, part="status")
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND and not error.lacks_kind:
                return  # it has been deleted; the next step makes it again
            raise
        self._sent = report
        self._live = live
        context.objects.set_object(NODE_METRIC, live)  # its spec, which so needs no watch


class _SharedReport:
    """A report in an object that others edit too.

    It is read when our part changes, and at resyncs.
    """

    def __init__(self, context: ClusterContext, resource: Resource) -> None:
        self._context = context
        self._resource = resource
        self._inputs: object = None
        self._due_s = 0.0

    async def _update(
        self, inputs: object, update: Callable[[Json], Json], *, create: bool
    ) -> None:
        context = self._context
        resource = self._resource
        name = self._context.options.node_name
        if not context.objects.node or (
            inputs == self._inputs and self._context.clock.now_s() < self._due_s
        ):
            return
        if (live := await context.client.find(resource, name)) is None:
            blank = empty_object(resource, context.objects.node)
            content = fields.difference({}, update(blank))
            body = blank | content | {"metadata": blank["metadata"] | content["metadata"]}
            if create:
                await context.client.call("create", resource, body=body)
        elif patch := fields.difference(live, update(live)):
            # Lists are replaced whole, so nobody may have changed one since we read it.
            version = {"resourceVersion": live["metadata"]["resourceVersion"]}
            patch["metadata"] = patch.get("metadata", {}) | version
            await context.client.call("patch", resource, name, patch)
        self._inputs = inputs
        self._due_s = self._context.clock.now_s() + context.options.resync_s


class TopologyReport(_SharedReport):
    def __init__(self, context: ClusterContext, resources: NodeResourceController) -> None:
        super().__init__(context, TOPOLOGY)
        self._resources = resources
        self._made_from: object = None
        self._wanted: Json = {}

    async def step(self) -> None:
        context = self._context
        node = self._context.store.node
        offer = self._resources.offer
        # Until the runtime has listed its pods, the pools may have CPUs that are pinned.
        if not (context.may_write and context.store.knows_pods):
            return
        if node.options.gates.allow("NodeTopologyReport"):
            if node != self._made_from:
                self._made_from = node
                self._wanted = objects.topology_object(node, context.options.node_name)
            wanted = self._wanted
            batch = offer.zones if offer else None
            await self._update(
                (wanted, batch),
                lambda live: topology_object.updated(live, wanted, batch),
                create=True,
            )


class DeviceReport(_SharedReport):
    def __init__(self, context: ClusterContext) -> None:
        super().__init__(context, DEVICE)

    async def step(self) -> None:
        context = self._context
        node = self._context.store.node
        name = self._context.options.node_name
        gates = node.options.gates
        is_on = gates.allow("Accelerators") or gates.allow("RDMADevices") or node.discovered.devices
        if not (context.may_write and node.discovered.is_scanned and is_on):
            return

        def update(live: Json) -> Json:
            unedited = replace(node, policy=replace(node.policy, devices=()))
            bare = objects.device_object(
                replace(node, inventory=effective_inventory(unedited)), name, _NO_TIME
            )
            return device_object.updated(
                live, objects.device_object(node, name, datetime.now(UTC)), bare
            )

        inputs = node.inventory, context.objects.good.get(DEVICE.kind)
        await self._update(inputs, update, create=bool(node.inventory.devices))
