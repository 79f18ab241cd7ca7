"""Divide a pod's GPUs among its containers, so that each sees only as many as it requested."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.api.devices import WHOLE
from koordlet.model.allocation import Grant
from koordlet.model.pod import ContainerRole, ContainerSpec


@dataclass(frozen=True, slots=True)
class ContainerGpus:
    """A container's cards, and its part of each."""

    grants: tuple[Grant, ...]
    core: int  # percent; 0 if it is not set
    ratio: int  # percent of memory; 0 if it is requested in bytes
    memory: int  # bytes; 0 if it is requested in percent

    @classmethod
    def of_all(cls, grants: Sequence[Grant]) -> "ContainerGpus":
        each = grants[0].resources
        core = each.get(keys.GPU_CORE, 0)
        memory = each.get(keys.GPU_MEMORY, 0)
        return cls(tuple(grants), core, each.get(keys.GPU_RATIO, 0), memory)

    def memory_of(self, grant: Grant, capacity: int) -> int:
        granted = grant.resources.get(keys.GPU_MEMORY, capacity)
        return min(self.memory or self.ratio * capacity // WHOLE, granted)


def divide_gpus(
    specs: Sequence[ContainerSpec], grants: Sequence[Grant]
) -> dict[str, ContainerGpus]:
    """Return each container's cards, by name.

    The largest requests go first, each to the cards with the most left.
    """
    requests = {
        spec.name: request for spec in specs if (request := _per_card_request(spec.requests))
    }
    if any(grant.containers for grant in grants):  # the allocator has placed each of them
        return {
            name: ContainerGpus(tuple(grant for grant in grants if name in grant.containers), *part)
            for name, (_, *part) in requests.items()
        }
    left = {grant.id: grant.resources.get(keys.GPU_RATIO, WHOLE) for grant in grants}
    by_container = {}
    # Init containers run one at a time, beside sidecars, and give their cards back.
    order = {ContainerRole.SIDECAR: 0, ContainerRole.INIT: 1, ContainerRole.MAIN: 2}
    requesters = (spec for spec in specs if spec.name in requests)
    for spec in sorted(requesters, key=lambda spec: (order[spec.role], -requests[spec.name][2])):
        count, core, ratio, memory = requests[spec.name]
        chosen = sorted(grants, key=lambda grant: -left[grant.id])[:count]
        for grant in chosen if spec.role is not ContainerRole.INIT else ():
            left[grant.id] -= ratio or grant.resources.get(keys.GPU_RATIO) or 1
        by_container[spec.name] = ContainerGpus(
            tuple(sorted(chosen, key=lambda g: g.minor)), core, ratio, memory
        )
    return by_container


def _per_card_request(requests: Mapping[str, int]) -> tuple[int, int, int, int] | None:
    """Return the number of cards, and the core, ratio and bytes of each.

    Nothing is validated here, because only the pod's total has to follow the rules.
    """
    if not any(map(requests.get, keys.ANY_GPU)):
        return None
    whole_cards = sum(requests.get(name, 0) for name in keys.WHOLE_GPUS)
    both = WHOLE * whole_cards + requests.get(keys.GPU, 0)
    core, ratio = (requests.get(name, both) for name in (keys.GPU_CORE, keys.GPU_RATIO))
    count = requests.get(keys.GPU_SHARED) or max(-(-(ratio or core) // WHOLE), 1)
    return count, core // count, ratio // count, requests.get(keys.GPU_MEMORY, 0) // count
