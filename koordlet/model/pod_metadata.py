"""Build a pod from its labels and annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from koordlet.api import keys
from koordlet.api.annotations import (
    ExtendedResourceSpec,
    ResourceStatus,
    read_annotation,
    read_label,
)
from koordlet.api.classes import KubeQos, Priority, Qos, default_qos, priority_class
from koordlet.api.devices import DeviceAllocated, Hints, IsolationProvider, Joint, PartitionSpec
from koordlet.api.parsing.limits import within_limits
from koordlet.api.placement import NumaSpec, ResourceSpec
from koordlet.api.qos_overrides import ANNOTATION_KEYS, LABEL_KEYS, read_overrides
from koordlet.model import controls, layout
from koordlet.model.controls import (
    MIN_SHARES,
    Values,
    amount,
)
from koordlet.model.pod import (
    NO_PLACEMENT,
    ContainerSpec,
    PlacementSpec,
    Pod,
    total_requests,
    with_runtime_requests,
)

PLACEMENT_ANNOTATIONS: dict[str, tuple[str, type[Any]]] = {
    keys.RESOURCE_SPEC: ("cpus", ResourceSpec),
    keys.NUMA_TOPOLOGY_SPEC: ("numa", NumaSpec),
    keys.DEVICE_HINT: ("hints", Hints),
    keys.DEVICE_JOINT: ("joint", Joint),
    keys.GPU_PARTITION_SPEC: ("partition", PartitionSpec),
    keys.RESOURCE_STATUS: ("status", ResourceStatus),
    keys.DEVICE_ALLOCATED: ("allocated", DeviceAllocated),
}

# The keys that a node reads. Each is looked up, since a pod may have tens of thousands of others.
_LABELS = (*LABEL_KEYS, keys.QOS_CLASS, keys.PRIORITY_CLASS, keys.GPU_ISOLATION, keys.SKIP_HOOKS)

_ANNOTATIONS = (
    *ANNOTATION_KEYS,
    *PLACEMENT_ANNOTATIONS,
    keys.EXTENDED_RESOURCE_SPEC,
    keys.ALLOCATED_BY,
    keys.CONFIG_SOURCE,
    keys.CONFIG_MIRROR,
)


def our_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return within_limits({key: labels[key] for key in _LABELS if key in labels})


def our_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    return within_limits({key: annotations[key] for key in _ANNOTATIONS if key in annotations})


def make_pod(
    *,
    uid: str,
    namespace: str,
    name: str,
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    parent: str | None,
    requested: Values,
    priority: int = 0,
    own_specs: Sequence[ContainerSpec] = (),
) -> Pod:
    """Build a pod from its labels and annotations. Whatever is malformed becomes a warning.

    `own_specs` are from its manifest, if that is known. They count only towards its class.
    """
    warnings: list[str] = []
    qos_label = read_label(labels, keys.QOS_CLASS, Qos, warnings)
    priority_label = read_label(labels, keys.PRIORITY_CLASS, Priority, warnings)
    placement = _placement(labels, annotations, warnings)
    listed = read_annotation(
        annotations, keys.EXTENDED_RESOURCE_SPEC, ExtendedResourceSpec, warnings
    )
    overrides = read_overrides(labels, annotations, warnings)
    kube_qos = _kube_qos(parent, requested)
    specs = _specs(listed) if listed else ()
    qos_label = _class_for([*specs, *own_specs], qos_label, warnings)
    return Pod(
        uid,
        namespace,
        name,
        parent,
        kube_qos,
        qos_label,
        priority_class(priority_label, priority, default_qos(qos_label, kube_qos)),
        specs,
        with_runtime_requests(total_requests(specs), requested),
        placement,
        requested,
        tuple(warnings),
        is_static=annotations.get(keys.CONFIG_SOURCE, "api") != "api",
        overrides=overrides,
        priority_value=priority,
        skips_hooks=labels.get(keys.SKIP_HOOKS) == "true",
    )


def _class_for(
    specs: Sequence[ContainerSpec], label: Qos | None, warnings: list[str]
) -> Qos | None:
    """Return the label's class, or BE for a pod that requests Batch resources.

    Batch resources are what services leave idle, so their users must yield.
    """
    if not any(spec.is_batch for spec in specs):
        return label
    if label not in (None, Qos.BE):
        warnings.append(f"it asks for Batch resources, so it is BE and not {label}")
    return Qos.BE


def _placement(
    labels: Mapping[str, str], annotations: Mapping[str, str], warnings: list[str]
) -> PlacementSpec:
    parsed = {"isolation": read_label(labels, keys.GPU_ISOLATION, IsolationProvider, warnings)}
    for key, (name, kind) in PLACEMENT_ANNOTATIONS.items():
        if key in annotations:
            parsed[name] = read_annotation(annotations, key, kind, warnings)
    given: dict[str, Any] = {name: value for name, value in parsed.items() if value is not None}
    placement = PlacementSpec(**given) if given else NO_PLACEMENT
    if keys.ALLOCATED_BY not in annotations:
        return placement
    return replace(
        placement, status=ResourceStatus(), allocated=DeviceAllocated(), as_written_back=placement
    )


def _specs(listed: ExtendedResourceSpec) -> tuple[ContainerSpec, ...]:
    return tuple(
        ContainerSpec.of(name, resources, init=init)
        for init, containers in ((True, listed.init_containers), (False, listed.containers))
        for name, resources in containers.items()
    )


def _kube_qos(parent: str | None, requested: Values) -> KubeQos:
    """Infer the Kubernetes QoS class from the pod's parent cgroup. NRI has no field for it."""
    if parent and (place := layout.locate(parent)):
        return place[1]
    # No kubelet made this pod. Call it best-effort only if it expressly requests nothing.
    has_limit = amount(requested, controls.CPU_QUOTA) or amount(requested, controls.MEMORY_LIMIT)
    has_least_shares = requested.get(controls.CPU_SHARES) == MIN_SHARES
    return KubeQos.BEST_EFFORT if has_least_shares and not has_limit else KubeQos.BURSTABLE
