"""The stock scheduler with and without the cluster role: binds a second."""

import argparse
import random
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import psutil

from bench.rounds import Rounds
from koordlet.api import keys
from koordlet.kube.client import KubeClient
from koordlet.kube.resources import POD
from koordlet.model.manifests.objects import timestamp
from lab.cluster import cluster_role, fleet
from lab.cluster.cluster_role import Replica
from lab.cluster.fleet import Json
from lab.cluster.kube_api import KubeApi
from lab.process import Daemon, LabError, eventually, free_port, unwind_on_sigterm

PODS = "/api/v1/namespaces/default/pods"
METRICS = "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
_STALE_NEVER = "{name: LoadAwareScheduling, args: {nodeMetricExpirationSeconds: 86400}}"
_OURS = "extender"
_EMPTY = "empty extender"
_PLAIN = "none"
_SAMPLING = "none, sampling"
_UNLIMITED = {"qps": 10_000, "burst": 10_000}


def send(api: KubeApi, calls: list[tuple[str, str, Json]]) -> None:
    with ThreadPoolExecutor(3) as threads:
        for answers in threads.map(api.requests, (calls[first::3] for first in range(3))):
            if refusal := next((answer for answer in answers if "code" in answer), None):
                raise LabError(refusal["message"])


def create(api: KubeApi, objects: Iterable[Json]) -> None:
    send(api, [("POST", fleet.path_of(obj), obj) for obj in objects])


def clear_pods(api: KubeApi) -> None:
    while api.request("GET", f"{PODS}?limit=1")["items"]:
        api.request("DELETE", f"{PODS}?gracePeriodSeconds=0&limit=500")


@contextmanager
def scheduling(api: KubeApi, scoring: Path, arm: str = _OURS) -> Iterator[Replica | None]:
    """Run the chart's scheduler with the cluster role, with an empty extender, or on its own."""
    with ExitStack() as stack:
        replica = None
        config: Json = {"profiles": [{"schedulerName": "koord-scheduler"}]}
        port = free_port()
        if arm == _OURS:
            replica = Replica(api, port, f"--scheduler-config={scoring}")
            eventually(stack.enter_context(replica).leads, 120)
            config = cluster_role.scheduler_config(api, port)
        elif arm == _EMPTY:
            stack.callback(_start_empty_extender(api, port).stop)
            config = cluster_role.scheduler_config(api, port)
            plain_http = {"urlPrefix": f"http://127.0.0.1:{port}", "enableHTTPS": False}
            config["extenders"] = [extender | plain_http for extender in config["extenders"]]
        percent = 0 if arm == _SAMPLING else 100
        config["clientConnection"] = {"kubeconfig": str(api.kubeconfig), **_UNLIMITED}
        config |= {"percentageOfNodesToScore": percent, "leaderElection": {"leaderElect": False}}
        stack.callback(api.start_scheduler(config, verbosity=0).stop, grace=0)
        yield replica


def _start_empty_extender(api: KubeApi, port: int) -> Daemon:
    argv = [sys.executable, "-m", "bench.floor.extender", str(api.kubeconfig), str(port)]
    extender = Daemon(argv, api.root / f"extender-{port}.log")
    extender.wait_ready(lambda: "serving" in extender.log.read_text())
    return extender


def add_measured_nodes(api: KubeApi, count: int, rng: random.Random) -> None:
    """A quarter have GPUs."""
    create(api, (o for n in range(count) for o in fleet.node(f"n{n}", 64, 8 if n % 4 == 0 else 0)))
    about = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeMetric"}
    create(api, (about | {"metadata": {"name": f"n{n}"}} for n in range(count)))
    reports = []
    for n in range(count):
        used = {"resources": {"cpu": f"{rng.randrange(20_000)}m", "memory": "20Gi"}}
        status = {"updateTime": timestamp(datetime.now(UTC)), "nodeMetric": {"nodeUsage": used}}
        reports.append(("PATCH", f"{METRICS}/n{n}/status", {"status": status}))
    send(api, reports)


def workloads(count: int, replicas: int, rng: random.Random) -> Iterator[Json]:
    """Of every ten, one has pinned CPUs and one GPUs. No two workloads ask alike."""
    for number in range(count):
        workload = number // replicas
        chance = random.Random(workload)
        requests: dict[str, object] = {
            "cpu": chance.choice([1, 2, 4]),
            "memory": f"{1000 + workload}Mi",
        }
        requests |= {keys.GPU: chance.choice([50, 100, 200])} if workload % 10 == 0 else {}
        labels = {keys.QOS_CLASS: "LSR"} if workload % 10 == 1 else {}
        yield fleet.pod(f"p{rng.randrange(10**9):09}", requests, labels)  # so they are mixed


def bind_rate(api: KubeApi, pods: list[Json], arm: str) -> float:
    """Of pods that are all waiting when the scheduler starts, from the first bind to the last."""
    create(api, pods)
    query = {"watch": 1, "fieldSelector": "spec.nodeName!=", "resourceVersion": "0"}
    seen = 0
    times = list[tuple[float, int]]()
    with (
        KubeClient(api.kubeconfig).open("watch", POD, "", None, "default", "", query, 300) as watch,
        scheduling(api, write_scoring(api), arm) as replica,
    ):
        for data in watch.stream(1 << 16):
            seen += data.count(b"\n")
            times.append((time.monotonic(), seen))
            if seen >= len(pods):
                break
        if replica:
            _describe(replica)
    clear_pods(api)
    return (seen - times[0][1]) / (times[-1][0] - times[0][0])


def _describe(replica: Replica) -> None:
    scrape = replica.scrape()
    name = "koordlet_extender_duration_seconds"
    sums = scrape.by("verb", f"{name}_sum")
    counts = scrape.by("verb", f"{name}_count")
    means = ", ".join(f"{v} {1000 * sums[v] / n:.1f}" for v, n in counts.items() if n)
    lost = scrape.get("koordlet_extender_binds_total", result="lost") or 0
    rss = psutil.Process(replica.process.pid).memory_info().rss >> 20
    ready = next(line for line in replica.log().splitlines() if " nodes and " in line).split()[-2]
    print(
        f"    mean ms: {means}; {lost:.0f} races lost; {rss} MiB; rebuilt in {ready} s", flush=True
    )


def write_scoring(api: KubeApi) -> Path:
    scoring = api.root / "scoring.yaml"  # no node here renews its report
    profiles = f"profiles: [pluginConfig: [{_STALE_NEVER}]]"
    scoring.write_text(f"kind: KubeSchedulerConfiguration\n{profiles}")
    return scoring


def compare_rates(api: KubeApi, count: int, replicas: int, rounds: int) -> None:
    pods = list(workloads(count, replicas, random.Random(1)))
    rates = Rounds()
    for arm in [_OURS, _EMPTY, _PLAIN, _SAMPLING] * rounds:
        rates.add(f"{count} pods, in workloads of {replicas}", arm, bind_rate(api, pods, arm))
    rates.show("BINDS A SECOND", (_OURS, _PLAIN), (_EMPTY, _PLAIN), (_OURS, _SAMPLING))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", default=["rate", "unlike"])
    args = parser.parse_args()
    unwind_on_sigterm()
    with KubeApi() as api:
        cluster_role.install(api, webhooks={"enabled": False})
        add_measured_nodes(api, args.nodes, random.Random(1))
        if "rate" in args.cases:
            compare_rates(api, args.pods, 50, args.rounds)
        if "unlike" in args.cases:
            compare_rates(api, args.pods // 10, 1, args.rounds)


if __name__ == "__main__":
    main()
