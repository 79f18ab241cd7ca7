"""Say why a pending pod's ResourceClaims cannot be allocated."""

from collections import defaultdict
from collections.abc import Sequence

from koordlet.api.errors import RefusedError
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.pending.waits import Wait, WaitKind, count_of
from koordlet.sched.claims.catalog import ClaimCatalog

_MOST_CAUSES = 3


def missing_claim(record: PodRecord, catalog: ClaimCatalog) -> Wait | None:
    for named in record.resource_claims:
        if not named.name:
            reason = f"No ResourceClaim has been made from the template {named.template}."
            remedy = "Check that the template exists, and that no ResourceQuota forbids the claim."
            return Wait(WaitKind.RESOURCE_CLAIM, reason, remedy)
        if (record.pod.namespace, named.name) not in catalog.claims:
            reason = f"The ResourceClaim {named.name} does not exist."
            return Wait(WaitKind.RESOURCE_CLAIM, reason, "Create it.")
    return None


def refusals(record: PodRecord, catalog: ClaimCatalog, nodes: Sequence[str]) -> dict[str, str]:
    """Return why the pod's claims cannot be met on a node, for each such node."""
    names = dict.fromkeys(named.name for named in record.resource_claims)
    claims = [catalog.claims[record.pod.namespace, name] for name in names]
    causes = {}
    for node in nodes:
        try:
            catalog.propose(claims, node)
        except RefusedError as error:
            causes[node] = str(error)
    return causes


def describe(causes: dict[str, str], total: int) -> list[Wait]:
    by_cause = defaultdict(list)
    for node, cause in causes.items():
        by_cause[cause].append(node)
    remedy = "Ask for fewer devices, loosen the claim, or wait for other claims to end."
    return [
        Wait(
            WaitKind.RESOURCE_CLAIM,
            f"On {len(nodes)} of {count_of(total, 'node')}, such as {nodes[0]}, {cause}.",
            remedy,
        )
        for cause, nodes in sorted(by_cause.items(), key=lambda pair: -len(pair[1]))[:_MOST_CAUSES]
    ]
