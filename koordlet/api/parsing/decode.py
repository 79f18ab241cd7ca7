"""Turn parsed JSON or YAML into typed values.

Like Go's decoder, this matches keys in any letter case and skips unknown ones. It also reports
the keys that it skipped, accepts quoted numbers, and names the path of whatever it rejects.
"""

import json
from collections.abc import Callable
from enum import StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

import msgspec

from koordlet.api.errors import InputError, quote, suggest

T = TypeVar("T")
S = TypeVar("S", bound="Shape")
Count = Annotated[int, msgspec.Meta(ge=0)]
_Warnings = list[str] | None  # a list to append to, or None to discard them
_Decoder = Callable[[Any, str, _Warnings], Any]  # takes a value, its path and the warnings

_CAPITALS = {word: word.upper() for word in ("be", "bps", "cpu", "id", "iops", "numa", "qos")}
_CAPITALS["cpus"] = "CPUs"
_MAX_WARNINGS = 20
_MAX_HINTS = 3  # looking for the nearest word costs as much as reading a hundred keys
_SHORT_BOOLEANS = {"y": True, "n": False}  # YAML 1.1 has them, and so has kubectl


def _go_name(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(_CAPITALS.get(word) or word.title() for word in rest)


class Shape(msgspec.Struct, frozen=True, omit_defaults=True, rename=_go_name):
    """A JSON object. The field `cpu_qos` is the key `cpuQOS`."""


def decode(value: Any, kind: type[T], warnings: list[str] | None = None, path: str = "") -> T:
    """Return `value` as a `kind`, or raise InputError. Unknown keys are added to `warnings`."""
    return cast(T, _decoder(cast(Any, kind))(value, path, warnings))


def overlay(base: S, top: S) -> S:
    """Deep-merge two shapes. A field that is None in `top` comes from `base`."""
    changes = {}
    for name in base.__struct_fields__:
        below = getattr(base, name)
        above = getattr(top, name)
        if above is not None:
            both = isinstance(below, Shape) and isinstance(above, Shape)
            changes[name] = overlay(below, above) if both else above
    return msgspec.structs.replace(base, **changes)


def _at(path: str, message: str) -> str:
    return f"{path}: {message}" if path else message


def _expected(what: str, value: Any, path: str) -> InputError:
    return InputError(_at(path, f"expected {what}, got {quote(value)}"))


def _join(path: str, key: object) -> str:
    name = str(key)
    if not (name.isprintable() and len(name) < 80):
        name = quote(key)
    return f"{path}.{name}" if path else name


@cache
def _decoder(kind: Any) -> _Decoder:
    origin = get_origin(kind)
    args = get_args(kind)
    if kind is Any:
        return lambda value, path, warnings: value
    if origin in (Union, UnionType):  # only ever `X | None`, and nulls never get this far
        return _decoder(next(arg for arg in args if arg is not NoneType))
    if origin is tuple:
        return _list_decoder(_decoder(args[0]))
    if origin is dict:
        return _mapping_decoder(_decoder(args[1]))
    if origin is None and issubclass(kind, Shape):
        return _shape_decoder(kind)
    parse = _scalar_parser(kind)

    def decode_scalar(value: Any, path: str, warnings: _Warnings) -> Any:
        try:
            return parse(value)
        except InputError as error:
            raise InputError(_at(path, str(error))) from None

    return decode_scalar


def _list_decoder(item: _Decoder) -> _Decoder:
    def decode_list(value: Any, path: str, warnings: _Warnings) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise _expected("a list", value, path)
        return tuple(item(element, f"{path}[{n}]", warnings) for n, element in enumerate(value))

    return decode_list


def _mapping_decoder(item: _Decoder) -> _Decoder:
    def decode_mapping(value: Any, path: str, warnings: _Warnings) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise _expected("a mapping", value, path)
        return {
            str(key): item(element, _join(path, key), warnings)
            for key, element in value.items()
            if element is not None
        }

    return decode_mapping


def _shape_decoder(kind: type[Shape]) -> _Decoder:
    fields = msgspec.structs.fields(kind)
    by_key = {field.encode_name.lower(): (field.name, _decoder(field.type)) for field in fields}
    required = [field for field in fields if field.required]

    def decode_shape(value: Any, path: str, warnings: _Warnings) -> Shape:
        if not isinstance(value, dict):
            raise _expected("a mapping", value, path)
        found = {}
        for key, element in value.items():
            if known := by_key.get(str(key).lower()):
                if element is not None and element != "":  # as in Go, empty means not set
                    found[known[0]] = known[1](element, _join(path, key), warnings)
            elif warnings is not None and len(warnings) < _MAX_WARNINGS:
                known_keys = (field.encode_name for field in fields)
                hint = suggest(str(key), known_keys) if len(warnings) < _MAX_HINTS else ""
                warnings.append(f"{_join(path, key)}: unknown key, ignored{hint}")
        for field in required:
            if field.name not in found:
                raise InputError(f"{_join(path, field.encode_name)}: missing")
        try:
            return kind(**found)
        except InputError as error:  # from a check of several fields
            raise InputError(_at(path, str(error))) from None

    return decode_shape


def _scalar_parser(kind: Any) -> Callable[[Any], Any]:
    if hasattr(kind, "parse"):
        return cast(Callable[[Any], Any], kind.parse)
    if kind is str:
        return _parse_text
    if get_origin(kind) is None and issubclass(kind, StrEnum):
        return lambda value: parse_choice(value, kind)
    base, *limits = get_args(kind) or [kind]  # only Annotated has arguments here
    what = {bool: "true or false", int: "a whole number", float: "a number"}[base]
    for limit in limits:
        what += f" from {limit.ge}" + ("" if limit.le is None else f" to {limit.le}")

    def parse(value: Any) -> Any:
        plain = value
        if isinstance(value, str) and base is bool:
            plain = _SHORT_BOOLEANS.get(value.strip().lower(), value.strip())
        elif isinstance(value, str):
            plain = in_decimal(value.strip())
        try:
            return msgspec.convert(plain, kind, strict=False)
        except msgspec.ValidationError:
            raise _expected(what, value, "") from None

    return parse


def in_decimal(text: str) -> str:
    """Rewrite an integer in any YAML notation, such as 0x10 or 1_000, in decimal.

    Other text is returned unchanged.

    A leading zero does not make it octal: nobody who types 065 percent means 53.
    """
    try:
        return str(int(text, 10 if text.isdecimal() else 0))
    except ValueError:
        return text


def _parse_text(value: Any) -> str:
    if isinstance(value, dict | list) or value is None:
        raise _expected("text", value, "")
    return json.dumps(value) if isinstance(value, bool) else str(value)


E = TypeVar("E", bound=StrEnum)


def parse_choice(value: object, kind: type[E]) -> E:
    """Return the enum member that `value` names, in any letter case."""
    name = str(value).strip().lower()
    for member in kind:
        if member.lower() == name:
            return member
    raise _expected("one of " + ", ".join(filter(None, kind)), value, "")
