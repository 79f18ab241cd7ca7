"""`koordlet quota`: the quota trees, as the cluster role last reported them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from koordlet.api import keys
from koordlet.api.annotations import read_annotation
from koordlet.api.errors import InputError, suggest
from koordlet.cli.fleet.api import ClusterReader
from koordlet.cli.output import printing
from koordlet.cluster.quota.directory import QuotaDirectory
from koordlet.cluster.quota.gpus import Figures, format_figures
from koordlet.cluster.quota.profiles import AMPLE
from koordlet.cluster.quota.quota import BUILT_IN, DEEPEST, ROOT, Quota, read_quota
from koordlet.kube.client import Json
from koordlet.kube.resources import QUOTA
from koordlet.settings.settings import Settings

_FIGURES = ("min", "max", "runtime", "request", "used")
_NOTES = {
    "runtime": keys.QUOTA_RUNTIME,
    "request": keys.QUOTA_REQUEST,
    "used": keys.QUOTA_ALLOCATED,
}


def fetch(given: Settings, name: str) -> Json:
    listed = ClusterReader(given).list(QUOTA, Json, is_needed=True)
    directory = QuotaDirectory()
    for obj in listed:
        directory.put(obj["metadata"]["uid"], read_quota(obj))
    if name and name not in directory.quotas:
        raise InputError(f"there is no quota {name}{suggest(name, directory.quotas)}")
    return {"quotas": _trees(directory.quotas, name)}


def _trees(quotas: Mapping[str, Quota], top: str) -> list[Json]:
    children = defaultdict(list)
    shown = set[str]()
    for name in sorted(quotas):
        children[quotas[name].parent].append(name)

    def branch(name: str, depth: int, problem: str = "") -> Json:
        shown.add(name)
        below = [child for child in children[name] if child not in shown and depth < DEEPEST]
        return _entry(quotas[name], problem) | {
            "children": [branch(child, depth + 1) for child in below]
        }

    if top:
        return [branch(top, 0)]
    trees = [
        branch(name, 0) for name in sorted(children[""], key=lambda name: name in BUILT_IN[1:])
    ]
    for name in sorted(quotas, key=lambda name: (quotas[name].parent in quotas, name)):
        if name not in shown:
            trees.append(branch(name, 0, _why_loose(quotas[name].parent, quotas)))
    return trees


def _why_loose(parent: str, quotas: Mapping[str, Quota]) -> str:
    if parent == ROOT:
        return f"there is no {ROOT}; is the cluster role running?"
    return "its parents form a cycle" if parent in quotas else f"its parent {parent} does not exist"


def _entry(quota: Quota, problem: str) -> Json:
    annotations = quota.obj["metadata"].get("annotations") or {}
    figures = {"min": quota.min, "max": {r: n for r, n in quota.max.items() if n < AMPLE}}
    figures |= {
        name: read_annotation(annotations, key, Figures, []) or {} for name, key in _NOTES.items()
    }
    type_meta = {
        "name": quota.name,
        "namespace": quota.namespace,
        "problem": quota.problem or problem,
    }
    return type_meta | {name: format_figures(amounts) for name, amounts in figures.items()}


def show(report: dict[str, Any]) -> None:
    problems: list[str] = []
    rows = [row for tree in report["quotas"] for row in _rows(tree, "", "", problems)]
    printing.table(["QUOTA", "RESOURCE", *map(str.upper, _FIGURES)], rows)
    printing.warnings(problems)


def _rows(entry: Json, lead: str, stem: str, problems: list[str]) -> Iterator[list[str]]:
    """Yield a quota's rows and its children's. `lead` precedes its name, and `stem` the rest."""
    if entry["problem"]:
        problems.append(f"{entry['name']}: {entry['problem']}")
    children = entry["children"]
    title = lead + entry["name"]
    for resource in sorted({name for figure in _FIGURES for name in entry[figure]}) or ["-"]:
        yield [title, resource, *(entry[figure].get(resource, "-") for figure in _FIGURES)]
        title = f"{stem}│" if children else stem
    for child in children:
        is_last = child is children[-1]
        bend = "└─ " if is_last else "├─ "
        rest = "   " if is_last else "│  "
        yield from _rows(child, stem + bend, stem + rest, problems)
