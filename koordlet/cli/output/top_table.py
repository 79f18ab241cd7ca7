"""The table that `koordlet top` shows, from the daemon's report. Pure."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rich.table import Table
from rich.text import Text

from koordlet.api.classes import Qos
from koordlet.api.quantity import round_bytes
from koordlet.cli.output import phrases

Row = Mapping[str, Any]
_UNKNOWN = "-"
_ENOUGH_OF_A_NAME = 24  # characters
_FIRST_TO_GO = (
    *("cpi", "cold", "cpus", "devices", "memory-pressure", "io-pressure", "throttled"),
    *("class", "cpu-pressure"),
)
_RANKS = {qos: rank for rank, qos in enumerate(Qos)}


class Column(NamedTuple):
    heading: str
    key: str  # to press, to sort by it
    figure: Callable[[Row], Any]  # what is sorted; None if it is not known
    show: Callable[[Any], str] = str
    is_number: bool = True


def _title(row: Row) -> str:
    name = f"{row['namespace']}/{row['name']}" if "namespace" in row else f"host:{row['name']}"
    return phrases.printable(name)


def _devices(row: Row) -> str | None:
    """Describe a pod's allocated devices, and then its use of any GPUs."""
    held = {"resourceStatus": {}, "deviceAllocated": row.get("deviceAllocated", {})}
    parts = [phrases.results(held)]
    for use in row["gpus"]:
        busy = _UNKNOWN if use["busyShare"] is None else f"{use['busyShare']:.0%}"
        memory = _UNKNOWN if use["memoryBytes"] is None else round_bytes(use["memoryBytes"])
        parts.append(f"[{busy} {memory}]")
    return " ".join(filter(None, parts)) or None


def _pressure(resource: str, heading: str, key: str) -> Column:
    return Column(heading, key, lambda row: row["pressure"].get(resource), "{:.1f}".format)


def _throughput(heading: str, key: str, *directions: str) -> Column:
    """Make a column of bytes a second, in both directions together."""

    def figure(row: Row) -> float | None:
        rates = [row[f"{direction}BytesPerSecond"] for direction in directions]
        return None if None in rates else sum(rates)

    return Column(heading, key, figure, round_bytes)


def _neighbour(row: Row) -> str | None:
    worst = row["worstNeighbour"]
    return phrases.printable(f"{worst['owner']} ({worst['resource']})") if worst else None


COLUMNS = {
    "name": Column("POD", "n", _title, is_number=False),
    "class": Column(
        "CLASS", "s", lambda row: _RANKS.get(row["qosClass"]), lambda n: [*Qos][n], False
    ),
    "cpus": Column("CPUS", "u", lambda row: row["cpus"], is_number=False),
    "cpu": Column("CPU", "c", lambda row: row["cpuCores"], phrases.cores),
    "throttled": Column("THROTTLED", "t", lambda row: row["throttledShare"], "{:.0%}".format),
    "memory": Column("MEMORY", "m", lambda row: row["memoryBytes"], round_bytes),
    "cold": Column("COLD", "o", lambda row: row["coldBytes"], round_bytes),
    "disk": _throughput("DISK/S", "b", "diskRead", "diskWritten"),
    "network": _throughput("NET/S", "w", "networkReceived", "networkSent"),
    "cpu-pressure": _pressure("cpu", "P-CPU", "p"),
    "memory-pressure": _pressure("memory", "P-MEM", "e"),
    "io-pressure": _pressure("io", "P-IO", "i"),
    "cpi": Column("CPI", "y", lambda row: row["cpi"], "{:.2f}".format),
    "neighbour": Column("SLOWED-BY", "g", _neighbour, is_number=False),
    "devices": Column("DEVICES", "d", _devices, is_number=False),
}


def in_order(rows: list[Row], by: str, *, reverse: bool = False) -> list[Row]:
    """Sort numbers from the largest and words from A. Unknown values always go last."""
    column = COLUMNS[by]
    named = sorted(rows, key=_title)
    known = [row for row in named if column.figure(row) is not None]
    known.sort(key=column.figure, reverse=column.is_number != reverse)
    return known + [row for row in named if column.figure(row) is None]


def summary(report: Row) -> str:
    def use(row: Row) -> str:
        return f"CPU {_cell(COLUMNS['cpu'], row)}, memory {_cell(COLUMNS['memory'], row)}"

    how = report["coldMechanism"]
    cold = "estimated" if how == "estimate" else f"by {how}"
    return (
        f"Node: {use(report['node'])}. System: {use(report['system'])}."
        f" Pods: {len(report['pods'])}. Memory is {report['memoryPolicy']}; cold is {cold}."
    )


def _columns_for(rows: list[Row], by: str, width: float) -> dict[str, Column]:
    """Leave out columns until the rest fit. The one that is sorted by stays."""
    needs = {}
    for name, column in COLUMNS.items():
        longest = max((len(_cell(column, row)) for row in rows), default=0)
        needs[name] = 1 + max(len(column.heading), min(longest, _ENOUGH_OF_A_NAME))
    for name in _FIRST_TO_GO:
        if sum(needs.values()) > width and name != by:
            del needs[name]
    return {name: COLUMNS[name] for name in needs}


def table(rows: list[Row], by: str, width: float = math.inf) -> Table:
    """Build the table. In a narrow terminal, words are cut before numbers are."""
    columns = _columns_for(rows, by, width)
    grid = Table(box=None, pad_edge=False, collapse_padding=True)
    for name, column in columns.items():
        style = "bold reverse" if name == by else "bold"
        if column.is_number:
            grid.add_column(column.heading, header_style=style, justify="right", no_wrap=True)
        else:
            grid.add_column(column.heading, header_style=style)
    for row in rows:
        cells = (_cell(column, row) for column in columns.values())
        grid.add_row(*(Text(cell, no_wrap=True, overflow="ellipsis") for cell in cells))
    return grid


def _cell(column: Column, row: Row) -> str:
    figure = column.figure(row)
    return _UNKNOWN if figure is None else column.show(figure)
