"""Add up blames over time."""

from collections import deque
from collections.abc import Iterable, Sequence

from koordlet.model.blame import Blame, Cause, CauseKind, Episode

RECENT_S = 60
SUFFERING_S = 3  # of the recent seconds
_ROUNDING_S = 1e-6


def totals(episodes: Iterable[Episode], since_s: float) -> list[Episode]:
    """Join the episodes of each victim and cause, worst first.

    One that began before `since_s` counts in proportion.
    """
    joined: dict[tuple[str, Cause], Episode] = {}
    for blame, start_s, end_s in episodes:
        if end_s <= since_s:
            continue
        stalled_s = blame.stalled_s
        if start_s < since_s:
            stalled_s *= (end_s - since_s) / (end_s - start_s)
            start_s = since_s
        if earlier := joined.get((blame.victim, blame.cause)):
            stalled_s += earlier.blame.stalled_s
            start_s = min(start_s, earlier.start_s)
            end_s = max(end_s, earlier.end_s)
        total = blame._replace(stalled_s=stalled_s)
        joined[blame.victim, blame.cause] = Episode(total, start_s, end_s)
    return sorted(joined.values(), key=lambda episode: -episode.blame.stalled_s)


class RecentBlames:
    """The last minute's blames."""

    def __init__(self) -> None:
        self._episodes: deque[Episode] = deque()
        self._totals_s: dict[tuple[str, Cause], float] = {}  # by victim and cause

    def add(self, episodes: Sequence[Episode], now_s: float) -> None:
        self._episodes += episodes
        for episode in episodes:
            self._count(episode.blame, 1)
        while self._episodes and self._episodes[0].end_s <= now_s - RECENT_S:
            self._count(self._episodes.popleft().blame, -1)

    def _count(self, blame: Blame, sign: int) -> None:
        key = blame.victim, blame.cause
        total_s = self._totals_s.pop(key, 0) + sign * blame.stalled_s
        if total_s > _ROUNDING_S:
            self._totals_s[key] = total_s

    def worst_first(self) -> list[Blame]:
        blames = (Blame(*key, total_s) for key, total_s in self._totals_s.items())
        return sorted(blames, key=lambda blame: -blame.stalled_s)

    def total_of(self, victim: str, cause: Cause) -> Blame:
        return Blame(victim, cause, self._totals_s.get((victim, cause), 0))

    def worst_neighbours(self) -> dict[str, Blame]:
        """Return each victim's worst neighbour."""
        blames = reversed(self.worst_first())
        return {blame.victim: blame for blame in blames if blame.kind is CauseKind.NEIGHBOUR}

    def suffering(self) -> dict[str, Blame]:
        """Return the worst cause for each victim that has stalled for SUFFERING_S or more."""
        stalled_s: dict[str, float] = {}
        worst: dict[str, Blame] = {}
        for blame in self.worst_first():
            stalled_s[blame.victim] = stalled_s.get(blame.victim, 0) + blame.stalled_s
            worst.setdefault(blame.victim, blame)
        return {title: blame for title, blame in worst.items() if stalled_s[title] >= SUFFERING_S}
