"""Draw the performance page's charts from its tables, so that the two cannot disagree.

A chart is an image right below the comment `<!-- chart: HEADING | HEADING -->`. It shows those
columns of the nearest table above, with a bar for the first number in each cell.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pygal
from pygal.style import Style

from lab.project import ROOT

PAGE = ROOT / "docs/reference/performance.md"

_CHART = re.compile(r"<!-- chart: (?P<headings>.+) -->\n!\[(?P<title>.+)\]\((?P<file>.+)\)")
_TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)
_NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")
_COLORS = "#0b62a4", "#d9730d", "#9a9a9a", "#3f8f4f"
# Neither a bar nor a grid line may run through a number.
_CSS = "text.value { text-anchor: start } .guide.line { display: none }"
_FRAME_PIXELS = 110
_BAR_PIXELS = 20


def charts(page: Path = PAGE) -> Iterator[tuple[Path, str]]:
    """Yield each chart's file and its SVG."""
    text = page.read_text()
    for chart in _CHART.finditer(text):
        table = _TABLE.findall(text, 0, chart.start())[-1]
        headings, _, *rows = (_cells(line) for line in table.splitlines())
        columns = {
            heading: [_first_number(row[headings.index(heading)]) for row in rows]
            for heading in chart["headings"].split(" | ")
        }
        labels = [row[0] for row in rows]
        yield page.parent / chart["file"], _draw(chart["title"], labels, columns)


def _cells(line: str) -> list[str]:
    return [re.sub(r"[`*]", "", cell).strip() for cell in line.strip("|").split("|")]


def _first_number(cell: str) -> float | None:
    found = _NUMBER.match(cell)
    return float(found[0].replace(",", "")) if found else None


def _draw(title: str, labels: Sequence[str], columns: dict[str, list[float | None]]) -> str:
    sizes = dict.fromkeys(("label_font_size", "major_label_font_size", "value_font_size"), 12)
    style = Style(background="white", font_family="sans-serif", colors=_COLORS, **sizes)
    longest = max(number or 0 for numbers in columns.values() for number in numbers)
    chart = pygal.HorizontalBar(
        title=title,
        width=900,
        height=_FRAME_PIXELS + _BAR_PIXELS * len(labels) * (len(columns) + 0.5),
        x_labels=labels[::-1],  # pygal draws from the bottom up
        range=(0, 1.12 * longest),  # leaves room for the longest bar's number
        legend_at_bottom=True,
        legend_at_bottom_columns=len(columns),
        print_values=True,
        print_values_position="top",
        value_formatter="{:,g}".format,
        truncate_label=-1,
        truncate_legend=-1,
        style=style,
        css=[..., f"inline:{_CSS}"],
        js=[],
        no_prefix=True,
    )
    chart.uuid = "chart"
    for heading, numbers in columns.items():
        chart.add(heading, numbers[::-1])
    # The comments have the date, and the script is for tooltips, which an image does not have.
    return re.sub(r"<!--.*?-->|<script.*?</script>", "", chart.render(is_unicode=True)) + "\n"
