"""The CDI specs of prepared claims, in the directory that the runtime reads."""

import re
from pathlib import Path
from typing import Any

import msgspec

from koordlet.api.errors import RefusedError, quote
from koordlet.host.files import read_whole, write_atomically


class SpecFiles:
    """Its methods block, and raise RefusedError."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def write(self, driver: str, uid: str, spec: dict[str, Any]) -> None:
        path = self._path(driver, uid)
        data = msgspec.json.encode(spec)
        try:
            if read_whole(path) != data.decode():  # each write has the runtime read all specs again
                self._directory.mkdir(parents=True, exist_ok=True)
                write_atomically(path, data, syncs=False)  # after a reboot it is written again
        except OSError as error:
            raise RefusedError(f"koordlet cannot write {path}: {error.strerror}") from None

    def remove(self, driver: str, uid: str) -> None:
        path = self._path(driver, uid)
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise RefusedError(f"koordlet cannot remove {path}: {error.strerror}") from None

    def _path(self, driver: str, uid: str) -> Path:
        if not re.fullmatch(r"[\w-]{1,128}", uid, re.ASCII):
            raise RefusedError(f"{quote(uid)} is not a UID")
        return self._directory / f"k8s.{driver}-claim_{uid}.json"
