"""`koordlet status` for this node alone."""

from collections.abc import Iterable

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.model.capacity import capacity
from koordlet.model.manifests.objects import timestamp_at
from koordlet.model.node_status import (
    GpuHolder,
    NodeOverview,
    NodeSummary,
    Sufferer,
    Unrequested,
    gpu_status,
)
from koordlet.node.controllers.attribution.controller import AttributionController
from koordlet.node.history.database import Gains
from koordlet.node.state.store import NodeStore
from koordlet.overcommit.offer import Offer

_MOST_LISTED = 5
_LONGEST_PROBLEM = 200  # characters
_HOUR_S = 3600


def of_this_node(
    name: str, store: NodeStore, offer: Offer | None, summary: NodeSummary
) -> NodeOverview:
    node = store.node

    def unrequested(resource: str) -> int:
        requested = sum(pod.requests.get(resource, 0) for pod in store.running_pods())
        return node.listing.allocatable.get(resource, capacity(resource, node)) - requested

    left = Unrequested(unrequested(keys.CPU), unrequested(keys.MEMORY))
    gpus = []
    for card in node.inventory.by_type[DeviceType.GPU]:
        holders = (
            GpuHolder(allocation.title, grant.resources.get(keys.GPU_RATIO, 0))
            for allocation in node.ledger.values()
            for grant in allocation.devices
            if (grant.type, grant.id) == (card.type, card.id)
        )
        gpus.append(gpu_status(card.minor, holders, card.obstacle_for_claims, left))
    offered = offer.resources if offer else {}
    cores = offered[keys.BATCH_CPU] / 1000 if keys.BATCH_CPU in offered else None
    return NodeOverview(name, summary, cores, offered.get(keys.BATCH_MEMORY), tuple(gpus))


def summarize(
    attribution: AttributionController, gains: Gains, problems: Iterable[str]
) -> NodeSummary:
    suffering = attribution.suffering()
    worst = (
        Sufferer(
            blame.victim,
            blame.cause.resource,
            blame.kind,
            blame.cause.owner,
            round(blame.stalled_s, 1),
        )
        for blame in suffering[:_MOST_LISTED]
    )
    texts = dict.fromkeys(problem[:_LONGEST_PROBLEM] for problem in problems if problem)
    return NodeSummary(
        batch_cpu_cores=round(attribution.batch_use.cores, 3),
        batch_memory_bytes=round(attribution.batch_use.memory_bytes),
        gained_since=timestamp_at(gains.since_s),
        gained_core_hours=round(gains.core_s / _HOUR_S, 4),
        gained_memory_gib_hours=round(gains.byte_s / 2**30 / _HOUR_S, 4),
        suffering_count=len(suffering),
        suffering=tuple(worst),
        problems=tuple(texts)[:_MOST_LISTED],
    )
