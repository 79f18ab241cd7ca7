"""What a real container finds in its own cgroup."""

from pathlib import PurePosixPath

from lab.containerd import IDLE, Resources
from tests.support.waiting import becomes

SPIN = ["sh", "-c", "while :; do :; done"]
_HEAVY_SHARES = 100_000
_FILES = {
    1: "cpu/cpu.shares cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes cpuset/cpuset.cpus",
    2: "cpu.weight cpu.max memory.max cpuset.cpus.effective",
}


def reporter(cgroup_version, then=IDLE[2]):
    """A command whose first act is to print the container's limits."""
    return ["sh", "-c", f"cd /sys/fs/cgroup; cat {_FILES[cgroup_version]}; {then}"]


def first_report(output):
    """(weight, quota, memory limit, CPUs) from the output of `reporter`. None is unlimited."""
    becomes(lambda: len(output()) >= 4, True)
    weight, quota, memory, cpus = (line.split()[0] for line in output()[:4])
    limits = (None if n == "max" or not 0 < int(n) < 2**62 else int(n) for n in (quota, memory))
    return int(weight), *limits, cpus


def limits(cgroups, target):
    """(quota, memory limit) as the host sees them now."""
    return cgroups.quota_us(target.cgroup), cgroups.memory_limit(target.cgroup)


def holding(mib):
    """A command that fills a buffer once, and then never touches it again."""
    return ["sh", "-c", f"dd if=/dev/zero bs={mib}M count=1 | sleep 2147483647"]


def with_a_fifth_of_a_cpu(node, command=SPIN, **pod_options):
    """The container of a pod named `spin`. It gets its whole quota on a busy machine too.

    A weight counts only among siblings, so each level needs it, up to the lab's own root.
    """
    pod = node.run_pod("spin", **pod_options)
    container = node.run_container(pod, "main", command, Resources(cpu_limit=200))
    cgroups = node.cgroups
    weight_file = cgroups.pick("cpu.shares", "cpu.weight")
    for cgroup in PurePosixPath(container.cgroup).parents:
        if cgroup.is_relative_to(cgroups.root):
            cgroups.write(str(cgroup), weight_file, cgroups.kubelet_weight(_HEAVY_SHARES))
    return container


def has_least_weight(cgroups, target):
    """As the kubelet leaves a batch pod. `reset` goes back to that, and keeps the pod's limits."""
    return cgroups.weight(target.cgroup) == (2 if cgroups.version == 1 else 1)


def spin_on(node, cpu, name, labels, resources):
    """Start a pod that spins on one CPU, whatever its cpuset is."""
    pod = node.run_pod(name, labels, resources=resources)
    command = ["taskset", "-c", cpu, "sh", "-c", "while :; do :; done"]
    return node.run_container(pod, "main", command, resources)
