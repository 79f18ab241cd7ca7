"""Kill the leader of a full cluster, and time the next: its takeover, its filter and its memory."""

import argparse
import json
import random
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

from bench import figures, footprint
from bench.cluster import workloads, write_scoring
from bench.largest_cluster import front, objects
from koordlet.cli.output import printing
from lab.cluster import cluster_role
from lab.cluster.cluster_role import Replica
from lab.cluster.kube_api import Json, KubeApi
from lab.process import LabError, eventually, free_port, unwind_on_sigterm

_HEADINGS = "NODES", "PODS", "TAKEOVER S", "OF THAT, READING", "PEAK MIB", "FILTER P50 MS", "P99"
_PODS_TO_PLACE = 2000


def post(link: HTTPConnection, verb: str, body: bytes) -> Json:
    link.request("POST", f"/{verb}", body)
    return dict(json.loads(link.getresponse().read()))


def is_serving(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as link:
        link.connect()
        return True
    return False


def filter_times_ms(port: int, nodes: int) -> list[float]:
    """Play kube-scheduler. Each pod is bound, so that nodes change between the calls."""
    names = [f"n{number}" for number in range(nodes)]
    times = []
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as link:
        for pod in workloads(_PODS_TO_PLACE, 50, random.Random(1)):
            pod["metadata"]["uid"] = name = pod["metadata"]["name"]
            body = json.dumps({"Pod": pod, "NodeNames": names}).encode()
            started = time.perf_counter()
            passed = post(link, "filter", body)["NodeNames"]
            times.append(1000 * (time.perf_counter() - started))
            bind = {"PodName": name, "PodNamespace": "default", "PodUID": name, "Node": passed[0]}
            if error := post(link, "bind", json.dumps(bind).encode())["Error"]:
                raise LabError(error)
    return times


def measure(api: KubeApi, nodes: int) -> tuple[str, ...]:
    with front.serving(api, objects.listed(nodes)) as kubeconfig:

        def replica(port: int) -> Replica:
            flags = f"--kubeconfig={kubeconfig}", f"--extender-addr=127.0.0.1:{port}"
            return Replica(api, port, *flags, f"--scheduler-config={write_scoring(api)}")

        with replica(first_port := free_port()) as first:
            eventually(lambda: is_serving(first_port), 300, "the first leader")
            with replica(port := free_port()) as second:
                first.kill()
                killed_s = time.monotonic()
                eventually(lambda: is_serving(port), 300, "the second leader")
                takeover_s = time.monotonic() - killed_s
                times = filter_times_ms(port, nodes)
                peak_mib = footprint.peak_rss_mib(second.process.pid)
                said = next(line for line in second.log().splitlines() if " nodes and " in line)
    return (
        str(nodes),
        str(nodes * objects.PODS_A_NODE),
        f"{takeover_s:.1f}",
        said.split()[-2],
        f"{peak_mib:.0f}",
        *(f"{figures.percentile(times, percent):.2f}" for percent in (50, 99)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 5000])
    arguments = parser.parse_args()
    unwind_on_sigterm()
    with KubeApi() as api:
        cluster_role.install(api, webhooks={"enabled": False})
        rows = [measure(api, nodes) for nodes in arguments.nodes]
    print(figures.machine())
    printing.table(_HEADINGS, rows)


if __name__ == "__main__":
    main()
