"""A node that offers more CPU or memory than it has, or whose CPUs count for more."""

import json
import math
from collections.abc import Mapping
from fractions import Fraction

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation, read_annotation
from koordlet.api.colocation import Amplification, Ratio
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import decode
from koordlet.api.quantity import Amounts, format_amount, format_amounts
from koordlet.api.slo_config import config_for_node
from koordlet.cluster.placing.pods import only
from koordlet.model.objects import Json

_AMPLIFIED = (keys.CPU, keys.MEMORY)
_HIGHEST = 1000


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def _with(node: Json, notes: Mapping[str, str], allocatable: Mapping[str, str]) -> Json:
    meta = {key: value for key, value in node["metadata"].items() if key != "annotations"}
    meta |= {"annotations": dict(notes)} if notes else {}
    status = node.get("status") or {}
    if allocatable:
        status = status | {"allocatable": {**status["allocatable"], **allocatable}}
    return node | {"metadata": meta, "status": status}


def with_ratios(node: Json, config: Mapping[str, str]) -> Json:
    """The ConfigMap's ratios, times that of CPU normalization. An operator's annotation wins."""
    notes = dict(node["metadata"].get("annotations") or {})
    if keys.AMPLIFICATION in notes and notes.get(keys.AMPLIFIED_BY) != notes[keys.AMPLIFICATION]:
        notes.pop(keys.AMPLIFIED_BY, None)
        return _with(node, notes, {})
    said = config_for_node(Amplification, config, node["metadata"].get("labels") or {}, [])
    ratios = dict(said.resource_amplification_ratio or {}) if said.enable else {}
    if text := notes.get(keys.NORMALIZATION_RATIO):
        speed: float = decode(text, Ratio, path=keys.NORMALIZATION_RATIO)
        ratios[keys.CPU] = ratios.get(keys.CPU, 1) * speed
    for key in (keys.AMPLIFICATION, keys.AMPLIFIED_BY):
        notes.pop(key, None)
        if above_one := {name: round(ratio, 2) for name, ratio in ratios.items() if ratio > 1}:
            notes[key] = _text(above_one)
    return _with(node, notes, {})


def amplified(node: Json, old: Json) -> Json:
    """`old` is how the node stood. What differs from it is the kubelet's word, and so is raw."""
    notes = dict(node["metadata"].get("annotations") or {})
    ratios = parse_annotation(notes, keys.AMPLIFICATION, dict[str, float], []) or {}
    if not all(0 < ratio <= _HIGHEST for ratio in ratios.values()):
        raise InputError(f"annotation {keys.AMPLIFICATION}: expected ratios from 1 to {_HIGHEST}")
    saved = read_annotation(notes, keys.RAW_ALLOCATABLE, Amounts, []) or Amounts()
    incoming = _allocatable(node)
    before = _allocatable(old)
    raw = {}
    changes = {}
    for name, amount in incoming.items():
        ratio = Fraction(str(max(ratios.get(name, 1), 1)))
        is_ours = name in saved and amount in (before.get(name), math.ceil(saved[name] * ratio))
        raw[name] = saved[name] if is_ours else amount
        if (wanted := math.ceil(raw[name] * ratio)) != amount:
            changes[name] = format_amount(name, wanted)
    notes.pop(keys.RAW_ALLOCATABLE, None)
    if ratios and raw:
        notes[keys.RAW_ALLOCATABLE] = _text(format_amounts(raw))
    return _with(node, notes, changes)


def _allocatable(node: Json) -> Amounts:
    return Amounts.parse(only((node.get("status") or {}).get("allocatable") or {}, *_AMPLIFIED))
