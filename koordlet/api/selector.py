"""Kubernetes label selectors."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import field

from koordlet.api.parsing.decode import Shape


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    ABOVE = "Gt"  # these two are for node affinity
    BELOW = "Lt"


class Expression(Shape, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in (Operator.IN, Operator.NOT_IN):
            return (labels.get(self.key) in self.values) == (self.operator is Operator.IN)
        if self.operator in (Operator.ABOVE, Operator.BELOW):
            try:
                excess = int(labels[self.key]) - int(self.values[0])
            except (LookupError, ValueError):
                return False
            return excess > 0 if self.operator is Operator.ABOVE else excess < 0
        return (self.key in labels) == (self.operator is Operator.EXISTS)


class Selector(Shape, frozen=True):
    """An empty selector matches everything."""

    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            expression.matches(labels) for expression in self.match_expressions
        )
