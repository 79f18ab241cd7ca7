"""Parse the annotation in which a gang asks to be close together on the network."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Count, Shape


class GatherStrategy(StrEnum):
    MUST = "MustGather"
    PREFER = "PreferGather"


class GatherRule(Shape, frozen=True):
    layer: str
    strategy: GatherStrategy = GatherStrategy.PREFER
    pod_count_multiple: Count = 0  # each of the layer's switches gets a multiple of this many


class _Spec(Shape, frozen=True):
    gather_strategy: tuple[GatherRule, ...] = ()


@dataclass(frozen=True, slots=True)
class NetworkSpec:
    rules: tuple[GatherRule, ...] = ()
    problem: str = ""


def network_spec_in(annotations: Mapping[str, str]) -> NetworkSpec | None:
    unknown_fields: list[str] = []
    try:
        spec = parse_annotation(annotations, keys.GANG_NETWORK, _Spec, unknown_fields)
    except InputError as error:
        return NetworkSpec(problem=str(error))
    if unknown_fields:  # a misspelt `strategy` would otherwise turn a requirement into a wish
        return NetworkSpec(problem=unknown_fields[0].replace(", ignored", ""))
    return NetworkSpec(spec.gather_strategy) if spec else None
