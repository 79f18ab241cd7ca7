"""Amplify a node, so that it offers more CPU or memory than it has."""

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
from koordlet.cluster.cache.pods import only
from koordlet.model.manifests.objects import Json

_AMPLIFIED = (keys.CPU, keys.MEMORY)
_HIGHEST = 1000


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def _with(node: Json, annotations: Mapping[str, str], allocatable: Mapping[str, str]) -> Json:
    metadata = {key: value for key, value in node["metadata"].items() if key != "annotations"}
    metadata |= {"annotations": dict(annotations)} if annotations else {}
    status = node.get("status") or {}
    if allocatable:
        status = status | {"allocatable": {**status["allocatable"], **allocatable}}
    return node | {"metadata": metadata, "status": status}


def with_ratios(node: Json, config: Mapping[str, str]) -> Json:
    """Annotate a node with the ConfigMap's ratios, times its CPU normalization ratio.

    An annotation that the operator has set wins.
    """
    annotations = dict(node["metadata"].get("annotations") or {})
    if (
        keys.AMPLIFICATION in annotations
        and annotations.get(keys.AMPLIFIED_BY) != annotations[keys.AMPLIFICATION]
    ):
        annotations.pop(keys.AMPLIFIED_BY, None)
        return _with(node, annotations, {})
    settings = config_for_node(Amplification, config, node["metadata"].get("labels") or {}, [])
    ratios = dict(settings.resource_amplification_ratio or {}) if settings.enable else {}
    if text := annotations.get(keys.NORMALIZATION_RATIO):
        speed: float = decode(text, Ratio, path=keys.NORMALIZATION_RATIO)
        ratios[keys.CPU] = ratios.get(keys.CPU, 1) * speed
    for key in (keys.AMPLIFICATION, keys.AMPLIFIED_BY):
        annotations.pop(key, None)
        if above_one := {name: round(ratio, 2) for name, ratio in ratios.items() if ratio > 1}:
            annotations[key] = _text(above_one)
    return _with(node, annotations, {})


def amplified(node: Json, old: Json) -> Json:
    """Return a node with its allocatable amounts amplified.

    `old` is the node before this update. An amount that differs from it comes from the kubelet, and
    so is not amplified yet.
    """
    annotations = dict(node["metadata"].get("annotations") or {})
    ratios = parse_annotation(annotations, keys.AMPLIFICATION, dict[str, float], []) or {}
    if not all(0 < ratio <= _HIGHEST for ratio in ratios.values()):
        raise InputError(f"annotation {keys.AMPLIFICATION}: expected ratios from 1 to {_HIGHEST}")
    saved = read_annotation(annotations, keys.RAW_ALLOCATABLE, Amounts, []) or Amounts()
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
    annotations.pop(keys.RAW_ALLOCATABLE, None)
    if ratios and raw:
        annotations[keys.RAW_ALLOCATABLE] = _text(format_amounts(raw))
    return _with(node, annotations, changes)


def _allocatable(node: Json) -> Amounts:
    return Amounts.parse(only((node.get("status") or {}).get("allocatable") or {}, *_AMPLIFIED))
