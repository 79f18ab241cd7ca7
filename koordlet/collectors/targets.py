"""Scrape targets: the node, QoS-class cgroups, running pods and containers, and applications."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from koordlet.api.classes import KubeQos
from koordlet.api.slo import HostApplication
from koordlet.collectors.export.exposition import label_text
from koordlet.control.pacing import sliced
from koordlet.model import layout
from koordlet.model.applications import applications_on
from koordlet.model.node import NodeState
from koordlet.model.pod import Container, Pod
from koordlet.model.sample import NODE, SYSTEM

_QOS_CGROUPS = {
    "kubepods": KubeQos.GUARANTEED,  # it holds the other two, beside the Guaranteed pods
    "burstable": KubeQos.BURSTABLE,
    "besteffort": KubeQos.BEST_EFFORT,
}


class TargetKind(StrEnum):
    NODE = "node"
    SYSTEM = "system"
    QOS_CLASS = "tier"  # kubepods, burstable or besteffort
    POD = "pod"
    CONTAINER = "container"
    APPLICATION = "host_application"


@dataclass(frozen=True, slots=True)
class Target:
    level: TargetKind
    key: str  # its cgroup, if it has one
    labels: str  # in Prometheus' text form
    pod: Pod | None = None
    container: Container | None = None
    application: HostApplication | None = None
    parts: tuple[str, ...] = ()  # the keys of a pod's containers

    @property
    def has_cgroup(self) -> bool:
        return self.key.startswith("/")


@dataclass(frozen=True, slots=True)
class ScrapeTargets:
    levels: Mapping[TargetKind, list[Target]] = field(default_factory=dict)
    cgroups: tuple[str, ...] = ()
    tenants: tuple[str, ...] = ()  # the keys of all that is not the system, each counted once

    def of(self, *levels: TargetKind) -> list[Target]:
        return [target for level in levels for target in self.levels.get(level, ())]


class NodeReader(Protocol):
    """What the collectors read of the node's state."""

    node: NodeState

    @property
    def knows_pods(self) -> bool: ...

    @property
    def runtime_name(self) -> str: ...

    @property
    def revision(self) -> int:
        """Return a number that changes whenever a pod does."""

    def running_pods(self) -> Iterator[Pod]: ...


def pod_targets(pod: Pod, node_name: str, runtime_name: str) -> list[Target]:
    """Return targets for the pod, and then for its containers that have started."""
    labels = label_text(
        node=node_name, pod_namespace=pod.namespace, pod_name=pod.name, pod_uid=pod.uid
    )
    containers = []
    for container in pod.containers.values():
        if container.cgroup and not container.is_new:
            named = label_text(
                container_name=container.name, container_id=f"{runtime_name}://{container.id}"
            )
            containers.append(
                Target(TargetKind.CONTAINER, container.cgroup, f"{labels},{named}", pod, container)
            )
    parts = tuple(target.key for target in containers)
    return [
        Target(TargetKind.POD, pod.cgroup or f"pod {pod.uid}", labels, pod, parts=parts),
        *containers,
    ]


def node_targets(node: NodeState, node_name: str) -> Iterator[Target]:
    yield Target(TargetKind.NODE, NODE, label_text(node=node_name))
    yield Target(TargetKind.SYSTEM, SYSTEM, label_text(node=node_name))
    for name, qos in _QOS_CGROUPS.items():
        if kubepods := node.host.kubepods:
            yield Target(
                TargetKind.QOS_CLASS,
                kubepods.qos_cgroup(qos),
                label_text(node=node_name, tier=name),
            )
    for found in applications_on(node):
        spec = found.spec
        labels = label_text(
            node=node_name,
            host_application_name=spec.name,
            priority_class=spec.priority or "",
            qos=spec.qos or "",
        )
        if found.cgroup:
            yield Target(TargetKind.APPLICATION, found.cgroup, labels, application=spec)


def _tenants(pods: Iterable[Target], applications: list[Target]) -> tuple[str, ...]:
    """Return the keys of pods and applications, so that no usage is counted twice.

    An application may hold other applications or pods, or be inside a pod.
    """
    outermost = layout.outermost(target.key for target in applications)
    if not outermost:
        return tuple(pod.key for pod in pods)
    prefixes = tuple(f"{key}/" for key in outermost)
    outside = {pod.key: None for pod in pods if not f"{pod.key}/".startswith(prefixes)}
    return *outside, *(key for key in outermost if outside.keys().isdisjoint(layout.ancestors(key)))


class TargetDiscovery:
    def __init__(self, source: NodeReader, node_name: str) -> None:
        self._source = source
        self._node_name = node_name
        self._targets = ScrapeTargets()
        self._made_from: object = None
        self._by_uid: dict[str, list[Target]] = {}

    async def current(self) -> ScrapeTargets:
        source = self._source
        node = self._source.node
        made_from = (
            source.revision,
            node.host.kubepods,
            node.units,
            node.policy.slo.host_applications,
        )
        if made_from == self._made_from:
            return self._targets
        levels: dict[TargetKind, list[Target]] = {level: [] for level in TargetKind}
        cgroups = []
        by_uid = {}

        def enlist(found: Iterable[Target]) -> None:
            for target in found:
                levels[target.level].append(target)
                if target.has_cgroup:
                    cgroups.append(target.key)

        enlist(node_targets(node, self._node_name))
        async for pod in sliced(source.running_pods()):
            found = self._by_uid.get(pod.uid)
            if not found or found[0].pod is not pod:
                found = pod_targets(pod, self._node_name, source.runtime_name)
            by_uid[pod.uid] = found
            enlist(found)
        tenants = _tenants(levels[TargetKind.POD], levels[TargetKind.APPLICATION])
        targets = ScrapeTargets(levels, tuple(cgroups), tenants)
        self._targets = targets
        self._made_from = made_from
        self._by_uid = by_uid
        return targets
