"""`koordlet top`: the terminal and its keys."""

import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from koordlet.api.errors import InputError, RefusedError, quote, suggest
from koordlet.cli.output import printing, top_table
from koordlet.cli.output.top_table import COLUMNS
from koordlet.node.daemon import control_socket

_QUIT = ("q", "\x04", "")
_SCROLLS = {"j": 1, "\x1b[B": 1, "k": -1, "\x1b[A": -1, " ": 20, "\x1b[6~": 20, "\x1b[5~": -20}
_SORTS = {column.key: name for name, column in COLUMNS.items()}
_HELP = "q quit  r reverse  j/k scroll  sort: " + " ".join(f"{k}={n}" for k, n in _SORTS.items())
_FRAME_LINES = 3  # the summary, the headings and the help


@dataclass(frozen=True, slots=True)
class TopView:
    by: str
    reverse: bool = False
    first_row: int = 0

    def after(self, key: str, rows: int) -> "TopView":
        if key in _SORTS:
            return TopView(_SORTS[key])
        if key == "r":
            return TopView(self.by, not self.reverse)
        return replace(self, first_row=max(min(self.first_row + _SCROLLS.get(key, 0), rows - 1), 0))


def check_column(name: str) -> str:
    if name.lower() not in COLUMNS:
        hint = suggest(name, COLUMNS)
        raise InputError(f"--sort: expected one of {', '.join(COLUMNS)}, got {quote(name)}{hint}")
    return name.lower()


def fetch(state_dir: Path, by: str) -> dict[str, Any]:
    report = control_socket.ask(state_dir, "/top")
    return report | {"pods": top_table.in_order(report["pods"], by)}


def show(report: dict[str, Any], by: str) -> None:
    printing.say(top_table.summary(report))
    printing.render(top_table.table(_rows(report, TopView(by)), by, printing.width()))


def follow(state_dir: Path, by: str, interval_s: float) -> None:
    """Refresh the table until `q` is pressed. If the daemon goes away, say so and wait for it."""
    report = fetch(state_dir, by)
    problem = ""
    view = TopView(by)
    console = Console(highlight=False, markup=False)
    due_s = time.monotonic() + interval_s
    with _single_keys(), Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            rows = _rows(report, view)
            shown = rows[view.first_row :][: max(console.height - _FRAME_LINES, 1)]
            top = Text(problem or top_table.summary(report), "red" if problem else "", no_wrap=True)
            foot = Text(_HELP, "dim", no_wrap=True)
            live.update(
                Group(top, top_table.table(shown, view.by, console.width), foot), refresh=True
            )
            if select.select([sys.stdin], [], [], max(due_s - time.monotonic(), 0))[0]:
                if (key := _read_key()) in _QUIT:
                    return
                view = view.after(key, len(rows))
                continue
            due_s = time.monotonic() + interval_s
            try:
                report = fetch(state_dir, by)
                problem = ""
            except RefusedError as error:
                problem = f"Out of date: {error}"


def _rows(report: dict[str, Any], view: TopView) -> list[top_table.Row]:
    rows = [*report["pods"], *report["hostApplications"]]
    return top_table.in_order(rows, view.by, reverse=view.reverse)


def _read_key() -> str:
    """Read one character, or the whole sequence of an arrow or page key."""
    key = os.read(sys.stdin.fileno(), 1)
    while key.startswith(b"\x1b") and not key.endswith((b"A", b"B", b"C", b"D", b"~")):
        more = select.select([sys.stdin], [], [], 0.05)[0] and os.read(sys.stdin.fileno(), 1)
        if not more:
            break
        key += more
    return key.decode(errors="replace")


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
