"""What a pod holds in the ledger: its own allocation, and those of its ResourceClaims.

A claim has entries of its own, one for each of our drivers, because it can outlive a pod and
several pods can use it. The entries keep their devices whether DRA is on or off.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from koordlet.api.cpuset import CpuSet
from koordlet.api.dra import Driver
from koordlet.model.allocation import Allocation, ClaimedDevice, Ledger, PreparedClaim
from koordlet.model.dra.pod_claims import PodClaim
from koordlet.model.pod import Pod


def claim_key(driver: str, namespace: str, name: str) -> str:
    """Return a claim's key in the ledger. The kubelet prepares one claim of a name at a time."""
    return f"{driver}/{namespace}/{name}"


def prepared_claims(pod: Pod, ledger: Ledger) -> Iterator[tuple[PodClaim, PreparedClaim]]:
    for named in pod.claims:
        for driver in Driver:
            held = ledger.get(claim_key(driver, pod.namespace, named.name))
            if held and held.claim:
                yield named, held.claim


def claimed_devices(pod: Pod, container: str, ledger: Ledger) -> list[ClaimedDevice]:
    """Return a container's devices. Cores that no container names are for all of them."""
    return [
        device
        for named, claim in prepared_claims(pod, ledger)
        for device in claim.devices
        if named.is_used_by(container, device.request) or (device.cpus and not named.users)
    ]


def claimed_cpus(pod: Pod, ledger: Ledger) -> CpuSet:
    claims = prepared_claims(pod, ledger)
    return CpuSet.union(device.cpus for _, claim in claims for device in claim.devices)


def held_by(pod: Pod, ledger: Ledger) -> Allocation | None:
    """Return all that a pod holds, as one allocation."""
    own = ledger.get(pod.uid)
    if not (claims := _distinct_claims(pod, ledger)):
        return own
    whole = own or Allocation(pod.title, local=False)
    grants = tuple(grant for claim in claims for grant in claim.grants)
    return replace(
        whole, cpus=whole.cpus | claimed_cpus(pod, ledger), devices=whole.devices + grants
    )


def claims_json(pod: Pod, ledger: Ledger) -> list[dict[str, Any]]:
    """Return the pod's claims as commands print them. The keys are public."""
    return [
        {
            "name": claim.name,
            "driver": claim.driver,
            "devices": [device.name for device in claim.devices],
        }
        for claim in _distinct_claims(pod, ledger)
    ]


def _distinct_claims(pod: Pod, ledger: Ledger) -> list[PreparedClaim]:
    """A pod's spec may name one claim in two entries."""
    claims = (claim for _, claim in prepared_claims(pod, ledger))
    return list({(claim.driver, claim.name): claim for claim in claims}.values())
