"""The interface and helpers that the cold memory scanners share."""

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
        """Return why it cannot work on this host, or an empty string."""

    def scan(self, roots: Sequence[str], pace: Pace) -> dict[str, Cold]:
        """Return cold memory by cgroup, descendants included, below `roots`.

        A cgroup is left out until enough is known of it. Scans must be at least the cold age apart.
        """


def memory_cgroups(cgroups: Cgroups, roots: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each cgroup at or below `roots`, with its directory."""
    for root in layout.outermost(roots):
        for cgroup in (root, *cgroups.descendants(root, controls.MEMORY_LIMIT)):
            yield cgroup, cgroups.directory(cgroup, controls.MEMORY_LIMIT)


def with_descendants(by_cgroup: Mapping[str, Cold], pace: Pace) -> dict[str, Cold]:
    totals: dict[str, Cold] = {}
    for cgroup, cold in by_cgroup.items():
        for holder in (cgroup, *layout.ancestors(cgroup)):
            anonymous, cache = totals.get(holder, (0, 0))
            totals[holder] = Cold(anonymous + cold.anonymous_bytes, cache + cold.cache_bytes)
        pace()
    return totals
