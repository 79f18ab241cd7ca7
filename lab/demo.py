"""`sudo make demo`: a service and a batch job on a private containerd, governed by koordlet."""

import json
import os
import sys

from koordlet.api import keys
from koordlet.cli.output import printing
from lab import demo_latency
from lab.containerd import Container, Containerd, Resources
from lab.koordlet import Koordlet
from lab.process import LabError, UnavailableError, unwind_on_sigterm
from lab.workloads.colocation import keep_files_in_memory

BATCH = {keys.BATCH_CPU: "500", keys.BATCH_MEMORY: "128Mi"}


def step(text: str) -> None:
    printing.say()
    printing.say(f"== {text}", "bold cyan")


def start_service(node: Containerd) -> Container:
    """Start a pod whose LSE label gives it a CPU of its own."""
    limits = Resources(cpu_request=1000, cpu_limit=1000, memory_limit=256 << 20)
    pod = node.run_pod("service", {keys.QOS_CLASS: "LSE"}, {}, "Guaranteed", resources=limits)
    return node.run_container(pod, "main", resources=limits)


def start_batch(node: Containerd) -> Container:
    """Start a pod that asks only for Batch resources, for which the kubelet sets no limits."""
    spec = {"containers": {"main": {"requests": BATCH, "limits": BATCH}}}
    asked = {keys.EXTENDED_RESOURCE_SPEC: json.dumps(spec)}
    return node.run_container(
        node.run_pod("batch", {keys.QOS_CLASS: "BE"}, asked, "BestEffort"), "main"
    )


def show_kernel_files(node: Containerd, containers: list[Container]) -> None:
    cgroups = node.cgroups
    names = cgroups.pick(
        "cpuset.cpus cpu.shares cpu.cfs_quota_us memory.limit_in_bytes",
        "cpuset.cpus.effective cpu.weight cpu.max memory.max",
    ).split()
    rows = [(c.pod.name, *(cgroups.read(c.cgroup, name) for name in names)) for c in containers]
    printing.table(("POD", *names), rows)


def main() -> None:
    unwind_on_sigterm()
    keep_files_in_memory()
    step("Starting a private containerd, and koordlet")
    with (
        Containerd() as node,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as koordlet,
    ):
        koordlet.start("--min-shared-cpus=0")  # so that one CPU is enough
        printing.say(f"containerd {node.version}, cgroup v{node.cgroups.version}")
        containers = [start_service(node), start_batch(node)]

        step("A service and a batch job are running. Their containers' cgroup files say:")
        show_kernel_files(node, containers)
        for container in containers:
            title = f"default/{container.pod.name}"
            step(f"koordlet explain {title}")
            print(koordlet.command("explain", title).stdout, end="")

        step("After stopping the daemon and running `koordlet reset`, only the job's limits stay:")
        koordlet.stop()
        koordlet.report("reset")
        show_kernel_files(node, containers)
    step("Now nginx, while batch work floods the CPUs, its disk and its link. This takes 45 s")
    try:
        answer = demo_latency.show()
    except UnavailableError as error:
        printing.say(f"This machine cannot show that: {error}")
        return
    step("The pods and their cgroups are gone. Who slowed nginx? koordlet why default/nginx")
    print(answer, end="")


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"demo: {error}" + ("; try `sudo make demo`" if os.geteuid() else ""))
