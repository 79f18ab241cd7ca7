"""The `slo-controller-config` ConfigMap, reduced to the NodeSLO of one node."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from koordlet.api.colocation import Amplification, Colocation, Normalization
from koordlet.api.errors import InputError, suggest
from koordlet.api.parsing.decode import S, Shape, decode, overlay
from koordlet.api.parsing.text import parse_json
from koordlet.api.selector import Selector
from koordlet.api.slo import (
    BurstStrategy,
    HostApplication,
    NodeSlo,
    QosStrategy,
    SystemStrategy,
    ThresholdStrategy,
)

_STRATEGIES: dict[str, tuple[str, type[Shape]]] = {
    "resource-threshold-config": ("resource_used_threshold_with_be", ThresholdStrategy),
    "resource-qos-config": ("resource_qos_strategy", QosStrategy),
    "cpu-burst-config": ("cpu_burst_strategy", BurstStrategy),
    "system-config": ("system_strategy", SystemStrategy),
}
_APPLICATIONS = "host-application-config"
_MANAGER_KEYS: dict[type[Shape], str] = {
    Colocation: "colocation-config",
    Normalization: "cpu-normalization-config",
    Amplification: "resource-amplification-config",
}
SLO_KEYS = (*_STRATEGIES, _APPLICATIONS)  # the keys that a NodeSLO replaces


class _Strategies(Shape, frozen=True):
    cluster_strategy: Any = None
    node_strategies: tuple[dict[str, Any], ...] = ()


class _Applications(Shape, frozen=True):
    applications: tuple[HostApplication, ...] | None = None
    node_configs: tuple[dict[str, Any], ...] = ()


def slo_for_node(
    data: Mapping[str, str], labels: Mapping[str, str], warnings: list[str]
) -> NodeSlo:
    slo = NodeSlo()
    known = [*SLO_KEYS, *_MANAGER_KEYS.values()]
    for key, text in data.items():
        path = f"data.{key}"
        if key not in known:
            warnings.append(f"{path}: unknown key, ignored{suggest(key, known)}")
            continue
        value = _parse(text, path)
        if key in _STRATEGIES:
            name, kind = _STRATEGIES[key]
            layers = decode(value, _Strategies, warnings, path)
            base = decode(layers.cluster_strategy or {}, kind, warnings, f"{path}.clusterStrategy")
            entries = layers.node_strategies
            path = f"{path}.nodeStrategies"
            slo = replace(slo, **{name: _for_node(base, entries, labels, warnings, path)})
        elif key == _APPLICATIONS:
            apps = decode(value, _Applications, warnings, path)
            apps = _for_node(apps, apps.node_configs, labels, warnings, f"{path}.nodeConfigs")
            slo = replace(slo, host_applications=apps.applications)
    return slo


def config_for_node(
    kind: type[S], data: Mapping[str, str], labels: Mapping[str, str], warnings: list[str]
) -> S:
    """Return this node's value of a ConfigMap key that koord-manager does not copy to a NodeSLO."""
    path = f"data.{_MANAGER_KEYS[kind]}"
    text = data.get(_MANAGER_KEYS[kind], "")
    fields = decode(_parse(text, path), dict[str, Any], warnings, path)
    entries: tuple[dict[str, Any], ...] = ()
    for key in [key for key in fields if key.lower() == "nodeconfigs"]:
        entries = decode(fields.pop(key), tuple[dict[str, Any], ...], warnings, f"{path}.{key}")
    base = decode(fields, kind, warnings, path)
    return _for_node(base, entries, labels, warnings, f"{path}.nodeConfigs")


def _parse(text: str, path: str) -> Any:
    try:
        return parse_json(text) if text.strip() else {}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _for_node(
    base: S,
    entries: tuple[dict[str, Any], ...],
    labels: Mapping[str, str],
    warnings: list[str],
    path: str,
) -> S:
    """Overlay `base` with the first entry that selects this node. Every entry is validated."""
    matching = []
    for n, entry in enumerate(entries):
        selects = False  # as in Kubernetes, no selector selects nothing
        inline = {}
        for key, value in entry.items():
            if key.lower() == "nodeselector":
                selects = decode(value, Selector, warnings, f"{path}[{n}].{key}").matches(labels)
            elif key.lower() != "name":
                inline[key] = value
        layer = decode(inline, type(base), warnings, f"{path}[{n}]")
        if selects:
            matching.append(layer)
    return overlay(base, matching[0]) if matching else base
