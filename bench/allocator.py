"""Time for one allocation, from the pod's request to the new ledger and pools."""

import argparse
import json
import random
import time
from collections import defaultdict
from dataclasses import replace

from bench import figures
from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.model.device import Inventory
from koordlet.model.node import Host, NodeState
from koordlet.model.pod import Pod
from koordlet.model.pod_metadata import make_pod
from koordlet.model.topology import Topology
from koordlet.node.state import derived
from koordlet.sched import allocator
from lab.machines import invented_devices, invented_topology

_MOST_PODS = 250
MACHINES: dict[str, tuple[Topology, Inventory]] = {
    "2 sockets, 192 CPUs, 8 GPUs, 8 NICs": (
        invented_topology(2, 48, l3s=6, memory_gib=1024),
        replace(invented_devices(2, 2, 2, 2, vfs=7), labels={keys.GPU_MODEL: "H100"}),
    ),
    "16 NUMA nodes, 768 CPUs, 16 GPUs, 16 NICs": (
        invented_topology(16, 24, sockets=4, l3s=3, memory_gib=256),
        invented_devices(16, 1, 1, 1, vfs=7),
    ),
}


def random_pod(rng: random.Random, uid: str, topology: Topology, gpus: int) -> Pod:
    """Mostly small, so that the node holds many; one in five wants up to half of everything."""
    part = rng.uniform(0.05, 0.5) if rng.random() < 0.2 else rng.uniform(0, 0.01)
    memory = sum(zone[keys.MEMORY] for zone in topology.resources.values())
    limits = {keys.MEMORY: int(memory * part * rng.uniform(0.2, 1.5)) + 1}
    limits[keys.CPU] = 2 * max(round(len(topology.cpus) * part / 2), 1)
    policy = rng.choice(["", "BestEffort", "Restricted", "Restricted", "SingleNUMANode"])
    strictness = rng.choice(["required", "preferred"])
    notes: dict[str, object] = {
        keys.NUMA_TOPOLOGY_SPEC: {
            "numaTopologyPolicy": policy,
            "singleNUMANodeExclusive": rng.choice(["Required", "Preferred", "Preferred"]),
        },
        keys.RESOURCE_SPEC: {
            f"{strictness}CPUBindPolicy": rng.choice(["FullPCPUs", "SpreadByPCPUs"]),
            "preferredCPUExclusivePolicy": rng.choice(["None", "PCPULevel", "NUMANodeLevel"]),
        },
    }
    if rng.random() < 0.4:
        limits[keys.GPU] = 100 * round(gpus * part) or rng.choice([10, 25, 100])
        if rng.random() < 0.7:
            limits[keys.RDMA] = rng.choice([1, 100])
            notes[keys.DEVICE_HINT] = {"rdma": {"vfSelector": {}}}
            scope = rng.choice(["", "SamePCIe"])
            notes[keys.DEVICE_JOINT] = {"deviceTypes": ["gpu", "rdma"], "requiredScope": scope}
    notes[keys.EXTENDED_RESOURCE_SPEC] = {"containers": {"main": {"limits": limits}}}
    return make_pod(
        uid=uid,
        namespace="bench",
        name=uid,
        labels={keys.QOS_CLASS: rng.choice(["LSE", "LSR", "LS"])},
        annotations={key: json.dumps(value) for key, value in notes.items()},
        parent=None,
        requested={},
    )


def measure(name: str, rounds: int, seed: int) -> None:
    topology, devices = MACHINES[name]
    node = derived.derive(NodeState(Host(topology), discovered=devices))
    rng = random.Random(seed)
    times = defaultdict(list)
    held = []
    gave_up = 0
    for number in range(rounds):
        pod = random_pod(rng, str(number), topology, len(devices.devices) // 2)
        started = time.perf_counter()
        try:
            node = derived.with_allocation(node, pod.uid, allocator.admit(pod, node))
            outcome = "admitted"
        except RefusedError as error:
            outcome = "refused"
            gave_up = gave_up + ("too many sets" in str(error))
        times[outcome].append((time.perf_counter() - started) * 1000)
        held.append(len(node.ledger))
        # Pods leave when others do not fit, which keeps the node nearly full and fragmented.
        for _ in range(2 if outcome == "refused" or len(node.ledger) >= _MOST_PODS else 0):
            if node.ledger:
                node = derived.with_allocation(node, rng.choice(list(node.ledger)), None)
    times["all"] = [*times["admitted"], *times["refused"]]
    print(f"\n{name}: up to {max(held)} pods held; the search gave up {gave_up} times")
    figures.show("OUTCOME", times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(figures.machine())
    for machine in MACHINES:
        measure(machine, arguments.rounds, arguments.seed)
