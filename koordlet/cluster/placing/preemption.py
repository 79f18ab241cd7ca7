"""Which pods would have to leave a node for a more important pod or reservation."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from koordlet.cluster.placing.fitting import Fit, Refusal
from koordlet.cluster.placing.occupancy import Occupancy
from koordlet.cluster.placing.pods import Listed


@dataclass(frozen=True, slots=True)
class Clearance:
    node: str
    victims: tuple[Listed, ...]  # without those that are leaving anyway
    fit: Fit

    @property
    def harm(self) -> tuple[float, int, int]:
        """Less is better: first by the most important victim, as in kube-scheduler."""
        priorities = [victim.priority for victim in self.victims]
        return max(priorities, default=float("-inf")), len(priorities), sum(priorities)


def clear(
    node: Occupancy,
    priority: int,
    attempt: Callable[[Occupancy], Fit | Refusal],
    *,
    gone: Collection[str] = (),
    spared: Collection[str] = (),
) -> Clearance | None:
    """Take away every pod that may go, and put back each that fits, the most important first."""
    bound = [tenant.pod for tenant in node.tenants.values() if tenant.pod.node]
    absent = {*gone, *(pod.uid for pod in bound if pod.is_leaving)}
    candidates = [
        pod
        for pod in bound
        if pod.priority < priority
        and pod.is_preemptible
        and not (pod.demand.is_daemon or pod.uid in absent or pod.uid in spared)
    ]
    absent |= {pod.uid for pod in candidates}
    if isinstance(fit := attempt(node.without(absent)), Refusal):
        return None
    victims = []
    for pod in sorted(candidates, key=lambda pod: (-pod.priority, pod.scheduled_s, pod.uid)):
        if isinstance(outcome := attempt(node.without(absent - {pod.uid})), Fit):
            absent.remove(pod.uid)
            fit = outcome
        else:
            victims.append(pod)
    return Clearance(node.site.name, tuple(victims), fit)
