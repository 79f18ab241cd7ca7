"""ResourceClaims in `plan`: which claims each pod has, and which devices there are for them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from koordlet.api.dra import OWN_DRIVERS, Driver
from koordlet.api.errors import RefusedError, suggest
from koordlet.api.parsing.decode import decode
from koordlet.api.resource_claims import (
    ClaimKey,
    ClaimSpec,
    DeviceClassSpec,
    ResourceClaim,
    SliceSpec,
    read_claim,
    read_device_class,
    read_slice,
)
from koordlet.cli.planning.inputs import PlanInputs, within
from koordlet.dra import slices
from koordlet.model.dra.pod_claims import PodClaim
from koordlet.model.manifests.replicas import Key
from koordlet.model.node import NodeState
from koordlet.sched.claims.catalog import ClaimCatalog

Json = dict[str, Any]


def _own_class(driver: Driver) -> DeviceClassSpec:
    """Return the DeviceClass that the chart has for a driver."""
    selector = {"cel": {"expression": f'device.driver == "{driver}"'}}
    return read_device_class({"spec": {"selectors": [selector]}})


def slices_of(node: NodeState, name: str) -> list[SliceSpec]:
    """Return what a node's daemon would publish, in a cluster that has consumable capacity."""
    specs = (spec for d in Driver for spec in slices.slice_specs(d, node, name, slices.Sharing.ON))
    return [read_slice({"spec": spec}) for spec in specs]


class DescribedClaims:
    """The claims, templates, classes and slices in the files."""

    def __init__(self, inputs: PlanInputs) -> None:
        self.slices: list[SliceSpec] = []
        self._templates: dict[ClaimKey, ClaimSpec] = {}
        self._classes = {driver.value: _own_class(driver) for driver in Driver}
        self.catalog = ClaimCatalog(self._classes)
        for key, (file, manifest) in inputs.about_dra.items():
            warnings: list[str] = []
            with within(f"{file}: {manifest}"):
                self._add(key, manifest.body, warnings)
            inputs.warnings += (f"{file}: {manifest}: {warning}" for warning in warnings)

    def _add(self, key: Key, obj: Mapping[str, Any], warnings: list[str]) -> None:
        spec = decode(obj.get("spec") or {}, dict[str, Any], path="spec")
        if key.kind == "DeviceClass":
            self._classes[key.name] = read_device_class(obj)
        elif key.kind == "ResourceSlice":
            self.slices.append(read_slice(obj))
        elif key.kind == "ResourceClaim":
            decode(spec, ClaimSpec, warnings, "spec")  # a misspelt key would loosen the claim
            self.catalog.put(_named(read_claim(obj), key.namespace, key.name))
        else:
            made = decode(spec.get("spec") or {}, ClaimSpec, warnings, "spec.spec")
            self._templates[key.namespace, key.name] = made

    @property
    def has_own_slices(self) -> bool:
        return any(spec.driver in OWN_DRIVERS for spec in self.slices)

    @property
    def needs_own_drivers(self) -> bool:
        """Whether any claim's class names one of our drivers, so that DRA is taken to be on."""
        specs = (*self._templates.values(), *(claim.spec for claim in self.catalog.claims.values()))
        classes = (self.catalog.classes.get(name) for spec in specs for name in _class_names(spec))
        return any(
            driver in selector.cel.expression
            for device_class in filter(None, classes)
            for selector in device_class.selectors
            for driver in Driver
        )

    def named(self, pod_name: str, claims: Iterable[PodClaim]) -> tuple[PodClaim, ...]:
        """Give a name to each claim that is yet to be made from its template."""
        return tuple(c._replace(name=c.name or f"{pod_name}-{c.entry}") for c in claims)

    def of_pod(
        self, namespace: str, claims: Iterable[PodClaim], warnings: list[str]
    ) -> list[ResourceClaim]:
        """Return the claims that can be planned, and warn of the others. Raises RefusedError."""
        found = {}
        for named in claims:
            claim = self.catalog.claims.get((namespace, named.name)) or self._made(namespace, named)
            if claim.status.allocation or not (unknown := self._unknown_classes(claim.spec)):
                found[claim.key] = claim
            else:
                lack = f"the files have no DeviceClass {unknown[0]}"
                warnings.append(f"claim {named.name} is not checked: {lack}")
        return list(found.values())

    def _made(self, namespace: str, named: PodClaim) -> ResourceClaim:
        if (spec := self._templates.get((namespace, named.template))) is not None:
            self.catalog.put(claim := _named(ResourceClaim(spec=spec), namespace, named.name))
            return claim
        kind = "ResourceClaimTemplate" if named.template else "ResourceClaim"
        name = named.template or named.name
        known = self._templates if named.template else self.catalog.claims
        hint = suggest(name, (other for home, other in known if home == namespace))
        raise RefusedError(f"the files have no {kind} {namespace}/{name}{hint}")

    def _unknown_classes(self, spec: ClaimSpec) -> list[str]:
        """Return the classes that may be another driver's. A near miss of ours is a mistake."""
        classes = self.catalog.classes
        unknown = [name for name in _class_names(spec) if name not in classes]
        return [] if any(suggest(name, classes, 0.85) for name in unknown) else unknown


def _class_names(spec: ClaimSpec) -> list[str]:
    requests = spec.devices.requests
    return [way.device_class_name for request in requests for way in request.alternatives]


def _named(claim: ResourceClaim, namespace: str, name: str) -> ResourceClaim:
    uid = claim.metadata.uid or f"{namespace}_{name}"
    return replace(claim, metadata=replace(claim.metadata, namespace=namespace, name=name, uid=uid))


def claims_json(claims: Sequence[ResourceClaim]) -> list[Json]:
    """Return allocated claims in the shape in which `explain` prints prepared ones."""
    devices: dict[tuple[str, str], list[str]] = {}
    for claim in claims:
        for result in claim.results:
            devices.setdefault((claim.metadata.name, result.driver), []).append(result.device)
    return [
        {"name": name, "driver": driver, "devices": names}
        for (name, driver), names in devices.items()
    ]
