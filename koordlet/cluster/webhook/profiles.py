"""ClusterColocationProfile: give new pods a class, with no change to their manifests."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import field

from koordlet.api import keys
from koordlet.api.annotations import Requirements
from koordlet.api.classes import Qos
from koordlet.api.errors import InputError, RefusedError, quote
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.quantity import Amounts
from koordlet.api.selector import Selector
from koordlet.cluster.webhook.patches import strategic_merge
from koordlet.model.manifests.objects import Json


class _Percent(int):
    @classmethod
    def parse(cls, value: object) -> int:
        digits = str(value).strip().removesuffix("%")
        if not (digits.isdecimal() and len(digits) < 4 and int(digits) <= 100):
            raise InputError(f'expected from 0 to 100, or such as "50%", got {quote(value)}')
        return int(digits)


class _Names(Shape, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class _Container(Shape, frozen=True):
    resources: Requirements = field(default_factory=Requirements)


class _Containers(Shape, frozen=True):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resources: Requirements = field(default_factory=Requirements)
    overhead: Amounts = field(default_factory=Amounts)


class _Patched(Shape, frozen=True):
    """What a patch must leave of a pod, for the rest of the webhook to work on."""

    metadata: _Names
    spec: _Containers


class ProfileSpec(Shape, frozen=True):
    namespace_selector: Selector = field(default_factory=Selector)
    selector: Selector = field(default_factory=Selector)
    probability: _Percent = _Percent(100)
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    label_keys_mapping: dict[str, str] = field(default_factory=dict)
    annotation_keys_mapping: dict[str, str] = field(default_factory=dict)
    label_suffixes: dict[str, str] = field(default_factory=dict)
    scheduler_name: str = ""
    qos_class: Qos | None = None
    priority_class_name: str = ""
    koordinator_priority: int | None = None
    patch: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ColocationProfile:
    name: str
    spec: ProfileSpec
    keeps_resources: bool


@dataclass(frozen=True, slots=True)
class PriorityClass:
    value: int
    preemption_policy: str = "PreemptLowerPriority"


def read_profile(obj: Json, warnings: list[str] | None = None) -> ColocationProfile:
    metadata = obj["metadata"]
    spec = decode(obj.get("spec") or {}, ProfileSpec, warnings, "spec")
    least: Json = {"metadata": {}, "spec": {"containers": []}}
    decode(strategic_merge(least, spec.patch), _Patched, path="spec.patch")
    return ColocationProfile(
        metadata["name"], spec, keys.SKIP_UPDATE_RESOURCES in (metadata.get("annotations") or ())
    )


def read_priority_class(obj: Json) -> PriorityClass:
    return PriorityClass(obj["value"], obj.get("preemptionPolicy") or "PreemptLowerPriority")


def matching(
    profiles: Iterable[ColocationProfile],
    pod: Json,
    namespace: Mapping[str, str],
    draw_percent: Callable[[], int],
) -> list[ColocationProfile]:
    """Return a pod's profiles in the order that they apply. `draw_percent` gives 0 to 99."""
    labels = pod["metadata"].get("labels") or {}
    return [
        profile
        for profile in sorted(profiles, key=lambda profile: profile.name)
        if profile.spec.namespace_selector.matches(namespace)
        and profile.spec.selector.matches(labels)
        and draw_percent() < profile.spec.probability
    ]


def applied(profile: ColocationProfile, pod: Json, classes: Mapping[str, PriorityClass]) -> Json:
    """Return a copy of a pod with a profile applied."""
    pod = copy.deepcopy(pod)
    wanted = profile.spec
    metadata = pod["metadata"]
    spec = pod["spec"]
    labels = _mapped({**(metadata.get("labels") or {}), **wanted.labels}, wanted.label_keys_mapping)
    annotations = _mapped(
        {**(metadata.get("annotations") or {}), **wanted.annotations},
        wanted.annotation_keys_mapping,
    )
    labels |= {
        key: labels[key] + end for key, end in wanted.label_suffixes.items() if key in labels
    }
    if wanted.scheduler_name:
        spec["schedulerName"] = wanted.scheduler_name
    if wanted.qos_class:
        labels[keys.QOS_CLASS] = wanted.qos_class.value
    if name := wanted.priority_class_name:
        if name not in classes:
            raise RefusedError(f"ClusterColocationProfile {profile.name}: no PriorityClass {name}")
        spec |= {"priorityClassName": name, "priority": classes[name].value}
        spec["preemptionPolicy"] = classes[name].preemption_policy
    if wanted.koordinator_priority is not None:
        labels[keys.SUB_PRIORITY] = str(wanted.koordinator_priority)
    metadata |= {
        key: entries
        for key, entries in (("labels", labels), ("annotations", annotations))
        if entries
    }
    merged: Json = strategic_merge(pod, wanted.patch)
    return merged


def _mapped(entries: dict[str, str], new_keys: Mapping[str, str]) -> dict[str, str]:
    return entries | {new: entries[old] for old, new in new_keys.items() if old in entries}
