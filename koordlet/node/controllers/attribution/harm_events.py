"""Tell a service's owner that another service slows it. koordlet never limits a service."""

from collections.abc import Iterable

from koordlet.attribution.summary import RECENT_S, SUFFERING_S
from koordlet.kube.events import KubeEvent
from koordlet.model.blame import Blame
from koordlet.node.cluster.context import ClusterContext

_REASON = "SlowedByNeighbour"
_REPEAT_S = 1800  # for one victim. The API server keeps an Event for an hour.


class HarmEvents:
    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._told_s: dict[str, float] = {}  # by victim

    def report(self, recent: Iterable[Blame]) -> None:
        """`recent` has totals over the last minute."""
        now_s = self._context.clock.now_s()
        self._told_s = {key: at_s for key, at_s in self._told_s.items() if now_s - at_s < _REPEAT_S}
        for blame in sorted(recent, key=lambda blame: -blame.stalled_s):
            is_news = blame.stalled_s >= SUFFERING_S and blame.victim not in self._told_s
            if is_news and self._context.may_write:
                self._told_s[blame.victim] = now_s
                self._context.recorder.record(self._event(blame))

    def _event(self, blame: Blame) -> KubeEvent:
        message = (
            f"{blame.victim} stalled on {blame.cause.resource.in_words} for {blame.stalled_s:.1f} s"
            f" of the last {RECENT_S} s, because of {blame.cause.owner}."
            " That is a service too, so koordlet does not limit it."
        )
        for api_pod in self._context.store.api_pods:
            if api_pod.pod.title == blame.victim:
                return api_pod.event(_REASON, message)
        node_name = self._context.options.node_name
        return KubeEvent("Node", "", node_name, node_name, _REASON, message)
