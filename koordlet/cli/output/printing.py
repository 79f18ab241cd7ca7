"""Print text for people. It may come from a tenant, so control characters are escaped."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from koordlet.cli.output.phrases import printable


def _console() -> Console:
    # In a pipe, keep each row on one line for grep.
    width = None if sys.stdout.isatty() else 1000
    return Console(width=width, highlight=False, markup=False, emoji=False)


def width() -> int:
    return _console().width


def say(text: str = "", style: str = "") -> None:
    if sys.stdout.isatty():
        _console().print(printable(text), style=style, soft_wrap=True)
    else:  # a pipe takes no styles, and may take many thousands of lines
        print(printable(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Print a table. Only the last column, which is prose, wraps."""
    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, no_wrap=heading != headings[-1], overflow="fold")
    for row in rows:
        grid.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
    render(grid)


def columns(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table that may have thousands of rows, for which `table` takes seconds."""
    lines = [headings, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def render(figure: RenderableType) -> None:
    console = _console()
    with console.capture() as captured:
        console.print(figure)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def verdict(text: str, good: bool) -> Text:
    return Text(printable(text), style="green" if good else "yellow")


def warnings(lines: Sequence[str]) -> None:
    if lines:
        say()
    for line in lines:
        say(f"warning: {line}", "yellow")
