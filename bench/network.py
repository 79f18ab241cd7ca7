"""What network QoS gives a service under a flood, and what it costs, on a real containerd."""

import argparse
import json
import re
import socket
import threading
import time
from contextlib import ExitStack

from bench import figures, hooks
from koordlet.api import keys
from koordlet.cli.output import printing
from lab.containerd import Container, Containerd
from lab.koordlet import Koordlet
from lab.namespaces import within
from lab.network import PAYLOAD_SHARE, Outside, megabits, namespace_of

WAYS = ("egress", "ingress")
LIMITS = {keys.NETWORK_QOS: '{"ingressLimit": "2G", "egressLimit": "2G"}'}
_FLOOD_FLOWS = 4
_SETTLE_S = 3


def policy(total: str) -> str:
    def asks(percent: int) -> dict[str, object]:
        return {"networkQOS": {"enable": True, **{f"{way}Request": percent for way in WAYS}}}

    spec = {
        "systemStrategy": {"totalNetworkBandwidth": total},
        "resourceQOSStrategy": {"lsClass": asks(50), "beClass": asks(10)},
    }
    return json.dumps({"kind": "NodeSLO", "spec": spec})


def start(node: Containerd, name: str, qos: str, notes: dict[str, str] | None = None) -> Container:
    pod = node.run_pod(name, {keys.QOS_CLASS: qos}, notes, host_network=False)
    return node.run_container(pod, "main")


def round_trips_ms(node: Containerd, outside: Outside, service: Container) -> list[float]:
    def echo(link: socket.socket) -> None:
        with link:
            while data := link.recv(100):
                link.send(data)

    with within(outside.network, socket.create_server, ("10.9.0.2", 0)) as door:
        link = within(namespace_of(node, service), socket.create_connection, door.getsockname(), 30)
        threading.Thread(target=echo, args=(door.accept()[0],)).start()
    times = []
    with link:
        for _ in range(500):
            started = time.perf_counter()
            link.send(b"x" * 100)
            link.recv(100)
            times.append((time.perf_counter() - started) * 1000)
            time.sleep(0.01)
    return times


def under_a_flood(node: Containerd, outside: Outside, daemon: Koordlet) -> None:
    """A flood from another service shares the service's queue, at the same link rate."""
    daemon.slo_file.write_text(policy("100M"))
    service = start(node, "web", "LS")
    times = {}
    rates = []
    floods = {
        "its own queue": start(node, "job", "BE"),
        "one shared queue": start(node, "go_koordlet", "LS"),
    }
    for way, (title, flooder) in ((way, one) for way in WAYS for one in floods.items()):
        with ExitStack() as stack:
            for _ in range(_FLOOD_FLOWS):
                stack.enter_context(outside.flow(flooder, way))
            time.sleep(_SETTLE_S)
            times[f"{way}, {title}"] = round_trips_ms(node, outside, service)
            own = stack.enter_context(outside.flow(service, way))
            time.sleep(_SETTLE_S)
            rates.append((f"{way}, {title}", f"{megabits([own], 5)[0] / PAYLOAD_SHARE[4]:.1f}"))
    figures.show("THE SERVICE'S ROUND TRIP", times)
    printing.table(("ITS REQUEST IS 50", "MBIT/S, WITH HEADERS"), rates)


def at_scale(node: Containerd, outside: Outside, daemon: Koordlet, known: int, rounds: int) -> None:
    daemon.slo_file.write_text(policy("1G"))
    last = [start(node, f"pod{n}", ("LS", "BE")[n % 2], LIMITS) for n in range(known)][-1]
    added = []
    for n in range(rounds):
        time.sleep(0.3)
        logged = len(daemon.log())
        new = start(node, f"new{n}", "BE", LIMITS)
        time.sleep(0.2)
        added.append(sum(map(float, re.findall(r"changed in ([\d.]+) ms", daemon.log()[logged:]))))
        node.remove(new.pod)
    figures.show(f"WITH {known} LIMITED PODS", {"shaping one more": added})
    rows = []
    for way in WAYS:
        with outside.flow(last, way) as flow:
            time.sleep(_SETTLE_S)
            (rate,) = megabits([flow], 10)
            rows.append((way, f"{rate:.1f}", f"{100 - rate / PAYLOAD_SHARE[4] / 10:.1f}%"))
    printing.table(("CLASSES AND A LIMIT, AT 1G", "PAYLOAD MBIT/S", "SHORT OF A FULL LINK"), rows)


def measure(version: str, known: int, rounds: int) -> None:
    with (
        Containerd(version, bridge=True) as node,
        Outside(node) as outside,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as daemon,
    ):
        daemon.network = node.network
        ticks = figures.cpu_ticks()
        daemon.start("--log-level=debug")  # which logs the time of each change
        hooks.renice(daemon, hooks.UNITS_NICE)
        under_a_flood(node, outside, daemon)
        at_scale(node, outside, daemon, known, rounds)
        print(f"{figures.machine()}; the hypervisor took {figures.stolen_percent(ticks):.0f}%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containerd", default="2", metavar="VERSION")
    parser.add_argument("--pods", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=50, help="pods to add")
    arguments = parser.parse_args()
    figures.run(measure, arguments.containerd, arguments.pods, arguments.rounds)
