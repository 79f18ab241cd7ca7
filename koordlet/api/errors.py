"""The two kinds of expected error. Each is shown as a line or two, never as a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A flag, file or annotation is wrong. Exit status 2."""


class RefusedError(Exception):
    """The input is valid, but the request cannot be met. Exit status 1."""


def suggest(word: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """Return "; did you mean ...?" for the nearest known word, or nothing if none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=cutoff)
    return f"; did you mean {by_lower[nearest[0]]}?" if nearest else ""


def quote(value: object) -> str:
    """Format untrusted input as one short line, for an error message."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
