"""Deal a pod's GPUs out to its containers, so that each sees only as many as it asked for."""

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
    core: int  # percent; 0 if it did not say
    ratio: int  # percent of memory; 0 if it asked in bytes
    memory: int  # bytes; 0 if it asked in percent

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
    """By container name. The largest parts go first, each to the cards with the most left."""
    asks = {spec.name: ask for spec in specs if (ask := _ask(spec.requests))}
    if any(grant.containers for grant in grants):  # the allocator has placed each of them
        return {
            name: ContainerGpus(tuple(grant for grant in grants if name in grant.containers), *part)
            for name, (_, *part) in asks.items()
        }
    left = {grant.id: grant.resources.get(keys.GPU_RATIO, WHOLE) for grant in grants}
    hands = {}
    # Init containers run one at a time, beside sidecars, and give their cards back.
    turn = {ContainerRole.SIDECAR: 0, ContainerRole.INIT: 1, ContainerRole.MAIN: 2}
    askers = (spec for spec in specs if spec.name in asks)
    for spec in sorted(askers, key=lambda spec: (turn[spec.role], -asks[spec.name][2])):
        count, core, ratio, memory = asks[spec.name]
        own = sorted(grants, key=lambda grant: -left[grant.id])[:count]
        for grant in own if spec.role is not ContainerRole.INIT else ():
            left[grant.id] -= ratio or grant.resources.get(keys.GPU_RATIO) or 1
        hands[spec.name] = ContainerGpus(
            tuple(sorted(own, key=lambda g: g.minor)), core, ratio, memory
        )
    return hands


def _ask(requests: Mapping[str, int]) -> tuple[int, int, int, int] | None:
    """Cards, and core, ratio and bytes of each. Only the pod's total has to follow the rules."""
    if not any(map(requests.get, keys.ANY_GPU)):
        return None
    both = WHOLE * sum(requests.get(name, 0) for name in keys.WHOLE_GPUS) + requests.get(
        keys.GPU, 0
    )
    core, ratio = (requests.get(name, both) for name in (keys.GPU_CORE, keys.GPU_RATIO))
    count = requests.get(keys.GPU_SHARED) or max(-(-(ratio or core) // WHOLE), 1)
    return count, core // count, ratio // count, requests.get(keys.GPU_MEMORY, 0) // count
