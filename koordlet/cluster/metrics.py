"""What the cluster role serves at /metrics."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from koordlet.control.faults import FAULTS
from koordlet.kube.informer import Informer

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class WatchProgress(Collector):
    """Exports the last resourceVersion that each informer has seen, to show a stale cache."""

    def __init__(self, *groups: Iterable[Informer[Any]]) -> None:
        self._groups = groups

    def collect(self) -> Iterator[GaugeMetricFamily]:
        slowest: dict[tuple[str, str], int] = {}  # the webhooks and the leader watch some twice
        for informer in chain(*self._groups):
            labels = informer.subscription.resource.kind, informer.subscription.namespace
            version = int(informer.resource_version or 0)
            slowest[labels] = min(version, slowest.get(labels, version))
        family = GaugeMetricFamily(
            "koordlet_cluster_watch_resource_version",
            "The resourceVersion up to which this replica has seen each kind",
            labels=["kind", "watched_namespace"],
        )
        for labels, version in slowest.items():
            family.add_metric(labels, version)
        yield family


class ClusterMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(FAULTS)
        self.webhook_informers: list[Informer[Any]] = []
        self.leader_informers: list[Informer[Any]] = []
        registry.register(WatchProgress(self.webhook_informers, self.leader_informers))
        self.leader = Gauge(
            "koordlet_cluster_leader", "1 while this replica serves the extender", registry=registry
        )
        self.verbs = Histogram(
            "koordlet_extender_duration_seconds",
            "Time taken to answer kube-scheduler",
            ["verb"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.webhooks = Histogram(
            "koordlet_webhook_duration_seconds",
            "Time taken to answer the API server",
            ["webhook"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.binds = Counter(
            "koordlet_extender_binds",
            "Binds, by whether the pod was bound, lost a race or the write failed",
            ["result"],
            registry=registry,
        )
        self.waiting = Gauge(
            "koordlet_extender_waiting_pods",
            "Pods and reservations that the extender has refused on every node",
            registry=registry,
        )
        self.reservations = Gauge(
            "koordlet_cluster_reservations", "Reservations", ["phase"], registry=registry
        )
        self.evictions = Counter(
            "koordlet_cluster_evictions",
            "Pods that the cluster role has evicted, or in a dry run would have",
            ["cause", "dry_run"],
            registry=registry,
        )
        self.quotas = Gauge(
            "koordlet_cluster_quota",
            "Each quota's min, max, runtime, request and used, in cores, bytes or units",
            ["quota", "resource", "figure"],
            registry=registry,
        )
        self.gang_attempts = Counter(
            "koordlet_cluster_gang_turns",
            "Turns that gang groups have had, by whether they started",
            ["result"],
            registry=registry,
        )
        self.migrations = Gauge(
            "koordlet_cluster_migrations", "PodMigrationJobs", ["phase"], registry=registry
        )
        self.balance = Gauge(
            "koordlet_cluster_balance_nodes",
            "Nodes that the last descheduling pass found hot, or left out for stale metrics",
            ["state"],
            registry=registry,
        )
        self.yarn_up = Gauge(
            "koordlet_cluster_yarn_up",
            "1 while a YARN cluster's active ResourceManager answers",
            ["cluster"],
            registry=registry,
        )

    def end_leadership(self) -> None:
        """Remove the series that only a leader has."""
        self.leader.set(0)
        self.waiting.set_function(lambda: 0)
        self.leader_informers.clear()
        for gauge in (self.reservations, self.quotas, self.migrations, self.balance, self.yarn_up):
            gauge.clear()
