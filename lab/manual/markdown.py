"""Markdown that GitHub and MkDocs render alike."""

import re
from collections.abc import Iterable, Sequence

# A flag, a path, a variable, an assignment, or a lower-case word that starts a sentence.
_LITERAL = re.compile(
    r"(?<![\w`])(?:--[a-z]|~?/[\w.]|\$[A-Z]|\w+=|(?<=\. )[a-z])[^\s;]*?(?=[.,;]?(?:\s|$))"
)


def code(text: object) -> str:
    return f"`{text}`" if str(text) else ""


def code_list(items: Iterable[object]) -> str:
    return ", ".join(map(code, items))


def from_plain_text(text: str) -> str:
    """Mark the literals in a help text as code."""
    return _LITERAL.sub(lambda match: code(match[0]), text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join([header, "|" + "---|" * len(headings), *body])
