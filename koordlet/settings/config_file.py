"""Read the --config file, whose keys are the names of flags."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from koordlet.api.errors import InputError, suggest
from koordlet.api.parsing.decode import decode
from koordlet.api.parsing.text import parse_documents
from koordlet.host.files import read_input


class GivenValue(NamedTuple):
    place: str  # where it was given, for error messages
    text: str


def read_config(path: Path, flags: Collection[str], warnings: list[str]) -> dict[str, GivenValue]:
    """Return the file's values by flag. An unknown key adds a warning."""
    try:
        parsed = parse_documents(read_input(path), warnings)
        documents = [decode(one, dict[str, Any]) for one in parsed]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    by_letters = {flag.replace("-", ""): flag for flag in flags}  # so stateDir and state_dir work
    values = {}
    for key, value in (item for document in documents for item in document.items()):
        if flag := by_letters.get(re.sub("[-_]", "", key.lower())):
            values[flag] = GivenValue(f"{path}: {key}", _as_flag_text(value))
        else:
            warnings.append(f"{path}: {key}: unknown key, ignored{suggest(key, flags)}")
    return values


def _as_flag_text(value: Any) -> str:
    """Spell a YAML value as it would be spelt on the command line."""
    if isinstance(value, dict):
        return ",".join(f"{key}={_as_flag_text(one)}" for key, one in value.items())
    if isinstance(value, list):
        return ",".join(map(_as_flag_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
