"""The demo's second half: a real nginx beside a batch job that fills the node's link."""

import json
import random
import time
from contextlib import ExitStack

from koordlet.api import keys
from koordlet.cli import printing
from lab import web
from lab.containerd import Containerd, Resources
from lab.koordlet import Koordlet
from lab.network import Flow, Outside, megabits
from lab.process import eventually

_SECONDS, _RATE = 4, 150
_CLASSES = {
    f"{name}Class": {"networkQOS": {"enable": True, "ingressRequest": percent}}
    for name, percent in (("ls", 50), ("be", 10))
}
_POLICY = {"systemStrategy": {"totalNetworkBandwidth": "90M"}, "resourceQOSStrategy": _CLASSES}


def show() -> None:
    with (
        Containerd(bridge=True) as node,
        Outside(node) as outside,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as koordlet,
        ExitStack() as stack,
    ):
        own, chance = Resources(cpu_request=250), random.Random(0)
        pod = node.run_pod("web", {keys.QOS_CLASS: "LS"}, resources=own, host_network=False)
        batch = node.run_pod("job", {keys.QOS_CLASS: "BE"}, qos="BestEffort", host_network=False)
        job = node.run_container(batch, "main")
        node.cgroups.limit(f"{node.cgroups.root}/kubepods/besteffort", 2, 0, 0)  # as kubelets do
        outside.limit_wire(100)
        web.write_site(node.root / "site")
        stack.enter_context(web.serving(node, node.run_container(pod, "main"), node.root / "site"))
        times_s = sorted(chance.uniform(0, _SECONDS) for _ in range(_SECONDS * _RATE))
        flows: list[Flow] = []

        def measure(title: str) -> tuple[str, ...]:
            took_ms = sorted(web.latencies_ms(outside.network, pod.ip, "cached", times_s))
            tails = (f"{took_ms[len(took_ms) * percent // 100]:.1f}" for percent in (50, 99))
            return title, *tails, f"{sum(megabits(flows, 1)):.0f}"

        rows = [measure("alone")]
        flows += (stack.enter_context(outside.flow(job, "ingress")) for _ in range(4))
        rows.append(measure("beside the job, with the kubelet's defaults"))
        koordlet.network = node.network
        koordlet.slo_file.write_text(json.dumps({"kind": "NodeSLO", "spec": _POLICY}))
        koordlet.start()
        eventually(lambda: koordlet.scrape().get("koordlet_network_class_bytes_total"), 30)
        time.sleep(2)  # for the queue to move from the wire to the job's own class
        rows.append(measure("beside the job, with koordlet"))
    printing.table(("NGINX", "P50 MS", "P99 MS", "THE JOB'S MBIT/S"), rows)
