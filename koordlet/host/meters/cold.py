"""What the ways of finding cold memory have in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from koordlet.host.cgroups import Cgroups
from koordlet.model import controls, layout
from koordlet.model.sample import Cold

Pace = Callable[[], None]  # to be called often; it sleeps as long as the CPU budget needs


class ColdMeter(Protocol):
    name: str
    changes_kernel_state: bool

    def obstacle(self) -> str:
        """Why it cannot work on this host, if it cannot."""

    def scan(self, roots: Sequence[str], pace: Pace) -> dict[str, Cold]:
        """By cgroup, descendants included, for all below `roots` that can be told yet.

        Scans must be at least the cold age apart.
        """


def memory_cgroups(cgroups: Cgroups, roots: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each cgroup in some trees, with its directory."""
    for root in layout.outermost(roots):
        for cgroup in (root, *cgroups.descendants(root, controls.MEMORY_LIMIT)):
            yield cgroup, cgroups.directory(cgroup, controls.MEMORY_LIMIT)


def with_descendants(own: Mapping[str, Cold], pace: Pace) -> dict[str, Cold]:
    totals: dict[str, Cold] = {}
    for cgroup, cold in own.items():
        for holder in (cgroup, *layout.ancestors(cgroup)):
            anonymous, cache = totals.get(holder, (0, 0))
            totals[holder] = Cold(anonymous + cold.anonymous_bytes, cache + cold.cache_bytes)
        pace()
    return totals
