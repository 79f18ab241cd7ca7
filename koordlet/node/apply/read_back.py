"""A planned value beside the kernel's."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ReadBack:
    file: str
    wanted: str
    actual: str | None
    in_step: bool
    problem: str = ""
