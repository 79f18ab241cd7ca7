"""The batch work and the services of this node, each as one cgroup."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_text
from koordlet.host.kernel import Kernel
from koordlet.host.meters import processes
from koordlet.model import controls, layout
from koordlet.model.applications import Application, managed_applications
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.qos import applications
from koordlet.qos.protection import scope

# systemd puts units that name no slice into these, at any time.
_EVERYONES_SLICES = "system.slice", "user.slice", "machine.slice"


@dataclass(frozen=True, slots=True, eq=False)
class Workload:
    owner: str  # of its plan. A systemd service that the policy does not name has none.
    title: str
    cgroup: str
    pod: Pod | None = None
    application: Application | None = None

    @property
    def leaves(self) -> tuple[str, ...]:
        """The cgroups that have its processes."""
        if self.pod and self.pod.cgroup:
            return tuple(
                container.cgroup for container in self.pod.containers.values() if container.cgroup
            )
        return (self.cgroup,)

    @property
    def cgroups(self) -> tuple[str, ...]:
        """Its own cgroup and its containers'. Any of them may have a limit."""
        return tuple(dict.fromkeys((self.cgroup, *self.leaves)))

    @property
    def has_own_network(self) -> bool:
        sandboxes = self.pod.sandboxes.values() if self.pod else ()
        return any(sandbox.running and sandbox.has_network for sandbox in sandboxes)


@dataclass(frozen=True, slots=True, eq=False)
class Workloads:
    batch: tuple[Workload, ...] = ()
    services: tuple[Workload, ...] = ()
    bystanders: tuple[Workload, ...] = ()  # unlabelled BestEffort pods


def workloads_of(
    node: NodeState, pods: Iterable[Pod], units: Iterable[str], earlier: Workloads
) -> Workloads:
    """Sort the node's work into batch, services and bystanders.

    `units` are the cgroups of systemd services that the policy does not name. A pod that has not
    changed keeps its `earlier` workload, so that what was worked out for that need not be again.
    """
    batch: list[Workload] = []
    services = [Workload("", posixpath.basename(cgroup), cgroup) for cgroup in units]
    bystanders: list[Workload] = []
    kinds = (batch, earlier.batch), (services, earlier.services), (bystanders, earlier.bystanders)
    known = {workload.cgroup: (kind, workload) for kind, some in kinds for workload in some}
    for pod in pods:
        if (last := known.get(pod.cgroup or "")) and last[1].pod is pod:
            kind, workload = last
            kind.append(workload)
            continue
        kind = batch if scope.is_batch(pod) else services if scope.is_service(pod) else bystanders
        cgroups = (
            [pod.cgroup]
            if pod.cgroup
            else [container.cgroup for container in pod.containers.values()]
        )
        kind += (Workload(pod.uid, pod.title, cgroup, pod) for cgroup in cgroups if cgroup)
    for application in _applications(node):
        kind = batch if scope.is_batch(application) else services
        kind.append(
            Workload(
                application.title, application.title, application.cgroup, application=application
            )
        )
    return Workloads(tuple(batch), tuple(services), tuple(bystanders))


def _applications(node: NodeState) -> list[Application]:
    return managed_applications(node) if applications.FEATURE.is_allowed(node) else []


def unnamed_units(node: NodeState, kernel: Kernel) -> tuple[str, ...]:
    """Return the cgroups of systemd services that the policy does not name. It blocks.

    On a host with no kubelet, each of them counts as a service.
    """
    if node.host.kubepods:
        return ()
    taken = [application.cgroup for application in _applications(node)]
    taken.append(processes.cgroup_of(kernel.roots.proc, os.getpid()) or "/.")
    return units_apart_from(taken, node, kernel.cgroups)


def units_apart_from(taken: Sequence[str], node: NodeState, cgroups: Cgroups) -> tuple[str, ...]:
    """Return the cgroups in system.slice that neither hold nor are in any of `taken`. It blocks."""
    home = f"{(node.options.cgroup_root or '').rstrip('/')}/system.slice"
    taken = [key for key in taken if layout.is_within(key, home) or layout.is_within(home, key)]
    return tuple(
        cgroup
        for cgroup in sorted(cgroups.children(home, controls.MEMORY_LIMIT))
        if not any(layout.is_within(cgroup, key) or layout.is_within(key, cgroup) for key in taken)
    )


def batch_parents(node: NodeState, cgroups: Cgroups) -> tuple[str, ...]:
    """Return the cgroups that hold batch host applications and nothing else. It blocks."""
    batch = {
        application.cgroup for application in _applications(node) if scope.is_batch(application)
    }
    parents = set[str]()
    for cgroup in sorted(
        {above for workload in batch for above in _ours_above(workload, node)}, reverse=True
    ):
        # With systemd, only this hierarchy has every unit on cgroup v1.
        children = cgroups.children(cgroup, controls.MEMORY_LIMIT)
        children += cgroups.children(cgroup, controls.CPU_SHARES)
        has_processes = read_text(f"{cgroups.directory(cgroup, controls.CPU_SHARES)}/cgroup.procs")
        if not has_processes and set(children) <= batch | parents:
            parents.add(cgroup)
    return tuple(sorted(parents - batch))


def _ours_above(cgroup: str, node: NodeState) -> Iterator[str]:
    root = node.options.cgroup_root or "/"
    kubepods = node.host.kubepods
    for above in layout.ancestors(cgroup):
        is_kubelets = kubepods and layout.belongs_to_kubelet(above, kubepods)
        is_everyones = posixpath.basename(above) in _EVERYONES_SLICES
        if is_kubelets or is_everyones or layout.is_within(root, above):
            return
        yield above
