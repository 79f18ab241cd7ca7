"""Between CRI's messages and the model. Pure."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import replace
from uuid import uuid4

from koordlet.api.cpuset import CpuSet
from koordlet.model import controls, layout
from koordlet.model.controls import PERIOD_US, Values, quota_in_period
from koordlet.model.pod import Container, CreationSpec, Pod, Sandbox
from koordlet.node.hooks import intake
from koordlet.runtimeproxy import oci
from koordlet.runtimeproxy.protocols import cri_pb2 as cri

READY = 0  # a sandbox's state
RUNNING = 1  # a container's state
ALIVE = 0, RUNNING  # it is created, or running
_NUMBERS = {
    controls.CPU_SHARES: "shares",
    controls.CPU_QUOTA: "quota",
    controls.MEMORY_LIMIT: "memory",
}


def to_values(resources: cri.Resources, period_us: int = PERIOD_US) -> Values:
    quota = resources.quota, period_of(resources, period_us)
    return intake.values_of(
        resources.shares, *quota, resources.memory, resources.cpus, resources.mems
    )


def period_of(resources: cri.Resources, default: int = PERIOD_US) -> int:
    return resources.period if resources.period > 0 else default


def put_values(resources: cri.Resources, values: Values, period_us: int) -> None:
    for control, value in values.items():
        if isinstance(value, CpuSet):
            setattr(resources, "cpus" if control is controls.CPUSET_CPUS else "mems", str(value))
        else:
            assert isinstance(value, int)
            is_quota = control is controls.CPU_QUOTA
            setattr(
                resources,
                _NUMBERS[control],
                quota_in_period(value, period_us) if is_quota else value,
            )
    if controls.MEMORY_LIMIT in values:  # as a runtime does for NRI
        resources.memory_and_swap = resources.memory


def to_pod(sandbox_id: str, config: cri.PodConfig) -> Pod:
    """Convert a sandbox's configuration to a pod that has no sandbox yet."""
    name = config.metadata
    linux = config.linux
    identity = (name.uid, name.namespace, name.name)
    notes = (config.labels, config.annotations)
    totals = to_values(linux.resources)
    overhead = to_values(linux.overhead)
    return intake.pod_of(sandbox_id, identity, *notes, linux.cgroup_parent, totals, overhead)


def config_of(found: cri.SandboxStatus, info: oci.VerboseInfo) -> cri.PodConfig:
    """Rebuild the configuration that a sandbox was made from, as far as the runtime remembers."""
    status = found.status
    spec = info.runtime_spec or oci.OciSpec()
    config = cri.PodConfig(
        metadata=status.metadata, labels=status.labels, annotations=status.annotations
    )
    if info.config:
        config.linux.cgroup_parent = info.config.linux.cgroup_parent
    else:
        annotated = spec.annotations.get("io.kubernetes.cri-o.CgroupParent")
        config.linux.cgroup_parent = annotated or posixpath.dirname(spec.cgroup or "")
    totals, overhead = oci.pod_resources(info)
    config.linux.resources.CopyFrom(_to_resources(totals))
    config.linux.overhead.CopyFrom(_to_resources(overhead))
    return config


def _to_resources(resources: oci.CriResources) -> cri.Resources:
    return cri.Resources(
        shares=resources.cpu_shares,
        quota=resources.cpu_quota,
        period=resources.cpu_period,
        memory=resources.memory_limit_in_bytes,
    )


def found_pod(sandbox_id: str, found: cri.SandboxStatus) -> Pod:
    info = oci.info_of(found.info)
    pod = to_pod(sandbox_id, config_of(found, info))
    spec = info.runtime_spec or oci.OciSpec()
    cgroup = intake.sandbox_cgroup(spec.cgroup, info.pid, pod)
    sandbox = Sandbox(sandbox_id, cgroup, found.status.state == READY, spec.has_network, info.pid)
    return replace(
        pod, sandboxes={sandbox_id: sandbox}, runtime_handler=found.status.runtime_handler
    )


def found_container(
    own_id: str, found: cri.ContainerStatus, spec: oci.OciSpec, pods_notes: Mapping[str, str]
) -> Container:
    """Convert a container's status.

    Our annotations are in its spec by NRI, or its status by proxy.
    """
    notes = {**spec.annotations, **found.status.annotations}
    return oci.to_container(own_id, found.status.metadata.name, spec, notes, pods_notes)


def new_container(
    pod: Pod, runtime: str, name: str, resources: cri.Resources, creation_spec: CreationSpec
) -> Container:
    """Describe a container that is yet to be created, under a made-up id and cgroup."""
    own_id = f"new-{uuid4().hex}"
    values = to_values(resources)
    cgroup = layout.conventional_child(pod.parent or "", runtime, own_id)
    return Container(own_id, name, cgroup, values, values, period_of(resources), creation_spec)


def creation_spec_of(config: cri.ContainerConfig, images_env: Iterable[str]) -> CreationSpec:
    return intake.creation_spec_of(
        (*images_env, *(f"{key}={text}" for key, text in env_of(config).items())),
        (device.path for device in config.devices),
        {mount.destination: mount.source for mount in config.mounts},
        {},
        {},
        privileged=config.linux.security.privileged,
        oom_score=config.linux.resources.oom_score,
    )


def env_of(config: cri.ContainerConfig) -> dict[str, str]:
    return {variable.key: variable.value.decode(errors="replace") for variable in config.env}


def put_env(config: cri.ContainerConfig, env: Mapping[str, str]) -> None:
    """Set a container's variables. Those that do not change keep their order and their bytes."""
    old = env_of(config)
    kept = [
        (variable.key, variable.value)
        for variable in config.env
        if env.get(variable.key) == old[variable.key]
    ]
    new = [(key, text.encode()) for key, text in env.items() if old.get(key) != text]
    del config.env[:]
    for key, value in (*kept, *new):
        config.env.add(key=key, value=value)
