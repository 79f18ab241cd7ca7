"""Choose the pods that must leave a node for a more important pod or reservation."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.scheduler.filters import Fit, Refusal


@dataclass(frozen=True, slots=True)
class PreemptionCandidate:
    node: str
    victims: tuple[PodInfo, ...]  # without those that are leaving anyway
    fit: Fit

    @property
    def harm(self) -> tuple[float, int, int]:
        """A sort key; less is better.

        As in kube-scheduler, the most important victim counts first.
        """
        priorities = [victim.priority for victim in self.victims]
        return max(priorities, default=float("-inf")), len(priorities), sum(priorities)


def select_victims(
    node: NodeInfo,
    priority: int,
    try_node: Callable[[NodeInfo], Fit | Refusal],
    *,
    gone: Collection[str] = (),
    spared: Collection[str] = (),
) -> PreemptionCandidate | None:
    """Remove every evictable pod, and put back each that fits, the most important first."""
    bound = [placed_pod.pod for placed_pod in node.pods.values() if placed_pod.pod.node]
    absent = {*gone, *(pod.uid for pod in bound if pod.is_leaving)}
    candidates = [
        pod
        for pod in bound
        if pod.priority < priority
        and pod.is_preemptible
        and not (pod.requirements.is_daemon or pod.uid in absent or pod.uid in spared)
    ]
    absent |= {pod.uid for pod in candidates}
    if isinstance(fit := try_node(node.without(absent)), Refusal):
        return None
    victims = []
    for pod in sorted(candidates, key=lambda pod: (-pod.priority, pod.scheduled_s, pod.uid)):
        if isinstance(outcome := try_node(node.without(absent - {pod.uid})), Fit):
            absent.remove(pod.uid)
            fit = outcome
        else:
            victims.append(pod)
    return PreemptionCandidate(node.properties.name, tuple(victims), fit)
