"""The JSON held in pods' and nodes' annotations."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

from msgspec import Meta, field

from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.errors import InputError
from koordlet.api.parsing import limits
from koordlet.api.parsing.decode import E, Shape, decode, parse_choice
from koordlet.api.parsing.text import parse_json
from koordlet.api.quantity import Amounts

T = TypeVar("T")
_MOST_LISTED = 100
_MOST_WARNINGS = 3  # about one annotation


class NumaShare(Shape, frozen=True):
    node: Annotated[int, Meta(ge=0, le=1023)] = 0
    resources: Amounts = field(default_factory=Amounts)


class ResourceStatus(Shape, frozen=True):
    """The CPUs and NUMA nodes that an allocator chose for a pod."""

    cpuset: CpuSet = NO_CPUS
    numa_node_resources: tuple[NumaShare, ...] = ()


class Requirements(Shape, frozen=True):
    requests: Amounts = field(default_factory=Amounts)
    limits: Amounts = field(default_factory=Amounts)
    restart_policy: str = ""  # "Always" makes an init container a sidecar


class ExtendedResourceSpec(Shape, frozen=True):
    """Each container's requests and limits. The runtime knows nothing of extended resources."""

    containers: dict[str, Requirements] = field(default_factory=dict)
    init_containers: dict[str, Requirements] = field(default_factory=dict)  # in starting order

    def __post_init__(self) -> None:
        """Limit its size.

        Totals cost containers times resources, and a tenant must not be able to stall hooks.
        """
        listed = [*self.containers.values(), *self.init_containers.values()]
        names = {name for entry in listed for name in (*entry.requests, *entry.limits)}
        if len(listed) > _MOST_LISTED or len(names) > _MOST_LISTED:
            raise InputError(f"expected at most {_MOST_LISTED} containers, and as many resources")


class NodeReservation(Shape, frozen=True):
    resources: Amounts = field(default_factory=Amounts)
    reserved_cpus: CpuSet = NO_CPUS  # overrides resources.cpu
    apply_policy: str = ""  # for the scheduler


class SystemQosResource(Shape, frozen=True):
    cpuset: CpuSet = NO_CPUS
    cpuset_exclusive: bool = True


def parse_annotation(
    annotations: Mapping[str, str], key: str, kind: type[T], warnings: list[str]
) -> T | None:
    """Return the annotation's value, or None if it is absent.

    Raises InputError if it is malformed.
    """
    unknown: list[str] = []
    try:
        if not (text := limits.bounded_text(annotations, key)):
            return None
        value = decode(parse_json(text), kind, unknown)
    except InputError as error:
        raise InputError(f"annotation {key}: {error}") from None
    warnings += (f"annotation {key}: {warning}" for warning in unknown[:_MOST_WARNINGS])
    return value


def parse_plain(entries: Mapping[str, str], key: str, kind: type[T], place: str) -> T | None:
    """Parse a label or annotation that holds one word or number. Errors begin with `place`."""
    try:
        text = limits.bounded_text(entries, key)
        return decode(text, kind) if text else None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_annotation(
    annotations: Mapping[str, str], key: str, kind: type[T], warnings: list[str]
) -> T | None:
    """Parse a tenant's annotation. A malformed one is ignored, with a warning."""
    try:
        return parse_annotation(annotations, key, kind, warnings)
    except InputError as error:
        warnings.append(f"{error}; the annotation is ignored")
        return None


def read_label(labels: Mapping[str, str], key: str, kind: type[E], warnings: list[str]) -> E | None:
    """Parse a tenant's label as an enum member. A malformed one is ignored, with a warning."""
    try:
        return parse_choice(labels[key], kind) if labels.get(key) else None
    except InputError as error:
        warnings.append(f"label {key}: {error}; the label is ignored")
        return None
