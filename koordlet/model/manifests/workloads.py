"""Build pods from their manifests, as the kubelet would hand them to the runtime."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from msgspec import field

from koordlet.api import keys
from koordlet.api.annotations import Requirements
from koordlet.api.classes import KubeQos
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import Manifest
from koordlet.api.quantity import Amounts
from koordlet.model import controls
from koordlet.model.controls import Control, Value, Values, quota_for, shares_for
from koordlet.model.dra.pod_claims import read_pod_claims
from koordlet.model.layout import Kubepods
from koordlet.model.pod import (
    FINISHED_PHASES,
    Container,
    ContainerSpec,
    CreationSpec,
    Pod,
    Sandbox,
    pod_total,
    total_requests,
    with_overhead,
)
from koordlet.model.pod_metadata import make_pod, our_annotations

KUBEPODS = Kubepods("/kubepods")
USUAL_PRIORITIES = {"koord-prod": 9000, "koord-mid": 7000, "koord-batch": 5000, "koord-free": 3000}
_COUNTED = (*keys.ANY_DEVICE, keys.CPU, keys.MEMORY)


class _Variable(Shape, frozen=True):
    name: str
    value: str = ""


class _Security(Shape, frozen=True):
    privileged: bool = False


class _VolumeMount(Shape, frozen=True):
    name: str = ""
    mount_path: str = ""


class _Container(Shape, frozen=True):
    name: str = ""
    resources: Requirements = field(default_factory=Requirements)
    restart_policy: str = ""
    env: tuple[_Variable, ...] = ()
    security_context: _Security = field(default_factory=_Security)
    volume_mounts: tuple[_VolumeMount, ...] = ()


class _Spec(Shape, frozen=True):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resources: Requirements = field(default_factory=Requirements)  # the pod's own, if it has them
    overhead: Amounts = field(default_factory=Amounts)
    priority: int = 0
    priority_class_name: str = ""
    host_network: bool = False
    restart_policy: str = ""


@dataclass(frozen=True, slots=True)
class ManifestPod:
    """A pod that was built from a manifest, with that manifest."""

    pod: Pod
    phase: str  # empty unless it came from a cluster
    manifest: Manifest

    @property
    def is_finished(self) -> bool:
        return self.phase in FINISHED_PHASES


def listed_pod(manifest: Manifest, sides: Collection[str] = ("limits",)) -> Pod:
    """Build a pod from the API server's object.

    Its annotation can give it Batch or Mid limits, which only restrict it. It cannot add requests,
    since neither the scheduler nor any quota would have counted that.

    Kubernetes takes some amounts that we cannot, such as "10E". Those in `sides` are left out.
    """
    is_static = keys.CONFIG_MIRROR in manifest.annotations
    spec_only = () if is_static else _COUNTED
    try:
        pod = describe(manifest, "spec", spec_only).pod
    except InputError as error:
        body = {**manifest.body, "spec": _with_readable(manifest.body.get("spec"), sides)}
        pod = describe(replace(manifest, body=body), "spec", spec_only).pod
        pod = replace(pod, warnings=(*pod.warnings, f"{error}; that amount is ignored"))
    uid = manifest.annotations.get(keys.CONFIG_MIRROR, pod.uid)
    return replace(pod, uid=uid, parent=None, sandboxes={}, containers={}, is_static=is_static)


def _with_readable(value: Any, sides: Collection[str]) -> Any:
    """Return a spec without the amounts that cannot be parsed, under the keys in `sides`."""
    if isinstance(value, list):
        return [_with_readable(item, sides) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _readable(item)
        if key in sides and isinstance(item, dict)
        else _with_readable(item, sides)
        for key, item in value.items()
    }


def _readable(amounts: Mapping[str, Any]) -> dict[str, Any]:
    readable = {}
    for name, amount in amounts.items():
        with suppress(InputError):
            Amounts.parse({name: amount})
            readable[name] = amount
    return readable


def describe(manifest: Manifest, path: str, spec_only: Collection[str] = ()) -> ManifestPod:
    """Build a pod from a manifest. Resources in `spec_only` are not taken from its annotation."""
    spec = decode(manifest.body.get("spec") or {}, _Spec, path=path)
    listed = [(c, True) for c in spec.init_containers] + [(c, False) for c in spec.containers]
    entries = {c.name or f"container-{n}": (c, init) for n, (c, init) in enumerate(listed)}
    if len(entries) < len(listed):
        raise InputError(f"{path}: two containers have the same name")
    plain = [_container_spec(name, entry, init) for name, (entry, init) in entries.items()]

    namespace = manifest.namespace or "default"
    metadata = manifest.body.get("metadata") or {}
    uid = str(metadata.get("uid") or f"{namespace}_{manifest.name}")
    pod_level = ContainerSpec.of("", spec.resources, init=False)
    counted = [pod_level] if pod_level.requests else plain
    limits = _total_limits(plain) | dict(pod_level.limits)
    parent = f"{KUBEPODS.qos_cgroup(_kube_qos(counted))}/pod{uid}"
    pod = make_pod(
        uid=uid,
        namespace=namespace,
        name=manifest.name,
        labels=manifest.labels,
        annotations=our_annotations(manifest.annotations),
        parent=parent,
        requested=_values(total_requests(counted), limits),
        priority=spec.priority or USUAL_PRIORITIES.get(spec.priority_class_name, 0),
        own_specs=plain,
    )
    specs = tuple(_with_annotated(container, pod.specs, spec_only) for container in plain)
    requests = total_requests(specs) | dict(pod_level.requests)

    containers = {}
    for container, (entry, _) in zip(plain, entries.values(), strict=True):
        # The kubelet gives the pod's own limit to each container that has none.
        values = _values(container.requests, {**pod_level.limits, **container.limits})
        creation_spec = CreationSpec(
            {v.name: v.value for v in entry.env}, privileged=entry.security_context.privileged
        )
        containers[container.name] = Container(
            container.name,
            container.name,
            f"{parent}/{container.name}",
            values,
            values,
            creation_spec=creation_spec,
            is_new=True,
        )
    stray = [key for key in ("annotations", "labels") if key in manifest.body]
    pod = replace(
        pod,
        specs=specs,
        requests=requests,
        pod_level_limits=pod_level.limits,
        restart_policy=spec.restart_policy,
        warnings=(
            *pod.warnings,
            *(f"{key} are ignored: indent them under metadata" for key in stray),
        ),
        sandboxes={uid: Sandbox(uid, None, has_network=not spec.host_network)},
        containers=containers,
    )
    status = decode(manifest.body.get("status") or {}, dict[str, Any], path="status")
    if claims := read_pod_claims(manifest.body, path):
        pod = replace(pod, claims=claims)
    return ManifestPod(with_overhead(pod, spec.overhead), str(status.get("phase", "")), manifest)


def _container_spec(name: str, container: _Container, init: bool) -> ContainerSpec:
    resources = container.resources
    requirements = Requirements(resources.requests, resources.limits, container.restart_policy)
    volumes = {mount.mount_path: mount.name for mount in container.volume_mounts}
    spec = ContainerSpec.of(name, requirements, init=init)
    return replace(spec, volumes=volumes, charged=frozenset(resources.limits))


def _with_annotated(
    spec: ContainerSpec, annotated: tuple[ContainerSpec, ...], spec_only: Collection[str]
) -> ContainerSpec:
    """Add a container's annotated resources.

    A static pod can request extended resources only that way.
    """

    def merged(extra: Mapping[str, int], amounts: Mapping[str, int]) -> dict[str, int]:
        return {**{name: n for name, n in extra.items() if name not in spec_only}, **amounts}

    extra = next((other for other in annotated if other.name == spec.name), spec)
    extra_requests = dict.fromkeys(extra.requests, 0) if spec_only else extra.requests
    requests = merged(extra_requests, spec.requests)
    limits = merged(extra.limits, spec.limits)
    return replace(spec, requests=requests, limits=limits)


def _kube_qos(specs: list[ContainerSpec]) -> KubeQos:
    pairs = [
        (spec.requests.get(name), spec.limits.get(name))
        for spec in specs
        for name in (keys.CPU, keys.MEMORY)
    ]
    if not any(request or limit for request, limit in pairs):
        return KubeQos.BEST_EFFORT
    equal = all(limit and request == limit for request, limit in pairs)
    return KubeQos.GUARANTEED if equal else KubeQos.BURSTABLE


def _total_limits(specs: list[ContainerSpec]) -> dict[str, int]:
    def total(name: str) -> int:
        return pod_total(specs, lambda spec: spec.limits[name])

    names = (keys.CPU, keys.MEMORY)
    return {name: total(name) for name in names if all(s.limits.get(name) for s in specs)}


def _values(requests: Mapping[str, int], limits: Mapping[str, int]) -> Values:
    values: dict[Control, Value] = {controls.CPU_SHARES: shares_for(requests.get(keys.CPU, 0))}
    if millis := limits.get(keys.CPU):
        values[controls.CPU_QUOTA] = quota_for(millis)
    if memory := limits.get(keys.MEMORY):
        values[controls.MEMORY_LIMIT] = memory
    return values
