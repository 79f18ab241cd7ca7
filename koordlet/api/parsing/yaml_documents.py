"""YAML documents as JSON-like values, read the way kubectl reads them and within our limits.

libyaml parses the text. The values are built here from its events, because PyYAML's own loaders
set no limit on nesting or aliases, and hold a whole tree of nodes before they give the first value.

Numbers stay text, so that the label `1.10` does not become 1.1. `decode` converts them.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from koordlet.api.errors import InputError, quote
from koordlet.api.parsing import limits

NO_BREAK_SPACE = "\xa0"
_CONSTANTS = {
    change_case(word): value
    for value, words in ((None, "null ~ "), (True, "true yes on"), (False, "false no off"))
    for word in words.split(" ")
    for change_case in (str.lower, str.title, str.upper)
}
_CONSTANT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:bool")
_MERGE_KEY = "<<"
_MOST_WARNINGS = 20


class _Anchored(NamedTuple):
    """A value that aliases can repeat, and its size with its own aliases written out."""

    value: Any
    characters: int
    depth: int


def build_documents(events: Iterator[Any], warnings: list[str]) -> list[Any]:
    """Build documents from the events of `yaml.parse`.

    Raises yaml.YAMLError if the text is not YAML.
    """
    builder = _Builder(events, warnings)
    starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
    return [builder.build(next(events), depth=0) for _ in starts]


def _at_line(event: Any, message: str) -> str:
    return f"line {event.start_mark.line + 1}: {message}"


class _Builder:
    def __init__(self, events: Iterator[Any], warnings: list[str]) -> None:
        self._events = events
        self._warnings = warnings
        self._anchors: dict[str, _Anchored | None] = {}  # None while the value is being built
        self._characters = 0  # so far, with aliases written out
        self._aliased_characters = 0
        self._deepest = 0  # within the innermost anchored value

    def build(self, event: Any, depth: int) -> Any:
        """Build the value that starts with `event`, inside `depth` lists and mappings."""
        if event.anchor is None:
            return self._value(event, depth)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        characters_before = self._characters
        deepest_before = self._deepest
        self._deepest = depth
        self._anchors[event.anchor] = None
        value = self._value(event, depth)
        characters = self._characters - characters_before
        self._anchors[event.anchor] = _Anchored(value, characters, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise InputError(_at_line(event, f"no anchor is named {quote(event.anchor)}"))
        anchored = self._anchors[event.anchor]
        if anchored is None:
            raise InputError(_at_line(event, "an alias is inside what it stands for"))
        self._characters += anchored.characters
        self._aliased_characters += anchored.characters
        if self._aliased_characters > limits.ALIASED_CHARACTERS:
            mebibytes = limits.ALIASED_CHARACTERS >> 20
            raise InputError(_at_line(event, f"aliases repeat over {mebibytes} MiB"))
        self._reach(event, depth + anchored.depth)
        return anchored.value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > limits.NESTING:
            raise InputError(_at_line(event, limits.TOO_DEEP))
        self._deepest = max(self._deepest, depth)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._characters += len(event.value) + 1
            is_plain = event.implicit[0] or event.tag in _CONSTANT_TAGS
            return _CONSTANTS.get(event.value, event.value) if is_plain else event.value
        self._characters += 1
        self._reach(event, depth + 1)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(depth + 1)
        items = []
        while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
            items.append(self.build(item, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written = set()  # a key may well replace one that was merged in
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._key(event, depth)
            value = self.build(next(self._events), depth)
            if key == _MERGE_KEY and isinstance(event, yaml.ScalarEvent) and event.implicit[0]:
                mapping |= _merged(event, value)
                continue
            if key in written:
                self._note_repeated(event, key, depth)
            written.add(key)
            mapping[key] = value
        return mapping

    def _key(self, event: Any, depth: int) -> str:
        built = self.build(event, depth)
        key = event.value if isinstance(event, yaml.ScalarEvent) else built
        if not isinstance(key, str):
            raise InputError(_at_line(event, f"expected text as a key, got {quote(key)}"))
        if key.startswith(NO_BREAK_SPACE):  # it would land in the wrong mapping, and be ignored
            raise InputError(_at_line(event, "it is indented with no-break spaces; use plain ones"))
        return key

    def _note_repeated(self, event: Any, key: str, depth: int) -> None:
        if depth == 1 and key in ("apiVersion", "kind"):  # kubectl would lose the first object
            raise InputError(_at_line(event, f"{key} is given twice; put --- between documents"))
        if len(self._warnings) < _MOST_WARNINGS:
            self._warnings.append(_at_line(event, f"{quote(key)} is given twice; the last counts"))


def _merged(event: Any, value: Any) -> dict[str, Any]:
    """Return the mapping that a merge key stands for. Of several mappings, the first wins."""
    merged: dict[str, Any] = {}
    for source in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise InputError(_at_line(event, f"expected a mapping to merge, got {quote(source)}"))
        merged |= source
    return merged
