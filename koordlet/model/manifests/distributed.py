"""The kinds of distributed job that have several pod templates, and how many pods each makes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import field

from koordlet.api.parsing.decode import Count, Shape, decode
from koordlet.api.parsing.manifest import Manifest

_Template = dict[str, Any]


class JobRole(NamedTuple):
    """Pods of one template."""

    name: str
    template: _Template
    path: str  # of the template, for error messages
    pods: int


class _Condition(Shape, frozen=True):
    type: str = ""
    status: str = ""


class _Status(Shape, frozen=True):
    conditions: tuple[_Condition, ...] = ()
    job_deployment_status: str = ""  # a RayJob's, as is the next
    ray_cluster_name: str = ""


class _Replicas(Shape, frozen=True):
    template: _Template
    replicas: Count = 1


class _PyTorchJob(Shape, frozen=True):
    pytorch_replica_specs: dict[str, _Replicas]


def _pytorch_job(spec: object) -> Iterator[JobRole]:
    for name, role in decode(spec, _PyTorchJob, path="spec").pytorch_replica_specs.items():
        path = f"spec.pytorchReplicaSpecs.{name}.template"
        yield JobRole(name.lower(), role.template, path, role.replicas)


class _JobSpec(Shape, frozen=True):
    template: _Template
    parallelism: Count = 1
    completions: Count | None = None


class _JobTemplate(Shape, frozen=True):
    spec: _JobSpec


class _ReplicatedJob(Shape, frozen=True):
    name: str
    template: _JobTemplate
    replicas: Count = 1


class _JobSet(Shape, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...]


def _job_set(spec: object) -> Iterator[JobRole]:
    for number, jobs in enumerate(decode(spec, _JobSet, path="spec").replicated_jobs):
        job = jobs.template.spec
        each = job.parallelism if job.completions is None else min(job.parallelism, job.completions)
        path = f"spec.replicatedJobs[{number}].template.spec.template"
        yield JobRole(jobs.name, job.template, path, jobs.replicas * each)


class _RayGroup(Shape, frozen=True):
    template: _Template
    group_name: str = "worker"
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1


class _RayCluster(Shape, frozen=True):
    head_group_spec: _RayGroup
    worker_group_specs: tuple[_RayGroup, ...] = ()


class _RayJob(Shape, frozen=True):
    ray_cluster_spec: _RayCluster | None = None  # without one, it runs on a cluster that exists
    submitter_pod_template: _Template = field(default_factory=dict)


def _ray_job(spec: object) -> Iterator[JobRole]:
    job = decode(spec, _RayJob, path="spec")
    if cluster := job.ray_cluster_spec:
        path = "spec.rayClusterSpec"
        yield JobRole("head", cluster.head_group_spec.template, f"{path}.headGroupSpec.template", 1)
        for number, group in enumerate(cluster.worker_group_specs):
            replicas = min(max(group.replicas, group.min_replicas), group.max_replicas)
            place = f"{path}.workerGroupSpecs[{number}].template"
            yield JobRole(group.group_name, group.template, place, replicas * group.num_of_hosts)
    if job.submitter_pod_template:
        yield JobRole("submitter", job.submitter_pod_template, "spec.submitterPodTemplate", 1)


class _LeaderWorkerTemplate(Shape, frozen=True):
    worker_template: _Template
    leader_template: _Template = field(default_factory=dict)
    size: Count = 1  # the leader and its workers


class _LeaderWorkerSet(Shape, frozen=True):
    leader_worker_template: _LeaderWorkerTemplate
    replicas: Count = 1


def _leader_worker_set(spec: object) -> Iterator[JobRole]:
    workload = decode(spec, _LeaderWorkerSet, path="spec")
    group = workload.leader_worker_template
    path = "spec.leaderWorkerTemplate"
    leader = group.leader_template or group.worker_template
    leaders_key = "leaderTemplate" if group.leader_template else "workerTemplate"
    yield JobRole("leader", leader, f"{path}.{leaders_key}", workload.replicas)
    workers = workload.replicas * max(group.size - 1, 0)
    yield JobRole("worker", group.worker_template, f"{path}.workerTemplate", workers)


class _Kind(NamedTuple):
    roles: Callable[[object], Iterator[JobRole]]
    label: str  # that its operator puts on its pods


KINDS: Mapping[str, _Kind] = {
    "PyTorchJob": _Kind(_pytorch_job, "training.kubeflow.org/job-name"),
    "JobSet": _Kind(_job_set, "jobset.sigs.k8s.io/jobset-name"),
    "RayJob": _Kind(_ray_job, "ray.io/cluster"),
    "LeaderWorkerSet": _Kind(_leader_worker_set, "leaderworkerset.sigs.k8s.io/name"),
}
_ENDINGS = {"Succeeded", "Completed", "Complete", "Failed"}


def roles_of(manifest: Manifest) -> list[JobRole]:
    """Return a job's roles. One that has ended has none."""
    roles = list(KINDS[manifest.kind].roles(manifest.body.get("spec") or {}))
    status = _status_of(manifest)
    states = {one.type for one in status.conditions if one.status.lower() == "true"}
    return [] if _ENDINGS & {*states, status.job_deployment_status} else roles


def label_on_pods(manifest: Manifest) -> tuple[str, str]:
    """Return the label by which a job's pods are known in a dump."""
    return KINDS[manifest.kind].label, _status_of(manifest).ray_cluster_name or manifest.name


def _status_of(manifest: Manifest) -> _Status:
    return decode(manifest.body.get("status") or {}, _Status, path="status")
