"""The metrics of harm done and capacity gained. The number of their series is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from koordlet.model.blame import Blame, CauseKind, Contended

_MOST_PAIRS = 20


class AttributionMetrics:
    def __init__(self, registry: CollectorRegistry, node_name: str) -> None:
        self._node_name = node_name
        self._stalls = Counter(
            "koordlet_service_stall_seconds",
            "Time that services have stalled, by the kind of cause.",
            ["node", "resource", "cause"],
            registry=registry,
        )
        self._harm = Counter(
            "koordlet_service_harm_seconds",
            f"Time that a service has stalled because of another. The latest {_MOST_PAIRS} pairs.",
            ["node", "resource", "victim", "culprit"],
            registry=registry,
        )
        self._pairs: dict[tuple[str, ...], None] = {}  # their labels, the latest last
        self.suffering = Gauge(
            "koordlet_suffering_services",
            "Services that have stalled for 3 s or more in the last minute.",
            ["node"],
            registry=registry,
        ).labels(node_name)
        self.batch_core_s = Counter(
            "koordlet_batch_cpu_seconds",
            "CPU time that batch work has used.",
            ["node"],
            registry=registry,
        ).labels(node_name)
        self.batch_byte_s = Counter(
            "koordlet_batch_memory_byte_seconds",
            "Memory that batch work has held, multiplied by the time.",
            ["node"],
            registry=registry,
        ).labels(node_name)
        # Otherwise rate() would miss the first stall of each kind.
        for resource in Contended:
            for kind in CauseKind:
                self._stalls.labels(node_name, resource, kind)

    def note_stall(self, blame: Blame) -> None:
        self._stalls.labels(self._node_name, blame.cause.resource, blame.kind).inc(blame.stalled_s)

    def note_harm(self, blame: Blame) -> None:
        labels = self._node_name, blame.cause.resource, blame.victim, blame.cause.owner
        self._harm.labels(*labels).inc(blame.stalled_s)
        self._pairs.pop(labels, None)
        self._pairs[labels] = None
        if len(self._pairs) > _MOST_PAIRS:
            oldest = next(iter(self._pairs))
            del self._pairs[oldest]
            self._harm.remove(*oldest)
