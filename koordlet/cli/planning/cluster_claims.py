"""Allocate pods' claims in a plan for a cluster, as kube-scheduler does."""

from dataclasses import replace

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.dra import Driver
from koordlet.api.errors import RefusedError
from koordlet.api.resource_claims import ResourceClaim
from koordlet.cli.planning.claims import DescribedClaims, Json, slices_of
from koordlet.cli.planning.inputs import PlanInputs
from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.quota.claims import driver_of_class, summarize_slice
from koordlet.cluster.state import ClusterState
from koordlet.model.manifests.objects import TOPOLOGY_KIND
from koordlet.model.node import Options
from koordlet.qos import claimed

_BY_DRA = {*keys.ANY_GPU, DeviceType.RDMA.definition.resource}


class ClusterClaims:
    def __init__(self, inputs: PlanInputs, *, is_dra_on: bool) -> None:
        self._described = described = DescribedClaims(inputs)
        self._catalog = described.catalog
        # A dump's slices say which nodes have DRA on. Without any, all nodes have or none has.
        self._converts = not described.has_own_slices and (is_dra_on or described.needs_own_drivers)
        self._before: dict[str, list[ResourceClaim]] = {}  # unallocated, by the pod's UID
        self._of_pod: dict[str, list[ResourceClaim]] = {}
        self.warnings: dict[str, list[str]] = {}

    # --- Building the state ---

    def convert(self, name: str, objects: dict[str, Json], options: Options) -> dict[str, Json]:
        """Publish a node's devices, and return its objects as they would be with DRA on."""
        if not self._converts:
            return objects
        node = objects["Node"]
        reports = objects.get(TOPOLOGY_KIND), objects.get("Device")
        with_dra = replace(options, dra=True)
        state = node_properties.hardware_of(node["metadata"], *reports, with_dra).state
        self._described.slices += slices_of(state, name)
        amounts = node["status"].get("allocatable") or {}
        kept = {key: amount for key, amount in amounts.items() if key not in _BY_DRA}
        others = {kind: obj for kind, obj in objects.items() if kind != "Device"}
        return others | {"Node": node | {"status": {"allocatable": kept}}}

    def fill(self, state: ClusterState) -> None:
        self._state = state
        self._catalog.set_slices(self._described.slices)
        for name, device_class in self._catalog.classes.items():
            state.set_device_class(name, driver_of_class(device_class))
        for number, spec in enumerate(self._described.slices):
            state.set_slice(str(number), summarize_slice(spec))
        for claim in self._catalog.claims.values():
            state.set_claim(claim.metadata.uid, claim)

    def with_claims(self, record: PodRecord) -> PodRecord:
        """Make a waiting pod's claims from their templates. Raises RefusedError."""
        named = self._described.named(record.pod.name, record.resource_claims)
        warnings = self.warnings.setdefault(record.uid, [])
        self._of_pod[record.uid] = self._described.of_pod(record.pod.namespace, named, warnings)
        for claim in self._of_pod[record.uid]:
            self._state.set_claim(claim.metadata.uid, claim)
        return replace(record, resource_claims=named)

    # --- For the simulation ---

    def refusal(self, record: PodRecord, node: str) -> str:
        try:
            claims = self._catalog.propose(self.claims_of(record.uid), node)
        except RefusedError as error:
            return str(error)
        # The scheduler does not check this. The node does, and the pod would never start.
        cores = {(r.pool, r.device) for c in claims for r in c.results if r.driver == Driver.CPU}
        devices = self._catalog.devices_on(node) if cores else ()
        threads = (d.attributes[f"{Driver.CPU}/threads"] for d in devices if d.key[1:] in cores)
        pod = replace(
            record.pod.requirements.pod, namespace=record.pod.namespace, name=record.pod.name
        )
        return claimed.request_objection(pod, sum(n for n in threads if isinstance(n, int)))

    def allocate(self, record: PodRecord, node: str) -> None:
        claims = self.claims_of(record.uid)
        self._before[record.uid] = [claim for claim in claims if not claim.status.allocation]
        self._put(self._catalog.propose(claims, node))

    def release(self, record: PodRecord) -> None:
        self._put(self._before.pop(record.uid, []))

    def _put(self, claims: list[ResourceClaim]) -> None:
        for claim in claims:
            self._catalog.put(claim)
            self._state.set_claim(claim.metadata.uid, claim)

    # --- For the report ---

    def claims_of(self, uid: str) -> list[ResourceClaim]:
        return [self._catalog.claims[claim.key] for claim in self._of_pod.get(uid, ())]

    def gpu_shares(self) -> list[int]:
        """Return the percentage that is allocated of each GPU in our slices."""
        cards = (device for device in self._catalog.devices() if device.driver == Driver.GPU)
        return list(map(self._catalog.used_percent, cards))
