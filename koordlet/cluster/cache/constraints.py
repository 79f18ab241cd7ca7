"""Taints, tolerations and selector terms, as Kubernetes has them."""

from collections.abc import Iterable, Mapping

from msgspec import field

from koordlet.api.parsing.decode import Shape
from koordlet.api.selector import Expression
from koordlet.model.manifests.objects import Json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Taint(Shape, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return (
            f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"
        )


class Toleration(Shape, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int = 0

    def covers(self, taint: Taint) -> bool:
        is_any_value = self.operator.lower() == "exists"
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (is_any_value or self.value == taint.value)
        )


UNSCHEDULABLE = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


def untolerated(taints: Iterable[Taint], tolerations: Iterable[Toleration]) -> Taint | None:
    """Return the first taint that keeps the pod away, if there is one."""
    barring = (taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute"))
    return next((taint for taint in barring if not any(t.covers(taint) for t in tolerations)), None)


class SelectorTerm(Shape, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Return whether a node matches. As in Kubernetes, an empty term matches nothing."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(expression.matches(labels) for expression in self.match_expressions)
            and all(expression.matches({"metadata.name": name}) for expression in self.match_fields)
        )


class _NodeTerms(Shape, frozen=True):
    node_selector_terms: tuple[SelectorTerm, ...] = ()


class _NodeAffinity(Shape, frozen=True):
    required_during_scheduling_ignored_during_execution: _NodeTerms | None = None


class _Affinity(Shape, frozen=True):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)


class Constraints(Shape, frozen=True):
    """The part of a pod's spec that only kube-scheduler enforces. We use it to predict that."""

    node_name: str = ""
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: _Affinity = field(default_factory=_Affinity)
    tolerations: tuple[Toleration, ...] = ()

    def objection(self, name: str, labels: Mapping[str, str], taints: Iterable[Taint]) -> str:
        """Return why the pod may not run on a node, or "" if it may."""
        required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        if self.node_name not in ("", name):
            return f"nodeName is {self.node_name}"
        if not self.node_selector.items() <= labels.items():
            return "its labels do not match nodeSelector"
        if required and not any(
            term.matches(name, labels) for term in required.node_selector_terms
        ):
            return "it does not match the required node affinity"
        taint = untolerated(taints, self.tolerations)
        return f"its taint {taint} is not tolerated" if taint else ""


def requiring(spec: Json, part: str, more: list[Json]) -> Json:
    """Return a pod's spec with more requirements in its required node affinity.

    They go into every term, because a node needs to match only one term.
    """
    affinity = spec.get("affinity") or {}
    of_nodes = affinity.get("nodeAffinity") or {}
    terms = (of_nodes.get(REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    joined = [
        term
        | {part: [*existing, *(expression for expression in more if expression not in existing)]}
        for term in terms
        for existing in [term.get(part) or []]
    ]
    of_nodes = of_nodes | {REQUIRED: {"nodeSelectorTerms": joined}}
    return spec | {"affinity": affinity | {"nodeAffinity": of_nodes}}
