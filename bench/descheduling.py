"""One LowNodeLoad pass over 5,000 nodes and 150,000 pods, from the leader's cache to the moves."""

import argparse
import asyncio
import gc
import json
import random
import time
from typing import Any

import psutil

from bench import figures
from koordlet.api import keys
from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.node_metric import NodeMetric
from koordlet.cluster.cache.pod_records import read_record
from koordlet.cluster.config import SchedulerConfig
from koordlet.cluster.descheduler.balance_controller import decide
from koordlet.cluster.descheduler.config import KIND, DeschedulerConfig, parse_descheduling
from koordlet.cluster.descheduler.workloads import Scale, WorkloadIndex
from koordlet.cluster.state import ClusterState
from lab.cluster import fleet

_PODS_EACH = 30
_REPLICAS = 50
_ZONES = 3
_HEATS = (0.2, 0.2, 0.45, 0.45, 0.8)  # two fifths of the nodes are cool, and a fifth hot
_THRESHOLDS = {
    "lowThresholds": {"cpu": 35, "memory": 60},
    "highThresholds": {"cpu": 65, "memory": 85},
    "prodLowThresholds": {"cpu": 25},
    "prodHighThresholds": {"cpu": 50},
    "anomalyCondition": {"consecutiveAbnormalities": 1},
}


def policy() -> DeschedulerConfig:
    plugin = {"name": "LowNodeLoad", "args": _THRESHOLDS}
    profile = {"plugins": {"balance": {"enabled": [plugin]}}, "pluginConfig": [plugin]}
    return parse_descheduling(json.dumps({"kind": KIND, "profiles": [profile]}).encode())


def populate(state: ClusterState, workloads: WorkloadIndex, nodes: int) -> None:
    """Nodes of 64 CPUs. Half of the workloads are Prod, and a third are tied to a zone."""
    chance = random.Random(0)
    count = nodes * _PODS_EACH // _REPLICAS
    for number in range(count):
        workloads.set_scale(f"w{number}", Scale(_REPLICAS))
    for n in range(nodes):
        name = f"node-{n}"
        zone = {"zone": str(n % _ZONES)}
        heat = chance.choice(_HEATS)
        uses = {}
        status = {"allocatable": {"cpu": 64, "memory": "256Gi", "pods": 110}}
        state.set_object(
            "Node",
            name,
            node_properties.slim_object({"metadata": {"labels": zone}, "status": status}),
        )
        for uid in (f"{name}-{k}" for k in range(_PODS_EACH)):
            number = chance.randrange(count)
            asked = {keys.CPU: f"{500 + number % 40 * 50}m", keys.MEMORY: f"{1 + number % 7}Gi"}
            where: dict[str, Any] = {"nodeName": name, "nodeSelector": {} if number % 3 else zone}
            pod = fleet.pod(uid, asked, priority=(9000, 7000)[number % 2], **where)
            owner = {"kind": "ReplicaSet", "uid": f"w{number}", "controller": True}
            pod["metadata"] |= {"uid": uid, "ownerReferences": [owner]}
            state.set_pod(uid, read_record(pod))
            share = heat * chance.uniform(0.2, 1.8) / _PODS_EACH
            uses["default", uid] = {
                keys.CPU: int(64_000 * share),
                keys.MEMORY: int(share * (200 << 30)),
            }
        total = {r: sum(use[r] for use in uses.values()) for r in (keys.CPU, keys.MEMORY)}
        state.cache.set_metric(name, NodeMetric(state.cache.now_s, 60, total, pods=uses))


def measure(options: argparse.Namespace) -> None:
    gc.set_threshold(50_000)  # as the cluster role does
    config = policy()
    state = ClusterState(SchedulerConfig(), time.time())
    workloads = WorkloadIndex(state.records, state.controlled)
    times = []
    populate(state, workloads, options.nodes)
    for _ in range(options.passes):
        started_s = time.perf_counter()
        outcome = asyncio.run(decide(state, workloads, [], {}, config))
        times.append(1000 * (time.perf_counter() - started_s))
    print(f"{figures.machine()}; {psutil.Process().memory_info().rss >> 20} MiB")
    print(f"{len(state.records)} pods; {outcome.hot} hot nodes; {len(outcome.moves)} moves")
    figures.show("PASS", {f"{options.nodes} nodes": times})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--passes", type=int, default=5)
    figures.run(measure, parser.parse_args())
