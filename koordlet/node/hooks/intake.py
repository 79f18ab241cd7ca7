"""What every runtime's account of a pod comes down to, whatever its protocol. No I/O."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from koordlet.api.cpuset import CpuSet
from koordlet.api.errors import InputError
from koordlet.control.faults import report_fault
from koordlet.host.kubelet import DEVICE_PLUGINS_DIR
from koordlet.model import controls, layout
from koordlet.model.controls import Control, Value, Values, quota_from_period
from koordlet.model.pod import CreationSpec, Pod, with_overhead, with_runtime_requests
from koordlet.model.pod_metadata import make_pod, our_annotations, our_labels
from koordlet.node.hooks import container_annotations

# The kubelet's socket, or our proxy's. No volume of a pod's has such a path.
_POD_RESOURCES = re.compile(r"(?!.*/pods/).*/(kubelet|koordlet)/pod-resources(/kubelet\.sock)?")
_DEVICE_VARIABLE = re.compile("^CUDA_DEVICE_|^LD_PRELOAD$|_DEVICES$")


def pod_of(
    sandbox_id: str,
    identity: tuple[str, str, str],
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    parent: str,
    requested: Values,
    overhead: Values,
) -> Pod:
    """Build a pod. `identity` is its UID, namespace and name, which crictl may leave empty."""
    uid, namespace, name = identity
    make = partial(
        make_pod,
        uid=uid or sandbox_id,
        namespace=namespace or "default",
        name=name or sandbox_id[:12],
        parent=layout.resolve(parent),
        requested=requested,
    )
    try:
        pod = make(labels=our_labels(labels), annotations=our_annotations(annotations))
    except Exception as error:  # one pod must not keep us from following the others
        report_fault(f"reading pod {namespace}/{name}", error)
        warning = f"its labels and annotations are ignored: internal fault: {error!r}"
        pod = replace(make(labels={}, annotations={}), warnings=(warning,))
    # The kubelet passes the overhead on as if it were a container's request and limit.
    return with_overhead(pod, with_runtime_requests({}, overhead)) if overhead else pod


def sandbox_cgroup(reported: str | None, pid: int, pod: Pod) -> str | None:
    """Return the sandbox's cgroup, or None unless it has a process in a cgroup of its own.

    CRI-O runs most sandboxes with no process. Some runtimes report the pod's cgroup.
    """
    return reported if pid and reported != pod.parent else None


def kept_of(annotations: Mapping[str, str]) -> dict[str, str]:
    """Return the pod's annotations that we read, and the keys of any of ours that it has forged."""
    return our_annotations(annotations) | {
        key: "" for key in container_annotations.KEYS if key in annotations
    }


def values_of(shares: int, quota: int, period_us: int, memory: int, cpus: str, mems: str) -> Values:
    """Turn a runtime's resources into values. As in CRI, zero means "not set"."""
    values: dict[Control, Value] = {}
    if shares > 0:
        values[controls.CPU_SHARES] = shares
    if quota:
        values[controls.CPU_QUOTA] = quota_from_period(quota, period_us)
    if memory:
        values[controls.MEMORY_LIMIT] = memory
    for control, text in ((controls.CPUSET_CPUS, cpus), (controls.CPUSET_MEMS, mems)):
        with suppress(InputError):  # the runtime will refuse it itself
            if text:
                values[control] = CpuSet.parse(text)
    return values


def creation_spec_of(
    env: Iterable[str],
    devices: Iterable[str],
    mounts: Mapping[str, str],
    annotations: Mapping[str, str],
    pods_annotations: Mapping[str, str],
    *,
    privileged: bool,
    oom_score: int | None = None,
) -> CreationSpec:
    """Collect what a container was created with. `mounts` has their sources, by destination.

    Two kinds of agent count as privileged, since they need every card and request none: a device
    plugin, and a monitor that reads the pod-resources API, such as dcgm-exporter.
    """
    variables = (variable.partition("=") for variable in env)
    sources = (source.rstrip("/") for source in mounts.values())
    is_agent = any(path == DEVICE_PLUGINS_DIR or _POD_RESOURCES.fullmatch(path) for path in sources)
    return CreationSpec(
        {key: text for key, _, text in variables if _DEVICE_VARIABLE.search(key)},
        frozenset(devices),
        privileged or is_agent,
        container_annotations.allocation(annotations, pods_annotations),
        container_annotations.replaced(annotations, pods_annotations),
        {place: source for place, source in mounts.items() if source.startswith("/")},
        oom_score,
    )
