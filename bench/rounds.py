"""Figures from alternating rounds, with their medians, spread and ratios."""

import statistics
from collections import defaultdict

from koordlet.cli.output import printing


class Rounds:
    def __init__(self) -> None:
        self._taken: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, case: str, arm: str, *figures: float) -> None:
        self._taken[case][arm] += figures

    def ratios(self, above: str, below: str) -> dict[str, float]:
        """Of two arms' medians, by case."""
        return {
            case: statistics.median(by_arm[above]) / statistics.median(by_arm[below])
            for case, by_arm in self._taken.items()
        }

    def show(self, subject: str, *ratios: tuple[str, str]) -> None:
        """Each ratio is of the first arm's median to the second's."""
        arms = list(dict.fromkeys(arm for by_arm in self._taken.values() for arm in by_arm))
        ratios = tuple(pair for pair in ratios if set(pair) <= set(arms))
        rows = [
            (
                case,
                *(_spread(by_arm[arm]) for arm in arms),
                *(_ratio(by_arm[above], by_arm[below]) for above, below in ratios),
            )
            for case, by_arm in self._taken.items()
        ]
        heads = [*arms, *map(" / ".join, ratios)]
        printing.table((subject, *map(str.upper, heads)), rows)


def _spread(figures: list[float]) -> str:
    if not figures:
        return "-"
    least, median, most = map(_short, (min(figures), statistics.median(figures), max(figures)))
    return f"{median} ({least}-{most})"


def _short(figure: float) -> str:
    return f"{figure:.0f}" if figure >= 99.5 else f"{figure:.3g}"


def _ratio(above: list[float], below: list[float]) -> str:
    is_known = above and below and statistics.median(below)
    return f"{statistics.median(above) / statistics.median(below):.2f}" if is_known else "-"
