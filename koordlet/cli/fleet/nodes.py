"""Every node's status, from what the daemons and the schedulers have written to the API server.

A large cluster's lists have tens of megabytes, so only the fields below are decoded.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from koordlet.api import keys
from koordlet.api.classes import Priority
from koordlet.api.duration import Instant, format_duration
from koordlet.api.errors import InputError, RefusedError
from koordlet.api.quantity import parse_quantity
from koordlet.cli.fleet.api import UNFINISHED, ClusterReader
from koordlet.cli.fleet.claimed_gpus import ClaimableGpu, read_claimable_gpus
from koordlet.kube import resources
from koordlet.model.node_status import (
    GpuHolder,
    GpuStatus,
    NodeOverview,
    NodeSummary,
    Unrequested,
    gpu_status,
)

_MISSED_REPORTS = 3  # after which a daemon counts as silent
_MOST_LISTS_BY_NODE = 50  # For more nodes with GPUs, one list of all pods is quicker.
_THREADS = 8
_NULL = msgspec.Raw(b"null")

_Amounts = dict[str, str | float]


class _Fields(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class _Metadata(_Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    annotations: dict[str, str] = field(default_factory=dict)


class _NodeAmounts(_Fields, frozen=True):
    allocatable: _Amounts = field(default_factory=dict)


class _Node(_Fields, frozen=True):
    metadata: _Metadata
    status: _NodeAmounts = _NodeAmounts()


class _MetricStatus(_Fields, frozen=True):
    update_time: str = ""
    koordlet: msgspec.Raw = _NULL
    pods_metric: msgspec.Raw = _NULL


class _NodeMetric(_Fields, frozen=True):
    metadata: _Metadata
    status: _MetricStatus = _MetricStatus()


class _Used(_Fields, frozen=True):
    resources: _Amounts = field(default_factory=dict)


class _PodMetric(_Fields, frozen=True):
    priority: str = ""
    pod_usage: _Used = _Used()


class _Card(_Fields, frozen=True):
    """An entry of a Device object, or of a pod's device-allocated annotation."""

    type: str = "gpu"
    minor: int = 0
    health: bool = False
    resources: _Amounts = field(default_factory=dict)


class _Cards(_Fields, frozen=True):
    devices: tuple[_Card, ...] = ()  # in a Device's spec
    gpu: tuple[_Card, ...] = ()  # in the annotation


class _Device(_Fields, frozen=True):
    metadata: _Metadata
    spec: _Cards = _Cards()


class _Requests(_Fields, frozen=True):
    requests: _Amounts = field(default_factory=dict)


class _Container(_Fields, frozen=True):
    resources: _Requests = _Requests()


class _PodSpec(_Fields, frozen=True):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()


class _Pod(_Fields, frozen=True):
    metadata: _Metadata
    spec: _PodSpec


def read_nodes(reader: ClusterReader, warnings: list[str]) -> tuple[list[NodeOverview], list[str]]:
    """Return each node's status, and the pods that have no node."""
    with ThreadPoolExecutor(_THREADS) as threads:

        def pods_on(node: str) -> list[_Pod]:
            return reader.list(
                resources.POD, _Pod, fieldSelector=f"spec.nodeName={node},{UNFINISHED}"
            )

        nodes = threads.submit(reader.list, resources.NODE, _Node)
        metrics = threads.submit(reader.list, resources.NODE_METRIC, _NodeMetric)
        pending = threads.submit(pods_on, "")
        by_dra = threads.submit(read_claimable_gpus, reader)
        cards = {
            device.metadata.name: gpus
            for device in reader.list(resources.DEVICE, _Device)
            if (gpus := [card for card in device.spec.devices if card.type == "gpu"])
        }
        claimable: Mapping[str, list[ClaimableGpu]] = {}
        try:
            claimable = by_dra.result()
        except RefusedError as error:  # a user with no rights to DRA still sees the rest
            warnings.append(f"any GPUs that DRA offers are left out: {error}")
        cards = {name: [] for name in claimable} | cards
        if len(cards) <= _MOST_LISTS_BY_NODE:
            pods = dict(zip(cards, threads.map(pods_on, cards), strict=True))
        else:
            pods = {name: [] for name in cards}
            for pod in reader.list(resources.POD, _Pod, fieldSelector=UNFINISHED):
                pods.get(pod.spec.node_name, []).append(pod)

    reports = {metric.metadata.name: metric.status for metric in metrics.result()}
    statuses = []
    for node in sorted(nodes.result(), key=lambda node: node.metadata.name):
        name = node.metadata.name
        offered = node.status.allocatable
        statuses.append(
            NodeOverview(
                name,
                _summary(reports.get(name)),
                _amount(offered, keys.BATCH_CPU) / 1000 if keys.BATCH_CPU in offered else None,
                _amount(offered, keys.BATCH_MEMORY) if keys.BATCH_MEMORY in offered else None,
                _gpus(cards[name], claimable.get(name, ()), pods[name], offered)
                if name in cards
                else (),
            )
        )
    return statuses, sorted(map(_title, pending.result()))


