"""The DRA drivers' metrics."""

from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from koordlet.api.dra import Driver
from koordlet.model.allocation import Ledger

_BUCKETS_S = (0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2)


class DraMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.seconds = Histogram(
            "koordlet_dra_claim_duration_seconds",
            "Time taken to prepare or unprepare a claim.",
            ["driver", "operation"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self.failures = Counter(
            "koordlet_dra_claim_failures",
            "Times that a claim could not be prepared or unprepared.",
            ["driver", "operation"],
            registry=registry,
        )
        self.published = Gauge(
            "koordlet_dra_published_devices",
            "Devices in the node's ResourceSlices.",
            ["driver"],
            registry=registry,
        )
        self._prepared = Gauge(
            "koordlet_dra_prepared_claims",
            "ResourceClaims that are prepared on the node.",
            ["driver"],
            registry=registry,
        )
        self._claimed = Gauge(
            "koordlet_dra_claimed_device",
            "1 for each device of a prepared claim. The pod is the first that it was reserved for.",
            ["driver", "device", "pod_namespace", "pod_name", "claim"],
            registry=registry,
        )

    def note_claims(self, ledger: Ledger) -> None:
        counts = Tally[str]()
        self._claimed.clear()
        for allocation in ledger.values():
            if claim := allocation.claim:
                counts[claim.driver] += 1
                pod = allocation.title.partition("/")[2]
                for device in claim.devices:
                    self._claimed.labels(
                        claim.driver, device.name, claim.namespace, pod, claim.name
                    ).set(1)
        for driver in Driver:
            self._prepared.labels(driver).set(counts[driver])
