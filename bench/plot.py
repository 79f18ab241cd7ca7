"""Draw how something changed over time, under each daemon, as an SVG file."""

import statistics
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from pathlib import Path

import pygal
from pygal.style import Style

Trace = Sequence[tuple[float, float]]  # seconds from 0, and the value from then on

_STEP_S = 0.02


def median_trace(traces: Sequence[Trace]) -> Trace:
    """For as long as the shortest one lasts. Only the corners are kept."""
    times = [n * _STEP_S for n in range(int(min(trace[-1][0] for trace in traces) / _STEP_S) + 1)]
    values = [statistics.median(_value_at(trace, at_s) for trace in traces) for at_s in times]
    return [
        (at_s, value)
        for n, (at_s, value) in enumerate(zip(times, values, strict=True))
        if not 0 < n < len(values) - 1 or not values[n - 1] == value == values[n + 1]
    ]


def _value_at(trace: Trace, at_s: float) -> float:
    return trace[bisect_right(trace, at_s, key=lambda point: point[0]) - 1][1]


def draw(path: Path, lines: Mapping[str, Sequence[Trace]], across: str, up: str) -> None:
    style = Style(background="white", font_family="sans-serif", colors=("#0b62a4", "#d9730d"))
    shape = {"width": 720, "height": 320, "legend_at_bottom": True, "include_x_axis": True}
    pen = {"show_dots": False, "stroke_style": {"width": 3}, "style": style}
    chart = pygal.XY(x_title=across, y_title=up, js=[], no_prefix=True, **shape, **pen)
    for name, traces in lines.items():
        chart.add(name, median_trace(traces))
    chart.render_to_file(str(path))
