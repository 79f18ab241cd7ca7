"""How a setting is declared: its subject, default, parser and help text."""

from collections.abc import Callable
from dataclasses import field
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from koordlet.api.duration import parse_duration
from koordlet.api.parsing.decode import parse_choice
from koordlet.settings.values import parse_mode, parse_path, parse_switch


class Flag(NamedTuple):
    """One setting. `--help`, the chart's schema and the manual are generated from these."""

    subject: str
    default: str  # spelt as a user would spell it; empty means none
    parse: Callable[[str], Any]
    metavar: str  # "a|b" lists the choices
    meaning: str

    @property
    def is_switch(self) -> bool:
        return self.parse is parse_switch

    @property
    def choices(self) -> list[str]:
        return self.metavar.split("|") if "|" in self.metavar else []


class Subject:
    """A heading in `--help`. Each method declares a dataclass field for a flag under it."""

    def __init__(self, title: str) -> None:
        self.title = title

    def value(self, default: str, parse: Callable[[str], Any], metavar: str, meaning: str) -> Any:
        return field(metadata={"flag": Flag(self.title, default, parse, metavar, meaning)})

    def switch(self, default: str, meaning: str) -> Any:
        return self.value(default, parse_switch, "", meaning)

    def choice(self, default: str, choices: type[StrEnum], meaning: str) -> Any:
        return self.value(default, partial(parse_choice, kind=choices), "|".join(choices), meaning)

    def mode(self, meaning: str) -> Any:
        return self.value("auto", parse_mode, "auto|on|off", meaning)

    def duration(self, default: str, meaning: str) -> Any:
        return self.value(default, parse_duration, "DURATION", meaning)

    def directory(self, default: str, meaning: str) -> Any:
        return self.value(default, parse_path, "DIR", meaning)

    def file(self, default: str, meaning: str) -> Any:
        return self.value(default, parse_path, "FILE", meaning)

    def socket(self, default: str, meaning: str) -> Any:
        return self.value(default, parse_path, "PATH", meaning)
