"""What a steady node asks of a real API server, by that server's own audit log."""

import argparse
import time
from collections import Counter

from bench import figures, footprint
from koordlet.cli.output import printing
from lab.cluster.kube_api import KubeApi
from lab.containerd import Containerd, Resources
from lab.koordlet import Koordlet
from lab.release.manifests import CHART, NAMESPACE

_FLEET = 5000
_SETTLE_S = 20
# Its use wanders, so that Batch does too.
_BURSTS = [
    "sh",
    "-c",
    "while :; do timeout 3 sh -c 'while :; do :; done'; sleep $((RANDOM % 9)); done",
]


def measure(pods: int, minutes: int) -> None:
    with (
        KubeApi() as api,
        Containerd("2") as node,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as daemon,
    ):
        api.helm("install", "koordlet", CHART, f"--namespace={NAMESPACE}", "--create-namespace")
        api.add_node("n", {"cpu": "32", "memory": "128Gi"})
        for number in range(pods):
            uid = api.add_pod(f"p{number}", {"cpu": "100m"}, nodeName="n")["metadata"]["uid"]
            pod = node.run_pod(f"p{number}", uid=uid)
            command = _BURSTS if number == 0 else ["sleep", "9999"]
            node.run_container(pod, "main", command, Resources(cpu_limit=100))
        daemon.start(
            f"--kubeconfig={api.kubeconfig_for('koordlet', NAMESPACE, 'n')}", "--node-name=n"
        )
        time.sleep(_SETTLE_S)
        at_start = api.requests_by_service_accounts()
        time.sleep(60 * minutes)
        requests = api.requests_by_service_accounts()[len(at_start) :]
        peak_mib = footprint.peak_rss_mib(daemon.process.pid)

    counts = Counter((one["verb"], one["objectRef"]["resource"]) for one in requests)
    rows = [
        (*kind, f"{count / minutes:.2f}", f"{count / minutes / 60 * _FLEET:.0f}")
        for kind, count in sorted(counts.items())
    ]
    watches = [one["requestURI"].partition("&")[0] for one in at_start if one["verb"] == "watch"]
    print(f"{pods} pods for {minutes} minutes, after {len(at_start)} requests at start-up")
    printing.table(("VERB", "RESOURCE", "A MINUTE", f"A SECOND AT {_FLEET} NODES"), rows)
    print("Watches:", *watches, f"Peak memory {peak_mib:.0f} MiB", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=30)
    parser.add_argument("--minutes", type=int, default=10)
    arguments = parser.parse_args()
    figures.run(measure, arguments.pods, arguments.minutes)
