"""Turn the limits on batch work, which move all the time, into a few entries for the log."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from koordlet.model.action import ActionKind
from koordlet.model.blame import Contended

_DEEPER = 0.75  # of the highest that a limit has been since its last entry
_BETWEEN_ENTRIES_S = 10


class CutTarget(NamedTuple):
    subject: str  # a workload's title
    resource: Contended
    place: str = ""  # a disk or a direction, since a workload may be cut on several


class Cut(NamedTuple):
    amount: float
    what: str  # such as "held to 400m"
    reason: str


class CutEntry(NamedTuple):
    kind: ActionKind
    target: CutTarget
    what: str
    reason: str


@dataclass(slots=True)
class _Logged:
    at_s: float
    highest: float


class CutLog:
    """A cut has an entry when it begins, when it falls by a quarter, and when it ends."""

    def __init__(self) -> None:
        self._logged: dict[CutTarget, _Logged] = {}

    def entries(self, cuts: Mapping[CutTarget, Cut], now_s: float) -> Iterator[CutEntry]:
        for target in [target for target in self._logged if target not in cuts]:
            del self._logged[target]
            what = f"no longer held on {target.place or target.resource.in_words}"
            yield CutEntry(ActionKind.RELEASE, target, what, "the limit is no longer needed")
        for target, cut in cuts.items():
            last = self._logged.get(target)
            if last is None or (
                cut.amount <= _DEEPER * last.highest and now_s - last.at_s >= _BETWEEN_ENTRIES_S
            ):
                self._logged[target] = _Logged(now_s, cut.amount)
                yield CutEntry(ActionKind.CUT, target, cut.what, cut.reason)
            else:
                last.highest = max(last.highest, cut.amount)
