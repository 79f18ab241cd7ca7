"""Features as a table: whether the node can have each, whether it is on, and what it is doing."""

from collections.abc import Iterable
from typing import Any

from koordlet.cli.output import printing


def show(statuses: Iterable[dict[str, Any]]) -> None:
    printing.table(("FEATURE", "AVAILABLE", "ON", "ACTING", "DETAIL"), map(_row, statuses))


def _row(status: dict[str, Any]) -> tuple[Any, ...]:
    detail = status["reason"] + (f". Fix: {status['remedy']}" if status["remedy"] else "")
    detail = detail or f"by {status['mechanism']}"
    if status["action"] and status["available"]:
        detail += f"; {status['action']}" if status["enforced"] else f". If on: {status['action']}"
    return (
        status["feature"],
        printing.verdict("yes" if status["available"] else "no", status["available"]),
        "yes" if status["enforced"] else "no",
        "yes" if status["acting"] else "no",
        detail,
    )
