"""Whether a group could fit at all. A hopeless one must not keep the others from their turn.

It goes by amounts, selectors and taints, so it may say yes in vain, but never no.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from koordlet.api.quantity import format_amount
from koordlet.cluster.placing.books import Books
from koordlet.cluster.placing.occupancy import add_up
from koordlet.cluster.placing.pods import Demand
from koordlet.cluster.placing.records import Record
from koordlet.cluster.placing.sites import Site

Need = tuple[Sequence[Record], int]  # a gang's waiting pods, and how many of them must be placed


class Prospects:
    """At one moment. Given a priority, what pods below it hold counts as free."""

    def __init__(self, books: Books, above: int | None = None) -> None:
        self._free: list[tuple[Site, dict[str, int]]] = []
        for name in books.names():
            node = books.occupancy(name)
            assert node
            taken = node.requested
            if above is not None:
                pods = (tenant.pod for tenant in node.tenants.values())
                taken = add_up(one.demand.requests for one in pods if one.priority >= above)
            room = node.site.allocatable
            self._free.append(
                (node.site, {r: max(n - taken.get(r, 0), 0) for r, n in room.items()})
            )
        self._total = add_up(free for _, free in self._free)
        self._slots: dict[tuple[Demand, bytes, int], int] = {}

    def shortfall(self, needs: Sequence[Need], least: Mapping[str, int]) -> str:
        wanted: Counter[str] = Counter()
        for pods, count in needs:
            kinds = Counter((one.pod.demand, one.where) for one in pods)
            samples = {(one.pod.demand, one.where): one for one in pods}
            room = sum(min(n, self._slots_for(samples[kind], count)) for kind, n in kinds.items())
            if room < count:
                return f"the nodes have room for {room} of the {count} pods that it needs"
            for name in {name for demand, _ in kinds for name in demand.requests}:
                amounts = sorted(one.pod.demand.requests.get(name, 0) for one in pods)
                wanted[name] += sum(amounts[:count])
        for name, amount in (wanted | Counter(least)).items():
            if amount > self._total.get(name, amount):
                asked = format_amount(name, amount)
                free = format_amount(name, self._total[name])
                return f"it needs {name} {asked}, and {free} is free"
        return ""

    def _slots_for(self, sample: Record, enough: int) -> int:
        key = sample.pod.demand, sample.where, enough
        if key not in self._slots:
            # What no node advertises, the scheduler may have been told to overlook.
            asked = [(r, n) for r, n in sample.pod.demand.requests.items() if r in self._total]
            slots = 0
            objection = sample.constraints.objection
            for site, free in self._free:
                fit = min((free.get(name, 0) // n for name, n in asked), default=enough)
                if fit and not objection(site.name, site.labels, site.taints):
                    slots += fit
                    if slots >= enough:
                        break
            self._slots[key] = slots
        return self._slots[key]
