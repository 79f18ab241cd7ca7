"""Run in a node's network namespace: die at each step of shaping it and a pod, or of undoing that.

python -m tests.support.faults.network_crashes HOME PODS_CGROUP PODS_PID
"""

import re
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from koordlet.api.bandwidth import Direction, NetClass
from koordlet.host.cgroups import Cgroups
from koordlet.host.files import HostRoots
from koordlet.host.kernel import Kernel
from koordlet.host.net.htb import Htb
from koordlet.host.net.netlink import Netlink
from koordlet.model.network import Member
from koordlet.node.apply.journal import Header, Journal
from koordlet.node.apply.network.writer import NetworkWriter
from koordlet.node.apply.undo import UndoReport, undo_network
from koordlet.qos import network
from lab.network import nft, shell
from tests.support.faults.crashes import after_each_death
from tests.support.model import a_node
from tests.support.policies import POSTS_NETWORK_POLICY

home = Path(sys.argv[1])
cgroup = sys.argv[2]
pid = int(sys.argv[3])
roots = HostRoots(Path("/proc"), Path("/sys"), home, home, home / "terway")
kernel = Kernel(Cgroups(Path("/sys/fs/cgroup")), roots, None)
pod = Member("u", "default/u", (cgroup,), NetClass.L2, "s", pid, dict.fromkeys(Direction, 10**7))
wanted = replace(network.wanted(a_node(POSTS_NETWORK_POLICY), ()), members=(pod,))
here = Path("/proc/self/ns/net")
pods = Path(f"/proc/{pid}/ns/net")


def with_writer(use):
    with closing(Journal(home / "network-journal", Header(boot_id="boot"))) as journal:
        use(NetworkWriter(kernel, journal, ["up0"]))


def shape():
    with_writer(lambda writer: writer.converge(wanted))


def reset():
    undone = UndoReport()
    with_writer(lambda writer: undo_network(writer, undone))
    assert undone.failed == []


def state():
    ours = shell(here, "ip -br link | cut -d' ' -f1; tc qdisc; tc class show dev up0")
    theirs = shell(pods, "ip -br link | cut -d' ' -f1; tc qdisc; tc filter show dev eth0 ingress")
    lines = (ours + theirs + nft(here, "list ruleset")).splitlines()
    return sorted(re.sub(r"(refcnt|index|direct_packets_stat) \d+", "", line) for line in lines)


untouched = state()
_ = shape()
shaped = state()
_ = reset()
assert all(word in str(shaped) for word in ("htb", "tbf", "mirred", "table")), shaped
for then, expected in ((reset, untouched), (shape, shaped)):
    for step in after_each_death(
        [(Netlink, "exchange"), (Htb, "add_root"), (Htb, "_set_class"), (Htb, "_set_leaf")],
        lambda: (shape(), reset()),
    ):
        then()
        assert (found := state()) == expected, f"step {step}: {set(found) ^ set(expected)}"
        reset()
print(step)
