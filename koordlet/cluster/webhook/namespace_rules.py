"""The LimitRanges and ResourceQuotas that govern a pod's plain CPU and memory.

Neither knows that a Batch or Mid resource stands for CPU or memory. A pod that had only those
would get a LimitRange's defaults in place of its own amounts. It would escape a quota, or be
refused by it.
"""

from dataclasses import dataclass

from koordlet.api import keys
from koordlet.model.manifests.objects import Json

_PLAIN = {keys.CPU, keys.MEMORY}
_BOUNDS = ("default", "defaultRequest", "min", "max", "maxLimitRequestRatio")


@dataclass(frozen=True, slots=True)
class _Scope:
    name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def matches(self, spec: Json) -> bool:
        if self.name == "PriorityClass":
            class_name = spec.get("priorityClassName")
            if self.operator in ("In", "NotIn"):
                return (class_name in self.values) == (self.operator == "In")
            return bool(class_name) == (self.operator == "Exists")
        if self.name in ("Terminating", "NotTerminating"):
            has_deadline = spec.get("activeDeadlineSeconds") is not None
            return has_deadline == (self.name == "Terminating")
        return True  # a pod with plain amounts is NotBestEffort; for a rarer scope, assume so


@dataclass(frozen=True, slots=True)
class NamespaceRule:
    namespace: str
    title: str  # its kind and name
    scopes: tuple[_Scope, ...] = ()

    def governs(self, pod: Json) -> bool:
        return all(scope.matches(pod["spec"]) for scope in self.scopes)


def read_limit_range(obj: Json) -> NamespaceRule | None:
    """Parse a LimitRange. Return None if it does not bound CPU or memory."""
    metadata = obj["metadata"]
    limits = (obj.get("spec") or {}).get("limits") or ()
    bounded = {name for limit in limits for bound in _BOUNDS for name in limit.get(bound) or ()}
    if not bounded & _PLAIN:
        return None
    return NamespaceRule(metadata["namespace"], f"LimitRange {metadata['name']}")


def read_resource_quota(obj: Json) -> NamespaceRule | None:
    """Parse a ResourceQuota. Return None if it does not limit CPU or memory."""
    metadata = obj["metadata"]
    spec = obj.get("spec") or {}
    hard = spec.get("hard") or ()
    if not _PLAIN & {name.removeprefix("requests.").removeprefix("limits.") for name in hard}:
        return None
    scopes = [_Scope(name) for name in spec.get("scopes") or ()]
    for expression in (spec.get("scopeSelector") or {}).get("matchExpressions") or ():
        scopes.append(
            _Scope(
                expression["scopeName"],
                expression["operator"],
                tuple(expression.get("values") or ()),
            )
        )
    return NamespaceRule(metadata["namespace"], f"ResourceQuota {metadata['name']}", tuple(scopes))
