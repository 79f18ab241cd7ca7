"""The daemon's own metrics."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from koordlet.collectors.export import exposition
from koordlet.collectors.export.attribution_metrics import AttributionMetrics
from koordlet.control.faults import FAULTS
from koordlet.control.worker import Worker
from koordlet.model import controls
from koordlet.model.device import Device
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.plan import Setting

_HOOK_BUCKETS_S = (0.00025, 0.0005, 0.001, 0.0015, 0.002, 0.005, 0.01, 0.05, 0.25, 0.5, 2)
_MOST_SERIES = 100
_BUCKETS_MS = (0.01, 0.1, 1, 10, 100, 1000)
_TIMERS = {
    "runtime_hook_invoked": "Time taken to answer a runtime hook.",
    "runtime_hook_reconciler_invoked": "Time taken to bring a pod's settings up to date.",
    "resource_update": "Time taken to write a value to the kernel.",
}
_COUNTS = {
    "collect_node_cpu_info_status": "Readings of the node's CPUs.",
    "collect_node_numa_info_status": "Readings of the node's NUMA nodes.",
    "collect_node_local_storage_info_status": "Readings of the node's disks.",
    "core_sched_cookie_manage_status": "Attempts to give a group its core-scheduling cookie.",
    "pod_eviction": "Pods that were evicted or killed, by gate.",
    "pod_eviction_detail": "Evictions and kills, by pod and gate.",
}
_FEATURE_STATES = {
    "available": "1 if this node can have the feature.",
    "enforced": "1 if the feature is available, and on.",
    "acting": "1 while the feature is doing something.",
}
# What Koordinator calls the stages at which a runtime waits for a plugin.
_STAGES = {
    "RunPodSandbox": "PreRunPodSandbox",
    "CreateContainer": "PreCreateContainer",
    "StartContainer": "PreStartContainer",
    "UpdateContainer": "PreUpdateContainerResources",
    "RemovePodSandbox": "PreRemoveRunPodSandbox",
}


def _status(succeeded: bool) -> str:
    return "succeeded" if succeeded else "failed"


class DaemonMetrics:
    def __init__(self, node_name: str = "") -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.node_name = node_name
        self.registry = CollectorRegistry()
        self.registry.register(FAULTS)
        self._worker = Worker()
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)
        self._hook_seconds = Histogram(
            "koordlet_hook_duration_seconds",
            "Time from reading a runtime's call to having its reply ready.",
            ["event"],
            buckets=_HOOK_BUCKETS_S,
            registry=self.registry,
        )
        self.hook_faults = self._counter("hook_faults", "Hooks that failed open.", "event")
        self.late_hooks = self._counter("late_hooks", "Hooks that gave up waiting for the writer.")
        self._writes = self._counter("writes", "Values written to the kernel.")
        self._write_errors = self._counter("write_errors", "Writes that the kernel refused.")
        self.drift_repairs = self._counter(
            "drift_repairs", "Values put back after something else changed them."
        )
        self.connections = self._counter(
            "runtime_connections", "Times that the daemon has synchronized with the runtime."
        )
        self.connected = self._gauge(
            "runtime_connected", "1 while the daemon is synchronized with the runtime."
        )
        self.policy_valid = self._gauge("policy_valid", "0 while some of the policy is rejected.")
        self.pods = self._gauge("pods", "Pods that the daemon knows of.")
        self.refusals = self._counter("refused_containers", "Containers that were refused.")
        self.missed = self._gauge(
            "missed_containers", "Containers that run without their devices or limits."
        )
        self.allocations = self._gauge(
            "allocated_pods", "Pods that hold an allocation of CPUs, NUMA nodes or devices."
        )
        self._healthy = self._gauge(
            "device_healthy",
            "1 if the device is healthy, and 0 if it is not.",
            "type",
            "id",
            "minor",
        )
        self._features = {
            name: self._gauge(f"feature_{name}", meaning, "feature", "mechanism")
            for name, meaning in _FEATURE_STATES.items()
        }
        self.starved = self._gauge(
            "starved_batch_workloads", "Batch workloads that protection has starved."
        )
        self._api_in_step = self._gauge(
            "api_in_step", "1 while the daemon can work with the API server.", "node"
        )
        self._api_writes = self._counter("api_writes", "Writes sent to the API server.", "node")
        self._api_writes_seen = 0
        self.scan_seconds = self._gauge(
            "scan_duration_seconds", "The duration of a scan's last round.", "scan"
        )
        self.refused_evictions = self._counter(
            "refused_evictions", "Evictions that were refused.", "reason"
        )
        self.reclaimed = self._counter("reclaimed_bytes", "Cold memory taken back.", "qos")

        self.attribution = AttributionMetrics(self.registry, node_name)

        # Under Koordinator's names.
        self._gauge("start_time", "When the daemon started, in seconds since 1970.", "node").labels(
            node_name
        ).set(time.time())
        self._hook_ms = self._timer("runtime_hook_invoked", "node", "hook", "stage")
        self._pass_ms = self._timer(
            "runtime_hook_reconciler_invoked", "node", "level", "resource_type"
        )
        self._write_ms = self._timer("resource_update", "type")
        self._counts: dict[str, dict[str, int]] = {}  # by name, then further labels

    def note_hook(self, event: str, seconds: float, succeeded: bool) -> None:
        self._hook_seconds.labels(event).observe(seconds)
        if stage := _STAGES.get(event):
            self._hook_ms.labels(self.node_name, "all", stage, _status(succeeded)).observe(
                seconds * 1000
            )

    def note_reconciled(self, level: str, seconds: float, succeeded: bool) -> None:
        self._pass_ms.labels(self.node_name, level, "all", _status(succeeded)).observe(
            seconds * 1000
        )

    def note_write(self, seconds: float, succeeded: bool) -> None:
        (self._writes if succeeded else self._write_errors).inc()
        self._write_ms.labels("cgroup", _status(succeeded)).observe(seconds * 1000)

    def note_api(self, is_in_step: bool, writes: int) -> None:
        self._api_in_step.labels(self.node_name).set(is_in_step)
        self._api_writes.labels(self.node_name).inc(writes - self._api_writes_seen)
        self._api_writes_seen = writes

    def note_collected(self, resource: str, succeeded: bool) -> None:
        self._count(f"collect_node_{resource}_info_status", status=_status(succeeded))

    def note_eviction(self, namespace: str, name: str, gate: str) -> None:
        self._count("pod_eviction", reason=gate)
        self._count("pod_eviction_detail", pod_namespace=namespace, pod_name=name, reason=gate)

    def note_marked(self, setting: Setting, succeeded: bool) -> None:
        (self._writes if succeeded else self._write_errors).inc()
        if setting.control is controls.CORE_GROUP:
            labels = {"core_sched_group": setting.value, "status": _status(succeeded)}
            self._count("core_sched_cookie_manage_status", **labels)

    def _count(self, name: str, **labels: object) -> None:
        """Increment a counter, keeping only its latest series.

        Labels that name pods or groups would otherwise pile up.
        """
        counts = self._counts.setdefault(name, {})
        key = exposition.more(**labels)
        counts[key] = counts.pop(key, 0) + 1
        if len(counts) > _MOST_SERIES:
            del counts[next(iter(counts))]

    def _timer(self, name: str, *labels: str) -> Histogram:
        full_name = f"koordlet_{name}_duration_milliseconds"
        labels = (*labels, "status")
        return Histogram(
            full_name, _TIMERS[name], labels, buckets=_BUCKETS_MS, registry=self.registry
        )

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"koordlet_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"koordlet_{name}", meaning, labels, registry=self.registry)

    async def render(
        self, features: Sequence[FeatureStatus], devices: Iterable[Device]
    ) -> Iterator[str]:
        process = await self._worker.run(generate_latest, self._process)  # it lists descriptors
        self._healthy.clear()
        for device in devices:
            self._healthy.labels(device.type, device.id, device.minor).set(not device.fault)
        for state, gauge in self._features.items():
            gauge.clear()
            for status in features:
                gauge.labels(status.feature, status.mechanism or "none").set(getattr(status, state))
        registered = exposition.through_library(self.registry.collect())
        return chain([process.decode()], registered, self._counted())

    def _counted(self) -> Iterator[str]:
        """Render the counters whose names do not end in _total, which prometheus-client cannot."""
        node = exposition.label_text(node=self.node_name)
        for name, counts in self._counts.copy().items():
            rows = [(node, counts.copy().items())]
            yield from exposition.family(f"koordlet_{name}", _COUNTS[name], rows, is_counter=True)
