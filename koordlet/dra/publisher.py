"""Keep the node's ResourceSlices current."""

from dataclasses import replace

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.dra import DRIVER_OF, Driver
from koordlet.api.resource_claims import read_slice
from koordlet.dra import slices
from koordlet.dra.metrics import DraMetrics
from koordlet.kube import own_slices
from koordlet.kube.client import Json
from koordlet.kube.resources import RESOURCE_SLICE, SERVER_VERSION
from koordlet.model.allocation import Allocation
from koordlet.model.node import NodeState
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.controllers.reporting.crds import empty_object
from koordlet.sched import results

_EXTENDED_RESOURCES = {
    DeviceType.GPU: (keys.GPU, keys.GPU_CORE, keys.GPU_RATIO),
    DeviceType.RDMA: (DeviceType.RDMA.definition.resource,),
}


class SlicePublisher:
    """With DRA off, it only withdraws the slices."""

    def __init__(self, context: ClusterContext, metrics: DraMetrics) -> None:
        self._context = context
        self._metrics = metrics
        self._name = context.options.node_name
        self._inputs: object = None
        self._published: object = None
        self.sharing: slices.Sharing | None = None  # None until the server has been asked
        self.counts: dict[Driver, int] | None = None  # of devices, once the slices are current

    def still_advertised(self) -> dict[Driver, str]:
        """Return, by driver, an extended resource that the Node must lose first."""
        node = self._context.store.node
        return {
            DRIVER_OF[kind]: name
            for kind, names in _EXTENDED_RESOURCES.items()
            for name in names
            if node.listing.allocatable.get(name) and name not in node.plugins.served
        }

    async def step(self) -> None:
        context = self._context
        store = context.store
        knows_holders = store.knows_pods or context.objects.pods_listed.is_set()
        if not (context.may_write and knows_holders and store.node.discovered.is_scanned):
            return
        changes = context.objects.slice_changes
        inputs = store.node, changes, store.knows_pods or store.api_pods.revision
        if inputs == self._inputs:
            return
        if (self._content(), changes) != self._published:
            self._published = await self._publish(), changes
        self._inputs = inputs

    def _drivers(self) -> list[Driver]:
        """Return the drivers that are to have slices."""
        held_up = self.still_advertised()
        is_on = self._context.store.node.options.dra
        return [driver for driver in Driver if is_on and driver not in held_up]

    def _content(self) -> object:
        """Return all that the specs are made from. To make them takes 10 ms on a large machine."""
        node = self._with_holders()
        sharing = self.sharing or slices.Sharing.OFF
        names = {d: list(slices.published_offers(d, node, sharing)) for d in self._drivers()}
        return names, sharing, node.inventory, node.host

    def _specs(self, driver: Driver) -> list[Json]:
        if driver not in self._drivers():
            return []
        sharing = self.sharing or slices.Sharing.OFF
        return slices.slice_specs(driver, self._with_holders(), self._name, sharing)

    def _with_holders(self) -> NodeState:
        """Until the runtime has listed its pods, take pods' annotations for what they hold."""
        store = self._context.store
        node = store.node
        if store.knows_pods:
            return node
        ledger = dict(node.ledger)
        for pod in (api_pod.pod for api_pod in store.api_pods if not api_pod.is_finished):
            named = replace(pod, placement=pod.placement.as_written_back or pod.placement)
            if named.placement.has_results:
                cpus = named.placement.status.cpuset
                grants = results.named_grants(named, (), node)
                ledger.setdefault(pod.uid, Allocation(pod.title, cpus=cpus, devices=grants))
        return replace(node, ledger=ledger)

    async def _publish(self) -> object:
        """Write what differs, and return the `_content` that the server then has."""
        # A fresh list, as the informer may not have our last writes yet.
        listed = await own_slices.list_on(self._context.client, self._name)
        live = {
            driver: {s["metadata"]["name"]: s for s in listed if s["spec"]["driver"] == driver}
            for driver in Driver
        }
        node = self._context.store.node
        has_cards = node.options.dra and node.inventory.by_type[DeviceType.GPU]
        is_unknown = self.sharing is None
        gpus = self._specs(Driver.GPU)
        if has_cards and (is_unknown or not self._is_current(Driver.GPU, live[Driver.GPU], gpus)):
            self.sharing = await self._probe_sharing()
        content = self._content()
        wanted = {driver: self._specs(driver) for driver in Driver}
        for driver, specs in wanted.items():
            if not self._is_current(driver, live[driver], specs):
                await self._write_pool(driver, live[driver], specs)
        self.counts = {
            d: sum(len(spec["devices"]) for spec in specs) for d, specs in wanted.items()
        }
        for driver, count in self.counts.items():
            self._metrics.published.labels(driver).set(count)
        return content

    def _by_name(self, driver: Driver, specs: list[Json]) -> dict[str, Json]:
        return {slices.slice_name(self._name, driver, n): spec for n, spec in enumerate(specs)}

    def _is_current(self, driver: Driver, live: dict[str, Json], specs: list[Json]) -> bool:
        """Compare what the specs mean. The server rewrites a quantity in its own shortest form."""
        wanted = self._by_name(driver, specs)
        pools = [resource_slice["spec"]["pool"] for resource_slice in live.values()]
        return (
            live.keys() == wanted.keys()
            and len({pool["generation"] for pool in pools}) <= 1
            and all(pool["resourceSliceCount"] == len(specs) for pool in pools)
            and all(
                live[name]["spec"].get("devices") == spec["devices"]
                or read_slice(live[name]).devices == read_slice({"spec": spec}).devices
                for name, spec in wanted.items()
            )
        )

    async def _write_pool(self, driver: Driver, live: dict[str, Json], specs: list[Json]) -> None:
        """Write every slice with a new generation. The scheduler ignores those of older ones."""
        client = self._context.client
        generation = 1 + max((s["spec"]["pool"]["generation"] for s in live.values()), default=0)
        wanted = self._by_name(driver, specs)
        for name, spec in wanted.items():
            spec = spec | {"pool": spec["pool"] | {"generation": generation}}
            if name in live:
                await client.call("patch", RESOURCE_SLICE, name, {"spec": spec})
            else:
                await client.call("create", RESOURCE_SLICE, body=self._object(name, spec))
        for name in live.keys() - wanted.keys():
            await own_slices.delete(client, live[name])

    async def _probe_sharing(self) -> slices.Sharing:
        """Ask by a dry run. A server that has the feature off drops its field without an error."""
        pool = {"name": self._name, "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": "probe", "allowMultipleAllocations": True}]
        spec = {"driver": Driver.GPU, "nodeName": self._name, "pool": pool, "devices": devices}
        body = self._object("koordlet-probe", spec)
        client = self._context.client
        answer = await client.call("create", RESOURCE_SLICE, body=body, query={"dryRun": "All"})
        if not answer["spec"]["devices"][0].get("allowMultipleAllocations"):
            return slices.Sharing.OFF
        is_1_34 = (await client.call("get", SERVER_VERSION))["minor"].startswith("34")
        return slices.Sharing.FREE_CARDS_FIRST if is_1_34 else slices.Sharing.ON

    def _object(self, name: str, spec: Json) -> Json:
        assert self._context.objects.node
        blank = empty_object(RESOURCE_SLICE, self._context.objects.node)
        return blank | {"metadata": blank["metadata"] | {"name": name}, "spec": spec}
