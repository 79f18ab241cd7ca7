"""Allocate and prepare pods' claims on a plan's one node, as the scheduler and the daemon do."""

import dataclasses

from msgspec.structs import replace

from koordlet.api import dra, keys
from koordlet.api.dra import OWN_DRIVERS, Driver
from koordlet.api.resource_claims import ClaimResult, ResourceClaim
from koordlet.cli.planning.claims import DescribedClaims, slices_of
from koordlet.cli.planning.inputs import PlanInputs
from koordlet.dra import preparation
from koordlet.model.allocation import ClaimedDevice
from koordlet.model.dra.holdings import claim_key
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.node.state import derived


class NodeClaims:
    def __init__(self, inputs: PlanInputs, node: NodeState, default_name: str) -> None:
        self._described = described = DescribedClaims(inputs)
        self._catalog = described.catalog
        objects = (inputs.about_node.get(kind) for kind in ("Node", "NodeResourceTopology"))
        self._name = next((found[1].name for found in objects if found), "") or default_name
        is_on = node.options.dra or described.needs_own_drivers
        options = dataclasses.replace(node.options, dra=is_on)
        self.node = derived.derive(dataclasses.replace(node, options=options))
        self.allocated: dict[str, list[ResourceClaim]] = {}  # by the pod's UID
        for held in node.ledger.values():  # the running daemon's
            if claim := held.claim:
                self._catalog.count((self._result(claim.driver, d) for d in claim.devices), 1)

    def named(self, pod: Pod) -> Pod:
        return dataclasses.replace(pod, claims=self._described.named(pod.name, pod.claims))

    def prepare(
        self, pod: Pod, node: NodeState, warnings: list[str]
    ) -> tuple[NodeState, list[ResourceClaim]]:
        """Return the pod's claims, and the node with them in its ledger. Raises RefusedError."""
        if not pod.claims:
            return node, []
        claims = self._described.of_pod(pod.namespace, pod.claims, warnings)
        others = [spec for spec in self._described.slices if spec.driver not in OWN_DRIVERS]
        self._catalog.set_slices(
            [*others, *slices_of(node, self._name)] if node.options.dra else others
        )
        allocated = self._catalog.propose(claims, self._name)
        for claim in allocated:
            for driver in sorted(OWN_DRIVERS.intersection(r.driver for r in claim.results)):
                held = preparation.allocation_for(Driver(driver), claim, node, self._name)
                held = replace(held, title=pod.title)
                node = derived.with_allocation(node, claim_key(driver, *claim.key), held)
                preparation.check(held, [pod], node)
        return node, allocated

    def commit(self, pod: Pod, allocated: list[ResourceClaim]) -> None:
        self.allocated[pod.uid] = allocated
        for claim in allocated:
            self._catalog.put(claim)

    def _result(self, driver: str, device: ClaimedDevice) -> ClaimResult:
        consumed = {}
        if device.grant and device.is_share:
            amounts = device.grant.resources
            consumed = {dra.MEMORY: amounts[keys.GPU_MEMORY], dra.CORES: amounts[keys.GPU_CORE]}
        return ClaimResult(
            device.request, driver, self._name, device.name, device.is_admin, consumed
        )
