"""The operator's policy for a node, and the parsing of the objects that hold it."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from koordlet.api import keys
from koordlet.api.annotations import NodeReservation, SystemQosResource, parse_annotation
from koordlet.api.bandwidth import Bits
from koordlet.api.colocation import (
    Amplification,
    Colocation,
    NodeMetricSpec,
    Normalization,
    Ratio,
    ThirdParties,
)
from koordlet.api.devices import DeviceInfo, DeviceSpec
from koordlet.api.errors import InputError, quote, suggest
from koordlet.api.parsing.decode import decode, overlay, parse_choice
from koordlet.api.parsing.manifest import Manifest, check_spelling, json_texts, parse_manifests
from koordlet.api.partitions import Partition, PartitionPolicy, parse_partitions
from koordlet.api.placement import NodeBindPolicy, NumaPolicy, Scoring
from koordlet.api.slo import NodeSlo
from koordlet.api.slo_config import SLO_KEYS, config_for_node, slo_for_node
from koordlet.api.slo_defaults import completed, usual

T = TypeVar("T")

_USUAL_KEYS = ("apiVersion", "kind", "metadata", "status", "immutable", "binaryData")
_GPU_LABELS = (keys.GPU_VENDOR, keys.GPU_MODEL, keys.GPU_DRIVER_VERSION)
POLICY_KINDS = ("NodeSLO", "ConfigMap", "Node", "Device")
_Share = Annotated[float, Meta(ge=0, le=100)]


@dataclass(frozen=True, slots=True)
class Policy:
    slo: NodeSlo = field(default_factory=usual)  # with defaults
    labels: Mapping[str, str] = field(default_factory=dict)
    reservation: NodeReservation = field(default_factory=NodeReservation)
    system: SystemQosResource = field(default_factory=SystemQosResource)
    numa_policy: NumaPolicy = NumaPolicy.NONE
    bind_policy: NodeBindPolicy = NodeBindPolicy.NONE
    numa_strategy: Scoring | None = None
    cpu_amplification: float = 1
    devices: tuple[DeviceInfo, ...] = ()
    device_labels: Mapping[str, str] = field(default_factory=dict)
    partitions: tuple[Partition, ...] = ()
    partition_policy: PartitionPolicy | None = None
    colocation: Colocation = field(default_factory=Colocation)
    normalization: Normalization = field(default_factory=Normalization)
    third_parties: ThirdParties = field(default_factory=ThirdParties)
    annotated_ratio: float | None = None  # of CPU normalization
    annotated_bandwidth: int | None = None  # it overrides totalNetworkBandwidth
    warnings: tuple[str, ...] = ()
    sources: tuple[Manifest, ...] = field(default=(), compare=False)  # what it was read from


def parse_policy(data: bytes) -> Policy:
    """Parse a policy file.

    Objects of other kinds, such as the ConfigMap's Namespace, are skipped.
    """
    warnings: list[str] = []
    ours = []
    others = []
    for manifest in parse_manifests(data, POLICY_KINDS, warnings):
        if manifest.kind in POLICY_KINDS and not manifest.is_foreign:
            ours.append(manifest)
        else:
            check_spelling(manifest, POLICY_KINDS)
            others.append(manifest)
    if others and not ours:  # the wrong file must not switch the policy off
        got = f"{quote(others[0].kind)} of {quote(others[0].body.get('apiVersion', 'v1'))}"
        raise InputError(f"kind: expected NodeSLO, ConfigMap, Node or Device, got {got}")
    warnings += (f"{quote(str(other))} is skipped: it is not policy" for other in others)
    policy = policy_of(ours)
    return dataclasses.replace(policy, warnings=(*warnings, *policy.warnings))


def policy_of(manifests: Iterable[Manifest]) -> Policy:
    """Combine objects into a policy.

    A NodeSLO overrides the ConfigMap. The Node and the Device give labels and annotations.
    """
    found: dict[str, Manifest] = {}
    warnings: list[str] = []
    for manifest in manifests:
        if (first := found.setdefault(manifest.kind, manifest)) is not manifest:
            raise InputError(f"expected one {manifest.kind}, got {first} and {manifest}")
        known = (*_USUAL_KEYS, "data" if manifest.kind == "ConfigMap" else "spec")
        for key in map(str, manifest.body):
            if key not in known:
                warnings.append(f"{key}: unknown key of {manifest}, ignored{suggest(key, known)}")

    node = found.get("Node")
    labels = node.labels if node else {}
    annotations = node.annotations if node else {}
    config = found.get("ConfigMap")
    data = json_texts(config.body.get("data") or {}, "data") if config else {}
    slo = slo_for_node(data, labels, warnings)
    if node_slo := found.get("NodeSLO"):
        slo = decode(node_slo.body.get("spec") or {}, NodeSlo, warnings, "spec")
        if data.keys() & SLO_KEYS:
            warnings.append(f"{config}'s strategies are not used, because there is a NodeSLO")
    colocation = _colocation(data, labels, annotations, found.get("NodeMetric"), warnings)
    normalization = config_for_node(Normalization, data, labels, warnings)
    is_normalized = _read(labels, keys.NORMALIZATION_ENABLED, partial(decode, kind=bool))
    if (
        config_for_node(Amplification, data, labels, warnings).enable
        and keys.AMPLIFICATION not in annotations
    ):
        warnings.append("resource amplification needs the cluster role, or koord-manager")
    third_parties = parse_annotation(
        annotations, keys.THIRD_PARTY_ALLOCATIONS, ThirdParties, warnings
    )
    reservation = parse_annotation(annotations, keys.NODE_RESERVATION, NodeReservation, warnings)
    system = parse_annotation(annotations, keys.SYSTEM_QOS_RESOURCE, SystemQosResource, warnings)
    ratios = parse_annotation(annotations, keys.AMPLIFICATION, dict[str, float], warnings) or {}

    device = found.get("Device")
    spec = decode(device.body.get("spec") or {}, DeviceSpec, warnings, "spec") if device else None
    merged_labels = {**labels, **(device.labels if device else {})}
    merged_annotations = {**annotations, **(device.annotations if device else {})}
    table = _read(
        merged_annotations, keys.GPU_PARTITIONS, partial(parse_partitions, warnings=warnings)
    )
    return Policy(
        completed(slo, warnings),
        labels,
        reservation or NodeReservation(),
        system or SystemQosResource(),
        _read(labels, keys.NUMA_POLICY, NumaPolicy.parse) or NumaPolicy.NONE,
        _read(labels, keys.CPU_BIND_POLICY, partial(parse_choice, kind=NodeBindPolicy))
        or NodeBindPolicy.NONE,
        _read(labels, keys.NUMA_STRATEGY, Scoring.parse),
        min(max(1, ratios.get(keys.CPU, 1)), 1000),
        spec.devices if spec else (),
        {key: merged_labels[key] for key in _GPU_LABELS if key in merged_labels},
        table or (),
        _read(
            merged_labels, keys.GPU_PARTITION_POLICY, partial(parse_choice, kind=PartitionPolicy)
        ),
        colocation,
        overlay(normalization, Normalization(enable=is_normalized)),
        third_parties or ThirdParties(),
        _read(annotations, keys.NORMALIZATION_RATIO, partial(decode, kind=Ratio)),
        _read(annotations, keys.NETWORK_BANDWIDTH, Bits.parse),
        tuple(warnings),
        tuple(found.values()),
    )


def _colocation(
    data: Mapping[str, str],
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    node_metric: Manifest | None,
    warnings: list[str],
) -> Colocation:
    """Overlay the ConfigMap, the Node's annotation, its labels and the NodeMetric, in order."""
    policy = config_for_node(Colocation, data, labels, warnings)
    annotated = parse_annotation(annotations, keys.COLOCATION_STRATEGY, Colocation, warnings)
    policy = overlay(policy, annotated or Colocation())
    for key, name in keys.COLOCATION_RATIOS.items():
        share: float | None = _read(labels, key, partial(decode, kind=_Share))
        if share is not None:
            policy = replace(policy, **{name: round(share * 100)})
    raw_spec = node_metric.body.get("spec") if node_metric else None
    spec = decode(raw_spec or {}, NodeMetricSpec, warnings, "spec")
    return overlay(policy, spec.metric_collect_policy.as_colocation())


def _read(entries: Mapping[str, str], key: str, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(entries[key]) if entries.get(key, "").strip() else None
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
