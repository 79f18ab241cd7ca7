"""Files in the state directory that are written whole, and that say which format they are in."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from koordlet.api.errors import RefusedError
from koordlet.host.files import write_atomically

log = logging.getLogger(__name__)
T = TypeVar("T")

DAMAGE = (msgspec.DecodeError, UnicodeDecodeError)


class _Version(msgspec.Struct):
    format: int


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        set_aside(path, error.strerror)
        return None


def set_aside(path: Path, cause: object) -> None:
    try:
        fate = f"is kept as {path.replace(path.with_name(f'{path.name}.damaged')).name} and"
    except OSError:
        fate = "is"
    log.warning("%s is damaged (%s); it %s rebuilt", path, cause, fate)


def check_format(path: Path, header: bytes, newest: int) -> None:
    if (found := msgspec.json.decode(header, type=_Version).format) > newest:
        raise RefusedError(f"{path} has format {found}, and this koordlet reads up to {newest}")


def load(
    path: Path,
    newest: int,
    decode: Callable[[bytes], T],
    salvage: Callable[[bytes], T] | None = None,
) -> T | None:
    """Load a JSON file whose content can be rebuilt. A damaged one is set aside, and salvaged."""
    if (data := read(path)) is None:
        return None
    try:
        check_format(path, data, newest)
        return decode(data)
    except DAMAGE as error:
        set_aside(path, error)
    with suppress(*DAMAGE):
        return salvage(data) if salvage else None
    return None


class Saver:
    """The writer of one state file.

    A failure, such as a full disk, is logged once and not raised.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.problem = ""  # why the file is behind, if it is

    def save(self, data: bytes) -> bool:
        try:
            write_atomically(self._path, data)
            self.problem = ""
        except OSError as error:
            if not self.problem:
                log.error("cannot write %s: %s; will keep trying", self._path, error.strerror)
            self.problem = f"cannot write {self._path}: {error.strerror}"
        return not self.problem
