"""Check whether a group could fit at all, so that a hopeless one costs the line little.

It looks only at amounts, selectors and taints. So it may pass a group that does not fit, but never
refuses one that does.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from koordlet.api.quantity import format_amount
from koordlet.cluster.cache.node_info import add_up
from koordlet.cluster.cache.node_properties import NodeProperties
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import PodRequirements
from koordlet.cluster.cache.scheduler_cache import SchedulerCache

Need = tuple[Sequence[PodRecord], int]  # a gang's waiting pods, and how many of them must be placed


class Feasibility:
    """A snapshot of what is free. With `above`, pods of a lower priority count as gone."""

    def __init__(self, cache: SchedulerCache, above: int | None = None) -> None:
        self._free: list[tuple[NodeProperties, dict[str, int]]] = []
        for name in cache.names():
            node = cache.node_info(name)
            assert node
            taken = node.requested
            if above is not None:
                pods = (placed_pod.pod for placed_pod in node.pods.values())
                taken = add_up(pod.requirements.requests for pod in pods if pod.priority >= above)
            allocatable = node.properties.allocatable
            self._free.append(
                (node.properties, {r: max(n - taken.get(r, 0), 0) for r, n in allocatable.items()})
            )
        self._total = add_up(free for _, free in self._free)
        self._slots: dict[tuple[PodRequirements, bytes, int], int] = {}

    def shortfall(self, needs: Sequence[Need], least: Mapping[str, int]) -> str:
        """Return why the pods cannot all fit, or "". `least` is the PodGroups' minResources."""
        wanted: Counter[str] = Counter()
        for pods, count in needs:
            kinds = Counter(record.kind for record in pods)
            samples = {record.kind: record for record in pods}
            slots = sum(min(n, self._slots_for(samples[kind], count)) for kind, n in kinds.items())
            if slots < count:
                return f"the nodes have room for {slots} of the {count} pods that it needs"
            for name in {name for requirements, _ in kinds for name in requirements.requests}:
                amounts = sorted(record.pod.requirements.requests.get(name, 0) for record in pods)
                wanted[name] += sum(amounts[:count])
        for name, amount in (wanted | Counter(least)).items():
            if amount > self._total.get(name, amount):
                asked = format_amount(name, amount)
                free = format_amount(name, self._total[name])
                return f"it needs {name} {asked}, and {free} is free"
        return ""

    def _slots_for(self, sample: PodRecord, enough: int) -> int:
        """Count how many pods like this one fit, and stop once that is enough."""
        key = sample.pod.requirements, sample.encoded_constraints, enough
        if key not in self._slots:
            # The scheduler may have been told to ignore a resource that no node advertises.
            asked = [
                (r, n) for r, n in sample.pod.requirements.requests.items() if r in self._total
            ]
            slots = 0
            objection = sample.constraints.objection
            for properties, free in self._free:
                fit = min((free.get(name, 0) // n for name, n in asked), default=enough)
                if fit and not objection(properties.name, properties.labels, properties.taints):
                    slots += fit
                    if slots >= enough:
                        break
            self._slots[key] = slots
        return self._slots[key]
