"""Something that koordlet did, as `koordlet log` lists it."""

from enum import StrEnum
from typing import NamedTuple

KEPT_S = 7 * 24 * 3600  # how long the history keeps an action, or a stall
HOST = "host"  # the subject of what is done to no single pod or host application


class ActionKind(StrEnum):
    ALLOCATION = "allocation"
    REFUSAL = "refusal"
    CUT = "cut"
    RELEASE = "release"  # the end of a cut
    EVICTION = "eviction"
    REPAIR = "repair"


class Action(NamedTuple):
    at_s: float  # since 1970
    kind: ActionKind
    subject: str  # a workload's title
    what: str  # such as "held to 400m"
    reason: str
    resource: str = ""  # of a cut or a release
