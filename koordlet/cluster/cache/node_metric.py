"""A node's measured use, from its NodeMetric."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from koordlet.api.duration import Delay, Instant
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.quantity import Amounts
from koordlet.model.manifests.objects import Json

ResourceUse = Mapping[str, int]

_USUAL_INTERVAL_S = 60

_USUAL_SPAN_S = 300


class _Usage(Shape, frozen=True):
    resources: Amounts = msgspec.field(default_factory=Amounts)


class _Window(Shape, frozen=True):
    duration: Delay
    usage: dict[str, _Usage] = msgspec.field(default_factory=dict)


class _OfNode(Shape, frozen=True):
    node_usage: _Usage = msgspec.field(default_factory=_Usage)
    system_usage: _Usage = msgspec.field(default_factory=_Usage)
    aggregated_node_usages: tuple[_Window, ...] = ()


class _OfPod(Shape, frozen=True):
    namespace: str = ""
    name: str = ""
    pod_usage: _Usage = msgspec.field(default_factory=_Usage)


class _Status(Shape, frozen=True):
    update_time: Instant | None = None
    node_metric: _OfNode | None = None
    pods_metric: tuple[_OfPod, ...] = ()


@dataclass(frozen=True, slots=True)
class NodeMetric:
    updated_s: float
    interval_s: int
    node: ResourceUse
    system: ResourceUse = field(default_factory=dict)
    # By "p95" and length.
    windows: Mapping[tuple[str, float], ResourceUse] = field(default_factory=dict)
    pods: Mapping[tuple[str, str], ResourceUse] = field(default_factory=dict)
    span_s: int = _USUAL_SPAN_S  # the period over which `node` is a mean


def read_metric(obj: Json) -> NodeMetric | None:
    """Parse a NodeMetric. Return None until the node's first report."""
    status = decode(obj.get("status") or {}, _Status, path="status")
    if not (status.update_time and (node := status.node_metric)):
        return None
    policy = (obj.get("spec") or {}).get("metricCollectPolicy") or {}
    interval = policy.get("reportIntervalSeconds")
    span = policy.get("aggregateDurationSeconds")
    return NodeMetric(
        status.update_time,
        decode(interval or _USUAL_INTERVAL_S, int, path="reportIntervalSeconds"),
        node.node_usage.resources,
        node.system_usage.resources,
        {
            (kind.lower(), window.duration): use.resources
            for window in node.aggregated_node_usages
            for kind, use in window.usage.items()
        },
        {(pod.namespace, pod.name): pod.pod_usage.resources for pod in status.pods_metric},
        decode(span or _USUAL_SPAN_S, int, path="aggregateDurationSeconds"),
    )
