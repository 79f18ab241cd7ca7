"""The reference of the policy's keys.

Names, types, ranges and defaults come from the structs that decode the policy. Meanings come from
policy_keys.yaml, which must have exactly the keys that those structs have.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
import yaml

from koordlet.api import colocation, slo
from koordlet.api.parsing.decode import Shape
from koordlet.api.slo_defaults import completed
from lab.manual.markdown import code, code_list, table

MEANINGS_FILE = Path(__file__).with_name("policy_keys.yaml")

_SLO = completed(slo.NodeSlo(), [])
_QOS = _SLO.resource_qos_strategy
_CLASSES = {
    "lsrClass": _QOS.lsr_class,
    "lsClass": _QOS.ls_class,
    "beClass": _QOS.be_class,
    "systemClass": _QOS.system_class,
}
# Each table shows one struct. Its defaults are given as instances, by the class that has them.
TABLES: dict[str, Mapping[str, Shape]] = {
    "colocation-config": {"": colocation.DEFAULTS},
    "cpu-normalization-config": {"": colocation.Normalization()},
    "resource-amplification-config": {"": colocation.Amplification()},
    "resource-threshold-config": {"": _SLO.thresholds},
    "resource-qos-config": {"": _QOS},
    "resource-qos-config/class": _CLASSES,
    "cpu-burst-config": {"": _SLO.cpu_burst_strategy},
    "system-config": {"": _SLO.system_strategy},
    "host-application-config": {"": slo.HostApplication()},
}
_TYPE_NAMES = {
    "bool": "Boolean",
    "int": "Integer",
    "float": "Number",
    "str": "Text",
    "Bits": "Quantity of bits a second",
    "Millicores": "Quantity",
    "Quantity": "Quantity",
    "Rate": "Percentage, or quantity of bits a second",
    "Seconds": "Duration",
    "UnitName": "Text",
    "WholeQuantity": "Quantity",
}

Row = tuple[str, str, str]  # a key, its type and its default


def sections(meanings: Mapping[str, Mapping[str, str]] | None = None) -> dict[str, str]:
    meanings = meanings or yaml.safe_load(MEANINGS_FILE.read_text())
    return {name: _table(name, defaults, meanings[name]) for name, defaults in TABLES.items()}


def _table(name: str, defaults: Mapping[str, Shape], meanings: Mapping[str, str]) -> str:
    (struct,) = {type(one) for one in defaults.values()}
    rows = list(_rows(struct, defaults, "", meanings))
    if unmatched := {row[0] for row in rows} ^ meanings.keys():
        raise ValueError(f"{MEANINGS_FILE.name} and the code differ in {name}: {sorted(unmatched)}")
    cells = ((code(key), kind, default, meanings[key]) for key, kind, default in rows)
    return table(("Key", "Type", "Default", "Meaning"), cells)


def _rows(
    struct: type[Shape], defaults: Mapping[str, Any], prefix: str, meanings: Mapping[str, str]
) -> Iterator[Row]:
    """Yield a struct's keys, and those of the structs in it that have no meaning of their own."""
    for field in msgspec.structs.fields(struct):
        key = prefix + field.encode_name
        kind = _without_none(field.type)
        own = {owner: getattr(value, field.name, None) for owner, value in defaults.items()}
        inner, suffix = _contents(kind)
        if _is_struct(inner) and key not in meanings:
            yield from _rows(inner, own, f"{key}{suffix}.", meanings)
        else:
            yield key, _type_name(kind), _default(own)


def _without_none(kind: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        return next(one for one in get_args(kind) if one is not NoneType)
    return kind


def _contents(kind: Any) -> tuple[Any, str]:
    """Return the type of a list's or a mapping's items, and how a key addresses one of them."""
    if get_origin(kind) is tuple:
        return get_args(kind)[0], "[]"
    if get_origin(kind) is dict:
        return get_args(kind)[1], ".NAME"
    return kind, ""


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Shape)


def _type_name(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        base, limits = get_args(kind)
        is_bounded = limits.le is not None and limits.le < 2**31
        return f"{_type_name(base)} from {limits.ge}" + (f" to {limits.le}" if is_bounded else "")
    if get_origin(kind) is tuple:
        return "List"
    if get_origin(kind) is dict or _is_struct(kind):
        return "Mapping"
    if issubclass(kind, StrEnum):
        return code_list(filter(None, kind))
    return _TYPE_NAMES[kind.__name__]


def _default(by_owner: Mapping[str, Any]) -> str:
    owners: dict[str, list[str]] = {}
    for owner, value in by_owner.items():
        owners.setdefault(_spelt(value), []).append(owner)
    if len(owners) == 1:
        return next(iter(owners))
    return "; ".join(f"{text} for {code_list(names)}" for text, names in owners.items())


def _spelt(value: Any) -> str:
    if value is None or isinstance(value, Shape):
        return ""
    if isinstance(value, tuple):  # the only list with a default holds durations
        return code_list(f"{seconds:g}s" for seconds in value)
    return code(str(value).lower() if isinstance(value, bool) else value)
