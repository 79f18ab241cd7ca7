"""The reference of the chart's values, from the comments in values.yaml."""

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

import yaml

from lab.manual.markdown import code, table
from lab.project import ROOT

VALUES_FILE = ROOT / "deploy/chart/values.yaml"


class ChartValue(NamedTuple):
    key: str  # such as "image.tag"
    default: Any
    meaning: str


def read_values(text: str) -> list[ChartValue]:
    """A value is a key with a comment above it. A mapping with no comment only groups values."""
    lines = text.splitlines()

    def walk(mapping: Any, defaults: Any, prefix: str) -> Iterator[ChartValue]:
        for name, node in mapping.value:
            key = prefix + name.value
            default = defaults[name.value]
            if meaning := _comment_above(lines, name.start_mark.line):
                yield ChartValue(key, default, meaning)
            elif isinstance(node, yaml.MappingNode) and not node.flow_style:
                yield from walk(node, default, f"{key}.")
            else:
                raise ValueError(f"{key} needs a comment above it, to say what it means")

    return list(walk(yaml.compose(text), yaml.safe_load(text), ""))


def _comment_above(lines: list[str], number: int) -> str:
    upwards = (line.strip() for line in reversed(lines[:number]))
    comment = list(takewhile(lambda line: line.startswith("#"), upwards))
    return " ".join(line.lstrip("# ") for line in reversed(comment))


def sections() -> dict[str, str]:
    values = read_values(VALUES_FILE.read_text())
    of_role = [one for one in values if one.key.startswith("clusterRole.")]
    others = [one for one in values if one not in of_role]
    return {"daemon": _table(others), "cluster-role": _table(of_role)}


def _table(values: list[ChartValue]) -> str:
    rows = ((code(one.key), code(json.dumps(one.default)), one.meaning) for one in values)
    return table(("Value", "Default", "Meaning"), rows)
