"""Between NRI's messages and the model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from koordlet.api.cpuset import CpuSet
from koordlet.model import controls, layout
from koordlet.model.controls import PERIOD_US, Values, quota_in_period
from koordlet.model.device import TMPFS, Mount
from koordlet.model.pod import Container, CreationSpec, Pod, Sandbox
from koordlet.model.pod_metadata import our_labels
from koordlet.node.hooks import container_annotations, intake
from koordlet.node.hooks.hooks import Creation
from koordlet.nri import api_pb2 as nri

_STOPPED = 4


def trimmed(sandbox: nri.Sandbox) -> nri.Sandbox:
    """Copy the parts that we read. Keeping a part of a message would keep all of it in memory."""
    fields = {field.name: value for field, value in sandbox.ListFields()}
    fields["labels"] = our_labels(sandbox.labels)
    fields["annotations"] = intake.kept_of(sandbox.annotations)
    return nri.Sandbox(**fields)


def to_pod(sandbox: nri.Sandbox, *, is_unread: bool = False) -> Pod:
    annotations: Mapping[str, str] = {} if is_unread else sandbox.annotations
    identity = (sandbox.uid, sandbox.namespace, sandbox.name)
    linux = sandbox.linux
    notes = (sandbox.labels, annotations)
    requested = to_values(linux.pod_resources)
    overhead = to_values(linux.pod_overhead)
    pod = intake.pod_of(sandbox.id, identity, *notes, linux.cgroup_parent, requested, overhead)
    cgroup = intake.sandbox_cgroup(layout.resolve(linux.cgroups_path), sandbox.pid, pod)
    has_network = any(namespace.type == "network" for namespace in linux.namespaces)
    described = Sandbox(sandbox.id, cgroup, True, has_network, sandbox.pid)
    handler = sandbox.runtime_handler
    return replace(
        pod, sandboxes={sandbox.id: described}, runtime_handler=handler, is_unread=is_unread
    )


def to_container(
    container: nri.Container, sandbox: nri.Sandbox, pod: Pod, runtime: str
) -> Container:
    cgroup = layout.resolve(container.linux.cgroups_path)
    if cgroup is None and pod.cgroup:
        cgroup = layout.conventional_child(pod.cgroup, runtime, container.id)
    resources = container.linux.resources
    spec = to_values(resources)
    known = pod.containers.get(container.id)
    creation_spec = (
        known.creation_spec if known and not known.is_new else _creation_spec(container, sandbox)
    )
    return Container(
        container.id, container.name, cgroup, spec, spec, period_of(resources), creation_spec
    )


def _creation_spec(container: nri.Container, sandbox: nri.Sandbox) -> CreationSpec:
    linux = container.linux
    return intake.creation_spec_of(
        container.env,
        (device.path for device in linux.devices),
        {mount.destination: mount.source for mount in container.mounts},
        container.annotations,
        sandbox.annotations,
        oom_score=linux.oom_score.value if linux.HasField("oom_score") else None,
        # NRI has no field for it, but only a privileged container may open any device.
        privileged=any(
            rule.allow and rule.type in ("", "a") and not rule.HasField("major")
            for rule in linux.resources.device_rules
        ),
    )


def with_containers(
    sandboxes: Iterable[tuple[nri.Sandbox, Pod]], containers: Iterable[nri.Container], runtime: str
) -> list[Pod]:
    """Give each listed pod its containers. Exited ones, and those with no sandbox, are left out."""
    live: dict[str, list[nri.Container]] = {}
    for container in containers:
        if container.state != _STOPPED:
            live.setdefault(container.sandbox_id, []).append(container)
    pods = []
    for sandbox, pod in sandboxes:
        # A stopped sandbox has no pid, but neither has one that CRI-O runs without a process.
        running = live.get(sandbox.id, [])
        state = replace(pod.sandboxes[sandbox.id], running=bool(sandbox.pid or running))
        found = {
            container.id: to_container(container, sandbox, pod, runtime) for container in running
        }
        pods.append(replace(pod, sandboxes={sandbox.id: state}, containers=found))
    return pods


def period_of(resources: nri.Resources, default: int = PERIOD_US) -> int:
    return resources.cpu.period.value if resources.cpu.period.value > 0 else default


def to_values(resources: nri.Resources, period_us: int = PERIOD_US) -> Values:
    cpu = resources.cpu
    memory = resources.memory.limit.value
    quota = cpu.quota.value, period_of(resources, period_us)
    return intake.values_of(cpu.shares.value, *quota, memory, cpu.cpus, cpu.mems)


def from_values(values: Values, period_us: int) -> nri.Resources:
    resources = nri.Resources()
    for control, value in values.items():
        if isinstance(value, CpuSet):
            setattr(
                resources.cpu, "cpus" if control is controls.CPUSET_CPUS else "mems", str(value)
            )
            continue
        assert isinstance(value, int)
        if control is controls.CPU_SHARES:
            resources.cpu.shares.value = value
        elif control is controls.CPU_QUOTA:
            resources.cpu.quota.value = quota_in_period(value, period_us)
        elif control is controls.MEMORY_LIMIT:
            resources.memory.limit.value = value
    return resources


def from_creation(creation: Creation, container: Container) -> nri.CreateReply:
    reply = nri.CreateReply()
    adjustment = reply.adjustment
    if creation.values:
        adjustment.linux.resources.CopyFrom(from_values(creation.values, container.period_us))
    if notes := container_annotations.for_reply(
        container.requested, creation.values, creation.allocation
    ):
        adjustment.annotations.update(notes)
    if injection := creation.injection:
        for key, text in injection.env.items():
            adjustment.env.add(key=key, value=text)
        for file in injection.devices:
            device = adjustment.linux.devices.add(
                path=file.path, major=file.major, minor=file.minor
            )
            device.type = "c"
            device.file_mode.value = 0o666
        adjustment.mounts.extend(map(_from_mount, injection.mounts))
        for hook in injection.hooks:
            at_stage = getattr(adjustment.hooks, hook.stage.name.lower())
            at_stage.add(path=hook.path, args=hook.args, env=hook.env)
        for name in injection.cdi:
            adjustment.cdi_devices.add(name=name)
    return reply


def _from_mount(mount: Mount) -> nri.Mount:
    options = ["nosuid", "nodev", "ro" if mount.read_only else "rw"]
    if mount.source == TMPFS:
        kind = TMPFS
        options = [*options, "noexec", "mode=1777", "size=32m"]
    else:
        kind = "bind"
        options = ["rbind", "rprivate", *options]
    return nri.Mount(source=mount.source, destination=mount.destination, type=kind, options=options)