def _summary(report: _MetricStatus | None) -> NodeSummary:
    if not (report and report.update_time):
        return NodeSummary(problems=("it has no NodeMetric; is its daemon running?",))
    summary = _decode(report.koordlet, NodeSummary) or _from_pods(report)
    age_s = time.time() - Instant.parse(report.update_time)
    if age_s <= _MISSED_REPORTS * summary.report_interval_seconds:
        return summary
    # What it has gained still holds. The rest is out of date.
    problems = (f"its daemon last reported {format_duration(age_s)} ago",)
    summary = replace(summary, batch_cpu_cores=0, batch_memory_bytes=0)
    return replace(summary, suffering_count=0, suffering=(), problems=problems)


def _from_pods(report: _MetricStatus) -> NodeSummary:
    """Beside koord-manager, a NodeMetric has no summary, and only the pods' use is known."""
    pods = _decode(report.pods_metric, list[_PodMetric]) or []
    used = [pod.pod_usage.resources for pod in pods if pod.priority == Priority.BATCH]
    return NodeSummary(_total(used, keys.CPU) / 1000, _total(used, keys.MEMORY))


def _gpus(
    cards: Sequence[_Card],
    claimable: Sequence[ClaimableGpu],
    pods: Sequence[_Pod],
    offered: _Amounts,
) -> tuple[GpuStatus, ...]:
    holders: dict[int, list[GpuHolder]] = {}
    for pod in pods:
        allocated = _decode(pod.metadata.annotations.get(keys.DEVICE_ALLOCATED, "{}"), _Cards)
        for grant in allocated.gpu if allocated else ():
            holder = GpuHolder(_title(pod), _amount(grant.resources, keys.GPU_RATIO))
            holders.setdefault(grant.minor, []).append(holder)
    requests = [container.resources.requests for pod in pods for container in pod.spec.containers]
    left = Unrequested(
        *(_amount(offered, name) - _total(requests, name) for name in (keys.CPU, keys.MEMORY))
    )
    statuses = {card.minor: gpu_status(card.minor, card.holders, "", left) for card in claimable}
    for card in cards:
        problem = "" if card.health else "is unhealthy, or is not koordlet's to give"
        statuses[card.minor] = gpu_status(card.minor, holders.get(card.minor, ()), problem, left)
    return tuple(statuses[minor] for minor in sorted(statuses))


def _title(pod: _Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"


def _decode(text: str | msgspec.Raw, shape: Any) -> Any:
    """Return None for a malformed value, so that one pod or node cannot hide all the others."""
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError:
        return None


def _total(amounts: Iterable[Mapping[str, str | float]], name: str) -> int:
    return sum(_amount(entry, name) for entry in amounts)


def _amount(amounts: Mapping[str, str | float], name: str) -> int:
    return _quantity(amounts.get(name, 0), 1000 if name == keys.CPU else 1)


@cache
def _quantity(value: str | float, scale: int) -> int:
    try:
        return parse_quantity(value, scale)
    except InputError:
        return 0
