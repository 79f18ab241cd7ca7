"""One LowNodeLoad pass over 5,000 nodes and 150,000 pods, from the leader's books to the moves."""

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
from koordlet.cluster.balancer import decide
from koordlet.cluster.census import Census
from koordlet.cluster.moving.config import KIND, Descheduling, parse_descheduling
from koordlet.cluster.moving.workloads import Scale, Workloads
from koordlet.cluster.placing import sites
from koordlet.cluster.placing.config import Config
from koordlet.cluster.placing.load import Metric
from koordlet.cluster.placing.records import read_record
from lab import fleet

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


def policy() -> Descheduling:
    plugin = {"name": "LowNodeLoad", "args": _THRESHOLDS}
    profile = {"plugins": {"balance": {"enabled": [plugin]}}, "pluginConfig": [plugin]}
    return parse_descheduling(json.dumps({"kind": KIND, "profiles": [profile]}).encode())


def populate(census: Census, workloads: Workloads, nodes: int) -> None:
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
        census.set_object(
            "Node", name, sites.essence({"metadata": {"labels": zone}, "status": status})
        )
        for uid in (f"{name}-{k}" for k in range(_PODS_EACH)):
            number = chance.randrange(count)
            asked = {keys.CPU: f"{500 + number % 40 * 50}m", keys.MEMORY: f"{1 + number % 7}Gi"}
            where: dict[str, Any] = {"nodeName": name, "nodeSelector": {} if number % 3 else zone}
            whole = fleet.pod(uid, asked, priority=(9000, 7000)[number % 2], **where)
            owner = {"kind": "ReplicaSet", "uid": f"w{number}", "controller": True}
            whole["metadata"] |= {"uid": uid, "ownerReferences": [owner]}
            census.set_pod(uid, read_record(whole))
            share = heat * chance.uniform(0.2, 1.8) / _PODS_EACH
            uses["default", uid] = {
                keys.CPU: int(64_000 * share),
                keys.MEMORY: int(share * (200 << 30)),
            }
        total = {r: sum(use[r] for use in uses.values()) for r in (keys.CPU, keys.MEMORY)}
        census.books.set_metric(name, Metric(census.books.now_s, 60, total, pods=uses))


def measure(options: argparse.Namespace) -> None:
    gc.set_threshold(50_000)  # as the cluster role does
    config = policy()
    census = Census(Config(), time.time())
    workloads = Workloads(census.records, census.controlled)
    times = []
    populate(census, workloads, options.nodes)
    for _ in range(options.passes):
        started_s = time.perf_counter()
        outcome = asyncio.run(decide(census, workloads, [], {}, config))
        times.append(1000 * (time.perf_counter() - started_s))
    print(f"{figures.machine()}; {psutil.Process().memory_info().rss >> 20} MiB")
    print(f"{len(census.records)} pods; {outcome.hot} hot nodes; {len(outcome.moves)} moves")
    figures.show("PASS", {f"{options.nodes} nodes": times})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--passes", type=int, default=5)
    figures.run(measure, parser.parse_args())
