"""Who is measured: the node, its tiers, running pods and containers, and host applications."""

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

_TIERS = {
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
        return [subject for level in levels for subject in self.levels.get(level, ())]


class NodeReader(Protocol):
    """What the collectors read of the node's state."""

    node: NodeState

    @property
    def knows_pods(self) -> bool: ...

    @property
    def runtime_name(self) -> str: ...

    @property
    def revision(self) -> int:
        """It changes whenever a pod does."""

    def running_pods(self) -> Iterator[Pod]: ...


def pod_targets(pod: Pod, node_name: str, runtime_name: str) -> list[Target]:
    """The pod, then those of its containers that have started."""
    own = label_text(
        node=node_name, pod_namespace=pod.namespace, pod_name=pod.name, pod_uid=pod.uid
    )
    containers = []
    for one in pod.containers.values():
        if one.cgroup and not one.is_new:
            named = label_text(container_name=one.name, container_id=f"{runtime_name}://{one.id}")
            containers.append(Target(TargetKind.CONTAINER, one.cgroup, f"{own},{named}", pod, one))
    parts = tuple(subject.key for subject in containers)
    return [
        Target(TargetKind.POD, pod.cgroup or f"pod {pod.uid}", own, pod, parts=parts),
        *containers,
    ]


def node_targets(node: NodeState, node_name: str) -> Iterator[Target]:
    yield Target(TargetKind.NODE, NODE, label_text(node=node_name))
    yield Target(TargetKind.SYSTEM, SYSTEM, label_text(node=node_name))
    for tier, qos in _TIERS.items():
        if kubepods := node.host.kubepods:
            yield Target(
                TargetKind.QOS_CLASS,
                kubepods.qos_cgroup(qos),
                label_text(node=node_name, tier=tier),
            )
    for found in applications_on(node):
        one = found.spec
        labels = label_text(
            node=node_name,
            host_application_name=one.name,
            priority_class=one.priority or "",
            qos=one.qos or "",
        )
        if found.cgroup:
            yield Target(TargetKind.APPLICATION, found.cgroup, labels, application=one)


def _tenants(pods: Iterable[Target], applications: list[Target]) -> tuple[str, ...]:
    """An application may hold others, or pods, or be inside one."""
    own = layout.outermost(one.key for one in applications)
    if not own:
        return tuple(pod.key for pod in pods)
    homes = tuple(f"{key}/" for key in own)
    outside = {pod.key: None for pod in pods if not f"{pod.key}/".startswith(homes)}
    return *outside, *(key for key in own if outside.keys().isdisjoint(layout.ancestors(key)))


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

        def enlist(subjects: Iterable[Target]) -> None:
            for subject in subjects:
                levels[subject.level].append(subject)
                if subject.has_cgroup:
                    cgroups.append(subject.key)

        enlist(node_targets(node, self._node_name))
        async for pod in sliced(source.running_pods()):
            subjects = self._by_uid.get(pod.uid)
            if not subjects or subjects[0].pod is not pod:
                subjects = pod_targets(pod, self._node_name, source.runtime_name)
            by_uid[pod.uid] = subjects
            enlist(subjects)
        tenants = _tenants(levels[TargetKind.POD], levels[TargetKind.APPLICATION])
        targets = ScrapeTargets(levels, tuple(cgroups), tenants)
        self._targets = targets
        self._made_from = made_from
        self._by_uid = by_uid
        return targets
