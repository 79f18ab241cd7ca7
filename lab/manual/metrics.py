"""The reference of metrics, from the exporters' own names, labels and help texts."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics import MetricWrapperBase

from koordlet.cluster.metrics import ClusterMetrics
from koordlet.collectors.export import series
from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.collectors.targets import TargetKind
from koordlet.control.clock import Clock
from koordlet.control.health import Health
from koordlet.dra.metrics import DraMetrics
from koordlet.node.apply.network.applier import _FAMILIES as NETWORK_FAMILIES
from lab.manual import invented_scrape
from lab.manual.markdown import code, code_list, table

_LABEL_NAME = re.compile(r'(\w+)="')
# Their collectors show labels only on series, and have none without a real link or API server.
_NETWORK_LABELS = ["node", "interface", "direction", "class"]
_WATCH_LABELS = {"koordlet_cluster_watch_resource_version": ["kind", "watched_namespace"]}


class Family(NamedTuple):
    name: str
    type: str
    labels: list[str]
    meaning: str


def sections() -> dict[str, str]:
    daemon = DaemonMetrics()
    cluster = ClusterMetrics()
    DraMetrics(dra_registry := CollectorRegistry())
    of_node = [*_parse(invented_scrape.node_metrics()), *_parse(invented_scrape.qos_metrics())]
    of_daemon = _with_declared_labels(
        _parse(invented_scrape.daemon_metrics(daemon)), daemon.registry
    )
    of_cluster = _with_declared_labels(_collect(cluster.registry), cluster.registry)
    of_loops = (family._replace(labels=["controller"]) for family in _collect(Health(Clock())))
    of_network = (
        Family(f"koordlet_network_class_{name}", _type_of(name), _NETWORK_LABELS, meaning)
        for name, meaning in NETWORK_FAMILIES.items()
    )
    return {
        "usage": _usage_table(),
        "node": _table(of_node),
        "network": _table(of_network),
        "daemon": _table(of_daemon),
        "dra": _table(_with_declared_labels(_collect(dra_registry), dra_registry)),
        "controllers": _table(of_loops),
        "cluster-role": _table(of_cluster),
    }


def _usage_table() -> str:
    rows = (
        (
            code(f"koordlet_<level>_{family.name}"),
            _type_of(family.name),
            "All" if len(family.levels) == len(TargetKind) else code_list(family.levels),
            code_list(_LABEL_NAME.findall(invented_scrape.own_labels(family))),
            family.meaning,
        )
        for family in sorted((*series.INTERNAL, *series.EXTERNAL), key=lambda one: one.name)
    )
    return table(("Metric", "Type", "Levels", "Further labels", "Meaning"), rows)


def _table(families: Iterable[Family]) -> str:
    rows = (
        (code(one.name), one.type, code_list(one.labels), one.meaning.removesuffix(".") + ".")
        for one in sorted(families)
    )
    return table(("Metric", "Type", "Labels", "Meaning"), rows)


def _type_of(name: str) -> str:
    return "counter" if name.endswith("_total") else "gauge"


def _collect(collector: Any) -> Iterator[Family]:
    registry = CollectorRegistry()
    registry.register(collector)
    return _parse([generate_latest(registry).decode()])


def _parse(pieces: Iterable[str]) -> Iterator[Family]:
    """Read koordlet's families from a scrape. Each one's labels are those of its first series."""
    pattern = r"# HELP (koordlet_\w+) (.*)\n# TYPE \w+ (\w+)\n([^#\n]*)"
    for name, meaning, kind, first_series in re.findall(pattern, "".join(pieces)):
        if not name.endswith("_created"):
            yield Family(name, kind, _LABEL_NAME.findall(first_series), meaning)


def _with_declared_labels(
    families: Iterable[Family], registry: CollectorRegistry
) -> Iterator[Family]:
    """Add the labels of families that have no series yet. prometheus-client keeps them private."""
    declared = _WATCH_LABELS | {
        described.name: list(collector._labelnames)
        for collector in registry._collector_to_names
        if isinstance(collector, MetricWrapperBase)
        for described in collector.describe()
    }
    for family in families:
        labels = declared.get(family.name.removesuffix("_total"), family.labels)
        yield family._replace(labels=labels)
