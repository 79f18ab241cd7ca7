"""The ResourceClaims that a pod names, and which of its containers use each."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import field

from koordlet.api.parsing.decode import Shape, decode


class ClaimUser(NamedTuple):
    container: str
    request: str  # empty if the container uses all of the claim's requests


class PodClaim(NamedTuple):
    entry: str  # its name in the pod's spec
    name: str  # the ResourceClaim's; empty until one has been made from the template
    template: str = ""
    users: tuple[ClaimUser, ...] = ()

    def is_used_by(self, container: str, request: str) -> bool:
        return any(user in self.users for user in ((container, ""), (container, request)))


class _Entry(Shape, frozen=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class _Use(Shape, frozen=True):
    name: str
    request: str = ""


class _Resources(Shape, frozen=True):
    claims: tuple[_Use, ...] = ()


class _Container(Shape, frozen=True):
    name: str = ""
    resources: _Resources = field(default_factory=_Resources)


class _Spec(Shape, frozen=True):
    resource_claims: tuple[_Entry, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()


class _RequestMapping(Shape, frozen=True):
    container_name: str = ""
    request_name: str = ""


class _ExtendedClaim(Shape, frozen=True):
    """The claim that the scheduler makes for extended resources that a DRA driver serves."""

    resource_claim_name: str = ""
    request_mappings: tuple[_RequestMapping, ...] = ()


class _Status(Shape, frozen=True):
    resource_claim_statuses: tuple[_Entry, ...] = ()
    extended_resource_claim_status: _ExtendedClaim | None = None


def read_pod_claims(pod: Mapping[str, Any], spec_path: str = "spec") -> tuple[PodClaim, ...]:
    """Raises InputError."""
    spec = pod.get("spec") or {}
    status = pod.get("status") or {}
    if "resourceClaims" not in spec and "extendedResourceClaimStatus" not in status:
        return ()
    return tuple(
        _claims(decode(spec, _Spec, path=spec_path), decode(status, _Status, path="status"))
    )


def _claims(spec: _Spec, status: _Status) -> Iterator[PodClaim]:
    made = {entry.name: entry.resource_claim_name for entry in status.resource_claim_statuses}
    for entry in spec.resource_claims:
        if made.get(entry.name) == "":  # the controller has found that it needs no claim
            continue
        users = (
            ClaimUser(container.name, use.request)
            for container in (*spec.init_containers, *spec.containers)
            for use in container.resources.claims
            if use.name == entry.name
        )
        name = entry.resource_claim_name or made.get(entry.name, "")
        yield PodClaim(entry.name, name, entry.resource_claim_template_name, tuple(users))
    if extended := status.extended_resource_claim_status:
        users = (ClaimUser(m.container_name, m.request_name) for m in extended.request_mappings)
        yield PodClaim("", extended.resource_claim_name, users=tuple(users))
