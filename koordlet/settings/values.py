"""Parse the values of flags. Each error says what was expected."""

import re
from enum import StrEnum
from pathlib import Path

from koordlet.api.errors import InputError, quote
from koordlet.api.parsing.decode import decode, parse_choice
from koordlet.api.quantity import parse_quantity
from koordlet.model import controls, layout
from koordlet.model.controls import UNSET
from koordlet.model.node import EQUAL_WEIGHTS, Mode, Protection
from koordlet.model.plan import Injection

_EVENT = re.compile(r"[\w.:=-]+", re.ASCII)
_MOST_IN_GROUP = 8  # as in native/perf.h
CEDABLE: tuple[str, ...] = (*UNSET, *Injection.PARTS)


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def parse_switch(text: str) -> bool:
    return decode(text, bool)


def parse_cores(text: str) -> float:
    if not (millis := parse_quantity(text, 1000)) or millis > 1000:
        raise InputError(f'expected from "1m" to "1", which is a whole CPU, got {quote(text)}')
    return millis / 1000


def parse_event_groups(text: str) -> tuple[tuple[str, ...], ...]:
    groups = tuple(tuple(map(str.strip, one.split("+"))) for one in text.split(",") if one.strip())
    for names in groups:
        if len(names) > _MOST_IN_GROUP or not all(map(_EVENT.fullmatch, names)):
            expected = f"the names of up to {_MOST_IN_GROUP} perf events, joined by +"
            raise InputError(f"expected {expected}, got {quote('+'.join(names))}")
    return groups


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise InputError(
            f'expected HOST:PORT or :PORT, such as "127.0.0.1:9316", got {quote(text)}'
        )
    return host.strip("[]"), int(port)


def parse_cgroup(text: str) -> str:
    if not text.strip("/"):
        return "/"
    if cgroup := layout.resolve(text) or layout.resolve(f"/{text}"):
        return cgroup
    raise InputError(f'expected a cgroup such as "/" or "/kubelet.slice", got {quote(text)}')


def parse_fields(text: str) -> frozenset[str]:
    # A field may also be named by its file, in either cgroup version.
    names = {str(name): name for name in CEDABLE} | {
        "cpu.weight": controls.CPU_SHARES,
        "cpu.max": controls.CPU_QUOTA,
        "cpu.cfs_quota_us": controls.CPU_QUOTA,
        "memory.max": controls.MEMORY_LIMIT,
        "memory.limit_in_bytes": controls.MEMORY_LIMIT,
    }
    words = text.lower().replace(",", " ").split()
    if unknown := next((word for word in words if word not in names), None):
        raise InputError(f"expected some of {', '.join(CEDABLE)}, got {quote(unknown)}")
    return frozenset(names[word] for word in words)


def parse_interfaces(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.replace(",", " ").split()))
    if odd := next((name for name in names if not re.fullmatch("[^/:]{1,15}", name)), None):
        raise InputError(f'expected names such as "eth0", got {quote(odd)}')
    return names


def parse_two_digits(text: str) -> str:
    if not re.fullmatch("[0-9]{1,2}", text):
        raise InputError(f"expected a number from 00 to 99, got {quote(text)}")
    return text.zfill(2)


def parse_name(text: str) -> str:
    if not re.fullmatch("[a-z0-9]([-.a-z0-9]*[a-z0-9])?", text):
        raise InputError(f"expected a Kubernetes name, in lower case, got {quote(text)}")
    return text


def parse_names(text: str) -> frozenset[str]:
    return frozenset(map(parse_name, text.replace(",", " ").split()))


def parse_path(text: str) -> Path:
    return Path(text.removeprefix("unix://")).absolute()


def parse_paths(text: str) -> tuple[Path, ...]:
    if not (parts := [part.strip() for part in text.split(",") if part.strip()]):
        raise InputError(f"expected directories, got {quote(text)}")
    return tuple(map(parse_path, parts))


def parse_resource_managers(text: str) -> dict[str, tuple[str, ...]]:
    """Return the ResourceManagers' URLs by YARN cluster id. An id may be empty."""
    clusters: dict[str, tuple[str, ...]] = {}
    for part in filter(None, map(str.strip, text.split(","))):
        if not (match := re.fullmatch(r"(?:([\w.-]+)\s*=\s*)?(https?://[^\s?#@]+?)/*", part)):
            raise InputError(f'expected a URL such as "http://rm1:8088", got {quote(part)}')
        cluster = match[1] or ""
        clusters[cluster] = (*clusters.get(cluster, ()), match[2])
    return clusters


def parse_count(text: str) -> int:
    if not text.isdecimal():
        raise InputError(f"expected a whole number from 0, got {quote(text)}")
    return int(text)


def parse_weights(text: str) -> dict[str, int]:
    """Resources that are not named keep their weight of 1."""
    names = {spelt: name for name in EQUAL_WEIGHTS for spelt in (name, name.rpartition("/")[2])}
    weights = dict(EQUAL_WEIGHTS)
    for item in text.lower().replace(",", " ").split():
        name, _, weight = item.partition("=")
        if name not in names:
            raise InputError(f"expected some of {', '.join(EQUAL_WEIGHTS)}, got {quote(name)}")
        weights[names[name]] = parse_count(weight)
    return weights


class _OnOff(StrEnum):
    ON = "on"
    OFF = "off"


def parse_on_off(text: str) -> bool:
    return parse_choice(_as_typed(text), _OnOff) is _OnOff.ON


def parse_mode(text: str) -> Mode:
    return parse_choice(_as_typed(text), Mode)


def parse_protection(text: str) -> Protection:
    return parse_choice(_as_typed(text), Protection)


def _as_typed(text: str) -> str:
    """Turn true and false back into on and off, which YAML reads as booleans."""
    return {"true": "on", "false": "off"}.get(text.lower(), text)
