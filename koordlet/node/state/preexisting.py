"""The containers that were running when koordlet first started here. It never restarts those."""

from pathlib import Path

import msgspec

from koordlet.host import stored

FORMAT = 1


class _Content(msgspec.Struct):
    format: int
    containers: frozenset[str]  # their ids


def load(path: Path) -> frozenset[str] | None:
    """Return their ids, or None at the first start.

    If the file is lost, a start counts as first.
    """
    content = stored.load(path, FORMAT, msgspec.json.Decoder(_Content).decode)
    return content.containers if content else None


def save(path: Path, containers: frozenset[str]) -> None:
    stored.Saver(path).save(msgspec.json.encode(_Content(FORMAT, containers), order="sorted"))
