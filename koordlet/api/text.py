"""JSON and YAML as people really write and save them."""

import codecs
import json
import re
from typing import Any

import yaml

from koordlet.api import limits
from koordlet.api.errors import InputError
from koordlet.api.yaml_loader import Loader

# Strings come first in each pattern, so that nothing inside one is taken for syntax.
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|(?:#|//)[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])", re.DOTALL)
_BARE_QUANTITY = re.compile(rf"{_STRING}|(?<![\w.])([0-9.]++[A-Za-z]{{1,2}})(?![\w+-])", re.DOTALL)
_SURROGATE_ESCAPE, _SURROGATE = re.compile(r"\\u[dD]"), re.compile("[\ud800-\udfff]")
_NO_CHARACTER = "an escape stands for no character"


def parse_json(text: str) -> Any:
    """Parse JSON that may hold comments, trailing commas and unquoted quantities."""
    try:
        try:
            value = json.loads(text)
        except json.JSONDecodeError:
            value = json.loads(_make_strict(text.lstrip("\ufeff")), strict=False)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"not JSON: {error.msg.lower().removesuffix(' at')} at {place}") from None
    except RecursionError:
        raise InputError(limits.TOO_DEEP) from None
    except ValueError:
        raise InputError("not JSON: a number is too long") from None
    if text.count("[") + text.count("{") > limits.NESTING or _SURROGATE_ESCAPE.search(text):
        _check_parsed(value, limits.NESTING)
    return value


def _check_parsed(value: Any, depth_left: int) -> None:
    if isinstance(value, dict | list):
        if not depth_left:
            raise InputError(limits.TOO_DEEP)
        for part in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_parsed(part, depth_left - 1)
    elif isinstance(value, str) and _SURROGATE.search(value):  # no file or metric could hold it
        raise InputError(f"not JSON: {_NO_CHARACTER}")


def without_comments(text: str) -> str:
    return _COMMENT.sub(_blank, text)


def _blank(match: re.Match[str]) -> str:
    """Keeps lines and columns, for error messages."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _make_strict(text: str) -> str:
    text = _TRAILING_COMMA.sub(_blank, without_comments(text))
    return _BARE_QUANTITY.sub(lambda match: match[1] or f'"{match[2]}"', text)


def decode_text(data: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell's `>` writes, with any line ends."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    # Files that were joined with `cat` have a byte order mark in the middle.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    return text.replace("\xa0", " ")  # as in text that was copied from a web page


def parse_documents(data: bytes) -> list[Any]:
    """The non-empty documents of a YAML or JSON file."""
    text = decode_text(data)
    json_error = None
    if text.lstrip().startswith(("{", "[", "//", "/*")):
        try:
            return [parse_json(text)]
        except InputError as error:
            json_error = error  # it may yet be YAML in flow style, or several documents
    try:
        return [document for document in yaml.load_all(text, Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise json_error or InputError(f"not YAML: {error.problem} at line {line}{hint}") from None
    except yaml.YAMLError as error:
        raise json_error or InputError(f"not YAML: {str(error).splitlines()[0]}") from None
    except InputError:
        raise
    except (ValueError, OverflowError):
        raise json_error or InputError(f"not YAML: {_NO_CHARACTER}") from None
