"""Evaluate the CEL selectors of claims and DeviceClasses."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import celpy
from celpy import celtypes
from celpy.adapter import json_to_cel
from celpy.celparser import CELParseError
from celpy.evaluation import CELEvalError

from koordlet.api.errors import InputError, RefusedError, quote
from koordlet.api.quantity import parse_quantity
from koordlet.api.resource_claims import SliceDevice, full_name

_LONGEST = 10 << 10  # as in the API server


def _version(text: str) -> celtypes.ListType:
    numbers = re.findall(r"\d+", text)[:3]
    return celtypes.ListType(map(celtypes.IntType, numbers))


def _compare(left: Any, right: Any) -> int:
    if isinstance(left, list) and isinstance(right, list):
        return (list(left) > list(right)) - (list(left) < list(right))
    return (int(left) > int(right)) - (int(left) < int(right))


# The part of Kubernetes' library that selectors use. Here a quantity is a whole number.
_FUNCTIONS: dict[str, Any] = {
    "quantity": lambda text: celtypes.IntType(parse_quantity(str(text))),
    "asInteger": lambda amount: amount,
    "semver": _version,
    "major": lambda version: version[0],
    "minor": lambda version: version[1],
    "compareTo": lambda left, right: celtypes.IntType(_compare(left, right)),
    "isGreaterThan": lambda left, right: celtypes.BoolType(_compare(left, right) > 0),
    "isLessThan": lambda left, right: celtypes.BoolType(_compare(left, right) < 0),
    "lowerAscii": lambda text: celtypes.StringType(text.lower()),
    "upperAscii": lambda text: celtypes.StringType(text.upper()),
}


class _Domains(celtypes.MapType):
    def __missing__(self, domain: str) -> celtypes.MapType:
        return celtypes.MapType()


def _as_variable(driver: str, device: SliceDevice) -> celtypes.MapType:
    """Return what a selector sees as `device`."""
    attributes = {
        name: _version(given.version) if given.version else json_to_cel(given.value)
        for name, given in device.attributes.items()
    }
    capacity = {name: celtypes.IntType(given.value) for name, given in device.capacity.items()}
    fields = {
        "driver": celtypes.StringType(driver),
        "allowMultipleAllocations": celtypes.BoolType(device.allow_multiple_allocations),
        "attributes": _by_domain(driver, attributes),
        "capacity": _by_domain(driver, capacity),
    }
    return celtypes.MapType({celtypes.StringType(name): value for name, value in fields.items()})


def _by_domain(driver: str, values: Mapping[str, Any]) -> _Domains:
    domains = _Domains()
    for name, value in values.items():
        domain, _, short = map(celtypes.StringType, full_name(driver, name).partition("/"))
        if domain not in domains:
            domains[domain] = celtypes.MapType()
        domains[domain][short] = value
    return domains


@cache
def _environment() -> celpy.Environment:
    return celpy.Environment()


@cache
def _program(expression: str) -> celpy.Runner:
    if len(expression) > _LONGEST:
        raise InputError(f"it is longer than {_LONGEST} characters")
    return _environment().program(_environment().compile(expression), _FUNCTIONS)


def matches(expression: str, driver: str, device: SliceDevice) -> bool:
    """Raises RefusedError. The scheduler too gives a pod up if a selector fails on any device."""
    try:
        outcome = _program(expression).evaluate({"device": _as_variable(driver, device)})
        if isinstance(outcome, celtypes.BoolType):
            return bool(outcome)
        cause = "it is not true or false"
    except CELParseError as error:
        cause = f"its syntax is wrong, or newer than koordlet reads, at column {error.column}"
    except RecursionError:
        cause = "it is nested too deeply"
    except (CELEvalError, ValueError, TypeError, LookupError) as error:
        cause = str(error.args[0]).partition(" (in activation")[0][:200]
    raise RefusedError(f"the selector {quote(expression)} cannot be evaluated: {cause}")
