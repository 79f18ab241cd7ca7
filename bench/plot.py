"""Draw a figure under each daemon, as an SVG file."""

import math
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


def draw_bars(path: Path, bars: Mapping[str, Mapping[str, float]], title: str) -> None:
    """`bars` has each daemon's ratios, by case. The last daemon is ours."""
    colors = (*("#9a9a9a", "#d9730d")[: len(bars) - 1], "#0b62a4")
    sizes = {"label_font_size": 12, "major_label_font_size": 12, "value_font_size": 11}
    style = Style(background="white", font_family="sans-serif", colors=colors, **sizes)
    highest = max(ratio for own in bars.values() for ratio in own.values())
    decades = range(math.ceil(math.log10(highest)) + 1)
    # pygal's logarithmic bars start at the least value, so the logarithms are drawn instead.
    chart = pygal.Bar(
        title=title,
        width=1200,
        height=420,
        legend_at_bottom=True,
        legend_at_bottom_columns=len(bars),
        print_values=True,
        print_values_position="top",
        truncate_label=-1,
        x_labels=list(next(iter(bars.values()))),
        y_labels=[{"value": 0.3 + n, "label": f"{10**n}x"} for n in decades],
        value_formatter=lambda height: f"{float(f'{10 ** (height - 0.3):.2g}'):g}",
        range=(0, 0.6 + math.log10(highest)),
        style=style,
        js=[],
        no_prefix=True,
    )
    for name, ratios in bars.items():
        chart.add(name, [0.3 + math.log10(ratio) for ratio in ratios.values()])
    chart.render_to_file(str(path))


def draw(path: Path, lines: Mapping[str, Sequence[Trace]], across: str, up: str) -> None:
    style = Style(background="white", font_family="sans-serif", colors=("#0b62a4", "#d9730d"))
    shape = {"width": 720, "height": 320, "legend_at_bottom": True, "include_x_axis": True}
    pen = {"show_dots": False, "stroke_style": {"width": 3}, "style": style}
    chart = pygal.XY(x_title=across, y_title=up, js=[], no_prefix=True, **shape, **pen)
    for name, traces in lines.items():
        chart.add(name, median_trace(traces))
    chart.render_to_file(str(path))
