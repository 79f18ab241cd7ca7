"""Parse the JSON in annotations, and the YAML or JSON in files."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyjson5
import yaml

from koordlet.api.errors import InputError
from koordlet.api.parsing import limits
from koordlet.api.parsing.decode import decode
from koordlet.api.parsing.yaml_documents import NO_BREAK_SPACE, build_documents

_BARE_WORD = re.compile(r"[\w.+-]+")


def parse_json(text: str) -> Any:
    """Parse JSON as Koordinator's release posts print it.

    Some of their examples are JSON5, with `//` comments. The others are YAML in flow style, with
    `#` comments and bare quantities. Both allow trailing commas.
    """
    try:
        return pyjson5.decode(text, limits.NESTING)
    except pyjson5.Json5NestingTooDeep:
        raise InputError(limits.TOO_DEEP) from None
    except (pyjson5.Json5DecoderException, ValueError):
        return _parse_flow_yaml(text)


def _parse_flow_yaml(text: str) -> Any:
    try:
        events = map(_require_json_like, yaml.parse(text, yaml.CSafeLoader))
        documents = build_documents(events, warnings=[])
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"not JSON: {_describe(error)}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict | list):
        raise InputError("not JSON: expected one object or list")
    return documents[0]


def _require_json_like(event: Any) -> Any:
    """Reject YAML events that JSON would not have.

    YAML would take a `//` comment for part of a key, and `{not json}` for a mapping.
    """
    is_bare = isinstance(event, yaml.ScalarEvent) and not event.style
    is_block = isinstance(event, yaml.CollectionStartEvent) and not event.flow_style
    is_alias = isinstance(event, yaml.AliasEvent)
    if is_block or is_alias or (is_bare and not _BARE_WORD.fullmatch(event.value)):
        raise InputError(f"not JSON: expected a value at {_position(event.start_mark)}")
    return event


def parse_documents(data: bytes, warnings: list[str] | None = None) -> list[Any]:
    """Return the non-empty documents of a file. As in kubectl, what is not JSON is read as YAML."""
    with suppress(json.JSONDecodeError, UnicodeDecodeError):
        return list(_json_documents(data))
    # Files that were joined with `cat` have a byte order mark in the middle.
    data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    try:
        documents, noted = _yaml_documents(data)
    except InputError:
        # A no-break space belongs to its value. Only a file that is no YAML with them, such as one
        # from a web page, has them in place of spaces.
        if NO_BREAK_SPACE.encode() not in data:
            raise
        documents, noted = _yaml_documents(data.replace(NO_BREAK_SPACE.encode(), b" "))
    if warnings is not None:
        warnings += noted
    return [document for document in documents if document is not None]


def _yaml_documents(data: bytes) -> tuple[list[Any], list[str]]:
    warnings: list[str] = []
    try:
        return build_documents(yaml.parse(data, yaml.CSafeLoader), warnings), warnings
    except yaml.YAMLError as error:
        raise InputError(f"not YAML or JSON: {_describe(error)}{_advice(error, data)}") from None


def _json_documents(data: bytes) -> Iterator[Any]:
    """Yield JSON objects or lists that follow one another, as `jq` prints them."""
    text = data.decode(json.detect_encoding(data))
    # Numbers stay text, as they do in YAML.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    end = 0
    while end < len(text):
        if text[end] in " \t\r\n":
            end += 1
            continue
        if text[end] not in "{[":
            raise json.JSONDecodeError("expected an object or a list", text, end)
        try:
            document, end = decoder.raw_decode(text, end)
        except RecursionError:
            raise InputError(limits.TOO_DEEP) from None
        _check_json(document, limits.NESTING)
        yield document


def _check_json(value: Any, depth_left: int) -> None:
    if isinstance(value, dict | list):
        if not depth_left:
            raise InputError(limits.TOO_DEEP)
        for part in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_json(part, depth_left - 1)
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:  # no file or metric could hold it
            raise InputError("not JSON: an escape stands for no character") from None


def _position(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}"


def _describe(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError):
        # libyaml looks ahead, so it can meet its own, higher limit before we meet ours.
        problem = limits.TOO_DEEP if "nesting depth" in str(error.problem) else error.problem
        return f"{problem} at {_position(error.problem_mark)}"
    if isinstance(error, yaml.reader.ReaderError):
        return f"{error.reason} at byte {error.position}"
    return str(error)


def _advice(error: yaml.YAMLError, data: bytes) -> str:
    """Return a hint for the causes of a YAML error that cannot be seen in an editor."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return "; save the file as UTF-8 text"
    line = b"".join(data.splitlines()[error.problem_mark.line :][:1])
    if line.lstrip(b" ").startswith(b"\t"):
        return "; indent with spaces, not tabs"
    return ""


def first_mapping(data: bytes) -> dict[str, Any]:
    """Parse a file that holds one document. An empty file gives an empty mapping."""
    return decode(next(iter(parse_documents(data)), {}), dict[str, Any])
