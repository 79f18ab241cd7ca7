"""Predict those of kube-scheduler's own filters that need only a pod and a node.

They are selectors, required node affinity, taints, the number of pods and unadvertised resources.
"""

from collections.abc import Mapping

from koordlet.api import keys
from koordlet.cluster.cache.constraints import Constraints
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.scheduler.filters import Refusal, unadvertised


def stock_refusal(
    node: NodeInfo, constraints: Constraints, requests: Mapping[str, int] | None
) -> Refusal | None:
    """`requests` is None for a reservation, which kube-scheduler does not count."""
    properties = node.properties
    if objection := constraints.objection(properties.name, properties.labels, properties.taints):
        return Refusal(objection)
    if requests is None:
        return None
    if len(node.pods) >= properties.allocatable.get(keys.PODS, len(node.pods) + 1):
        return Refusal("it has as many pods as it allows")
    return unadvertised(requests, node)
