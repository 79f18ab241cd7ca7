"""Network QoS with real traffic, between namespaces that these tests make."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from koordlet.host.net.links import links_of
from lab.cluster.kube_api import KubeApi
from lab.network import PAYLOAD_SHARE, Outside, megabits, namespace_of, nft, shell
from lab.process import run
from tests.support.pods import BE, LS, SYSTEM
from tests.support.policies import ON, POSTS_NETWORK_POLICY, asking, slo
from tests.support.waiting import becomes, stays

pytestmark = pytest.mark.parametrize("node", [{"bridge": True}], ids=[""], indirect=True)
both_ways = pytest.mark.parametrize("way", ["egress", "ingress"])
POSTS_LIMITS = asking(networkQOS='{"IngressLimit": "10M", "EgressLimit": "20M"}')


def rates(request, limit):
    said = {"Request": request, "Limit": limit}
    return {
        "networkQOS": ON
        | {way + key: v for way in ("ingress", "egress") for key, v in said.items()}
    }


def classes(total="100M", be_limit=20, **more):
    total = {"totalNetworkBandwidth": total}
    return slo(tunables=total, ls=rates(50, 100), be=rates("10M", be_limit), **more)


@pytest.fixture
def version():
    """The one whose NRI carries no addresses."""
    return "1.7"


@pytest.fixture
def outside(node):
    with Outside(node) as outside:
        yield outside


@pytest.fixture
def daemon(node, stopped, outside):
    stopped.network = node.network
    return stopped.start("--reconcile-interval=1h")


@pytest.fixture
def start(node):
    def start(name, labels, annotations=None, host_network=False):
        qos = "BestEffort" if labels == BE else "Burstable"
        pod = node.run_pod(name, labels, annotations, qos, host_network=host_network)
        return node.run_container(pod, "main")

    return start


def holds(flows, expected, version=4):
    """A machine that is busy for a moment gives less, so some window must be right."""
    payload = [pytest.approx(rate * PAYLOAD_SHARE[version], rel=0.05) for rate in expected]
    becomes(lambda: megabits(flows), payload, timeout_s=30)


def class_in_explain(daemon, name):
    rows = daemon.report("explain", name)["settings"]
    return [(row["actual"], row["enforced"]) for row in rows if row["file"] == "net.class"]


def made_by_us(namespace):
    words = shell(namespace, "tc qdisc; ip -o link").split() + nft(namespace, "list tables").split()
    return [word for word in words if word.startswith(("6b6", "kl-", "koordlet", "ingress"))]


@both_ways
def test_the_posts_policy_idle_and_contended(daemon, outside, start, way):
    daemon.slo_file.write_text(POSTS_NETWORK_POLICY)
    job = start("job", BE)
    web = start("web", LS)
    agent = start("agent", SYSTEM)
    with outside.flow(job, way) as batch:
        holds([batch], [200])
        with outside.flow(web, way) as service:
            holds([service, batch], [100, 200])
            with outside.flow(agent, way) as system:
                holds([system, service, batch], [540, 50, 10])
                seen = daemon.scrape()
    labels = {"direction": way, "interface": "up0"}
    assert seen.by("class", "koordlet_network_class_limit_bits_per_second", **labels)["L2"] == 200e6
    for name in ("rate_bits_per_second", "bytes_total", "drops_total", "backlog_bytes"):
        assert len(seen.select(f"koordlet_network_class_{name}", **labels)) == 3
    assert seen.get("koordlet_network_class_rate_bits_per_second", **labels) > 200e6
    assert "Terway is not here, so koordlet shapes" in str(daemon.report("doctor")["warnings"])


@both_ways
def test_idle_bandwidth_is_lent_and_l2_yields_first(daemon, outside, start, way):
    daemon.slo_file.write_text(classes(be_limit=100))
    job = start("job", BE)
    web = start("web", {})
    with outside.flow(job, way) as batch:
        holds([batch], [100])
        with outside.flow(web, way) as service:
            holds([service, batch], [90, 10])


def test_the_posts_annotation_needs_no_policy_and_covers_the_same_node(
    node, daemon, outside, start
):
    limited = start("limited", LS, POSTS_LIMITS)
    other = start("other", LS)
    neighbour = other.pod.ip, namespace_of(node, other)
    for way, expected in (("ingress", 10), ("egress", 20)):
        for place in (("10.9.0.2",), neighbour):
            with outside.flow(limited, way, *place) as flow:
                holds([flow], [expected])
    assert made_by_us(node.network) == made_by_us(neighbour[1]) == []
    rows = {row["file"]: row for row in daemon.report("explain", "limited")["settings"]}
    assert rows["net.ingress"]["actual"] == "10M"
    assert rows["net.egress"]["enforced"] is True

    inside = namespace_of(node, limited)
    shell(inside, "tc qdisc del dev eth0 root")
    becomes(lambda: "tbf" in shell(inside, "tc qdisc show dev eth0"), True)
    becomes(lambda: "egress limit of 20M is put back" in daemon.command("log").stdout, True)
    daemon.stop()
    assert "network limits" in [one["file"] for one in daemon.report("reset")["restored"]]
    assert made_by_us(inside) == []


def test_a_process_on_the_hosts_network_does_not_hide_the_pods(node, daemon, start):
    """CRI-O can put conmon into the pod's cgroup."""
    with subprocess.Popen([*node.nsenter, "cat"], stdin=subprocess.PIPE) as conmon:
        limited = start("limited", LS, POSTS_LIMITS)
        inside = namespace_of(node, limited)
        node.cgroups.put_process(limited.cgroup, conmon.pid)
        becomes(lambda: "tbf" in shell(inside, "tc qdisc show dev eth0"), True)
        daemon.stop()
        daemon.report("reset")  # which has only the cgroups to find the namespace by
    assert made_by_us(inside) == []


def test_a_limit_that_is_lowered_still_passes_the_large_packets_in_its_queue(node, outside):
    web = node.run_container(node.run_pod("web", host_network=False), "main")
    namespace = namespace_of(node, web)
    udp_segment = 103
    with links_of(str(namespace)) as links, socket.socket(type=socket.SOCK_DGRAM) as sender:
        index = links.index("eth0")
        sender.setsockopt(socket.SOL_UDP, udp_segment, 1400)
        sender.sendto(b"who has", ("10.9.0.2", 9))
        time.sleep(0.2)
        links.limit(index, 40_000_000, None)
        (before,) = links.qdiscs()[index]
        for _ in range(4):
            sender.sendto(bytes(42_000), ("10.9.0.2", 9))
        links.limit(index, 4_000_000, before)
    becomes(lambda: "backlog 0b" in shell(namespace, "tc -s qdisc show dev eth0"), True)


def test_a_pods_limits_change_live_and_a_bad_edit_leaves_them(node, stopped, outside):
    with KubeApi() as api:
        api.add_node("one")
        listed = api.add_pod("web", nodeName="one")
        path = "/api/v1/namespaces/default/pods/web"

        def annotate(text):
            notes = {"koordinator.sh/networkQOS": text and json.dumps({"egressLimit": text})}
            api.request("PATCH", path, {"metadata": {"annotations": notes}})

        annotate("10M")
        stopped.start(f"--kubeconfig={api.kubeconfig}", "--node-name=one", ready=False)
        becomes(lambda: "in step with containerd" in stopped.log(), True)
        pod = node.run_pod("web", uid=listed["metadata"]["uid"], host_network=False)
        web = node.run_container(pod, "main")
        with outside.flow(web, "egress") as flow:
            holds([flow], [10])
            annotate("30M")
            holds([flow], [30])
            annotate("fast")
            becomes(lambda: "egressLimit: expected bits a second" in stopped.log(), True)
            holds([flow], [30])
            annotate(None)
            becomes(lambda: made_by_us(namespace_of(node, web)), [])


@both_ways
def test_ipv6_masquerading_and_a_second_nic(node, daemon, outside, start, way):
    outside.plug_in(1)
    daemon.slo_file.write_text(classes())
    job = start("job", BE)
    with outside.flow(job, way, "fd00:9::2") as flow:
        holds([flow], [20], version=6)

    nft(node.network, "add table inet cni")
    nft(node.network, "add chain inet cni out '{ type nat hook postrouting priority srcnat; }'")
    nft(node.network, "add rule inet cni out iifname lab0 masquerade")
    for far, near, version in (("10.9.1.2", "10.9.1.1", 4), ("fd00:9::2", "fd00:9::1", 6)):
        with outside.flow(job, way, far) as flow:
            assert flow.link.getpeername()[0] == near
            holds([flow], [20], version)
    assert class_in_explain(daemon, "job") == [("L2", True)]


def test_pods_and_applications_on_the_hosts_network(node, daemon, outside, start):
    node.cgroups.create(backup := f"{node.cgroups.root}/backup", accounting=True)
    application = {"name": "backup", "qos": "BE", "cgroupPath": {"parentDir": backup}}
    daemon.slo_file.write_text(classes(be_limit=10, applications=[application]))
    job = start("job", BE, host_network=True)
    for name, whose in (("job", job), ("backup", backup)):
        becomes(lambda name=name: class_in_explain(daemon, name), [("L2", True)])
        for way in ("egress", "ingress"):
            with outside.flow(whose, way) as flow:
                holds([flow], [10])


def test_a_pod_whose_packets_are_never_routed(node, daemon, outside, start):
    """The uplink is a port of the pods' bridge."""
    shell(node.network, "ip link add up1 type veth peer name down1")
    job = start("job", BE)
    shell(
        node.network, f"ip link set down1 netns {outside.network}; ip link set up1 master lab0 up"
    )
    shell(outside.network, "ip address add 10.88.0.200/24 dev down1; ip link set down1 up")
    daemon.stop()
    daemon.slo_file.write_text(classes())
    daemon.start("--network-interface=up0", "--network-interface=up1")
    for way in ("egress", "ingress"):
        with outside.flow(job, way, "10.88.0.200") as flow:
            holds([flow], [20])


def test_the_nodes_own_traffic_is_never_starved(node, daemon, outside, start):
    daemon.slo_file.write_text(slo(tunables={"totalNetworkBandwidth": "100M"}, be=rates(100, 100)))
    node.cgroups.create(own := f"{node.cgroups.root}/sshd", accounting=True)
    job = start("job", BE)
    shell(
        namespace_of(node, job), "ip address add 10.9.0.1/32 dev eth0"
    )  # it cannot claim the node's
    with outside.flow(job, "egress") as batch, outside.flow(own, "egress") as ssh:
        holds([batch, ssh], [100, 2])


def test_under_an_overlay_egress_keeps_its_class(node, daemon, outside, start):
    for namespace, near, far in ((node.network, 1, 2), (outside.network, 2, 1)):
        tunnel = f"ip link add vx type vxlan id 1 remote 10.9.0.{far} dstport 4789"
        shell(namespace, f"{tunnel}; ip address add 10.7.0.{near}/24 dev vx; ip link set vx up")
    shell(outside.network, "ip route add 10.88.0.0/24 via 10.7.0.1")
    daemon.slo_file.write_text(classes())
    job = start("job", BE)
    with outside.flow(job, "egress", "10.7.0.2") as flow:
        holds([flow], [20 * 1398 / 1448])  # less VXLAN's headers
    with outside.flow(job, "ingress", "10.7.0.2") as flow:
        becomes(lambda: megabits([flow], 1)[0] > 60, True)  # as the manual warns


def test_a_connection_lives_through_changes_restarts_and_reset(node, daemon, outside, start):
    job = start("job", BE)
    stays(lambda: made_by_us(node.network), [])
    with ExitStack() as stack:
        flows = [stack.enter_context(outside.flow(job, "ingress"))]
        daemon.slo_file.write_text(classes())
        holds(flows, [20])
        daemon.slo_file.write_text(classes(be_limit=5))
        becomes(lambda: "expected at least its request, which is 10M" in daemon.log(), True)
        daemon.slo_file.write_text(classes(be_limit=30))
        holds(flows, [30])

        before = shell(node.network, "ip -o link show kl-up0")
        daemon.kill()
        holds(flows, [30])
        logged = len(daemon.log())
        daemon.start("--reconcile-interval=1h")
        becomes(lambda: bool(daemon.scrape().get("koordlet_network_class_bytes_total")), True)
        assert shell(node.network, "ip -o link show kl-up0") == before
        assert "up0" not in daemon.log()[logged:]
        assert "meta priority set" in nft(node.network, "list ruleset")

        start("limited", LS, POSTS_LIMITS)  # which reset enters first, and must leave again
        daemon.stop()
        inside = daemon.network
        daemon.network = outside.network
        assert "another network namespace" in daemon.command("reset").stdout
        daemon.network = inside
        assert daemon.report("reset")["failed"] == made_by_us(node.network) == []
        becomes(lambda: megabits(flows, 0.5)[0] > 100, True)


def test_a_nic_that_is_made_again_and_flushed_rules_get_it_back(node, daemon, outside, start):
    daemon.slo_file.write_text(classes())
    job = start("job", BE)
    becomes(lambda: "kl-up0:" in made_by_us(node.network), True)
    shell(node.network, "ip link set up0 down; ip link del up0")
    outside.plug_in(0)
    with outside.flow(job, "ingress") as flow:
        holds([flow], [20])
        nft(node.network, "flush ruleset")
        shell(node.network, "ip link set kl-up0 down")
        holds([flow], [20])
    daemon.slo_file.write_text(slo())
    becomes(lambda: made_by_us(node.network), [])


def test_the_go_koordlets_tree_is_taken_over_and_anothers_is_not(node, daemon, outside):
    outside.plug_in(1)
    tree = "tc qdisc add dev {0} root handle 1: htb default 2; "
    tree += "tc class add dev {0} parent 1: classid 1:1 htb rate 1gbit quantum 1500; "
    leaf = "tc class add dev {0} parent 1:1 classid 1:%d htb rate 1mbit prio %d; "
    shell(node.network, (tree + "".join(leaf % (n, n - 1) for n in (2, 3, 4))).format("up0"))
    shell(node.network, tree.format("up1"))
    theirs = shell(node.network, "tc class show dev up1")
    daemon.slo_file.write_text(
        slo(be=rates(10, 20))
    )  # of the link's speed, which for a veth is 10G

    becomes(lambda: "rate 1Gbit ceil 2Gbit" in shell(node.network, "tc class show dev up0"), True)
    warning = "network: up1, egress: it has someone else's qdisc, htb 1:, which is left alone"
    becomes(lambda: daemon.report("doctor")["warnings"], [warning])
    daemon.stop()
    daemon.report("reset")
    assert shell(node.network, "tc class show dev up1") == theirs


def test_requests_that_the_link_cannot_give_leave_the_earlier_shaping(node, daemon, outside):
    daemon.slo_file.write_text(classes())
    becomes(lambda: shell(node.network, "tc class show dev up0").count("class"), 4)
    before = shell(node.network, "tc class show dev up0")
    daemon.slo_file.write_text(slo(ls=rates("9G", 100), be=rates("2G", 100)))
    message = "Request 2G: together these are more than the total, which is 10G"
    becomes(lambda: message in daemon.log(), True)
    assert shell(node.network, "tc class show dev up0") == before


def test_where_terway_is_it_gets_its_files_and_nothing_is_shaped(node, stopped, outside, start):
    (home := stopped.home / "terway").mkdir()
    (home / "global_bps_config").write_text("the operator's")
    stopped.network = node.network
    job = start("job", BE, POSTS_LIMITS)
    stopped.slo_file.write_text(POSTS_NETWORK_POLICY)
    stopped.start()

    becomes(lambda: (home / "global_bps_config").read_text().count("\n"), 10)
    figures = dict(map(str.split, (home / "global_bps_config").read_text().splitlines()))
    assert figures["hw_rx_bps_max"] == "75000000"
    assert figures["offline_l2_tx_bps_min"] == "1250000"
    becomes(lambda: list(json.loads((home / "pod.json").read_text())), [job.pod.uid])
    entry = json.loads((home / "pod.json").read_text())[job.pod.uid]
    limits = {"ingressBandwidth": 1_250_000, "egressBandwidth": 2_500_000}
    assert entry["prio"] == 2
    assert entry["qosConfig"] == limits
    assert made_by_us(node.network) == made_by_us(namespace_of(node, job)) == []
    stopped.stop()
    stopped.report("reset")
    assert {path.name: path.read_text() for path in home.iterdir()} == {
        "global_bps_config": "the operator's"
    }


def test_a_restart_finishes_and_reset_undoes_whatever_a_crash_left(node, outside, start):
    main = start("job", BE)
    script = sys.executable, "-m", "tests.support.faults.network_crashes"
    about = node.root, main.cgroup, str(node.inspect(main)["pid"])
    assert int(run("nsenter", f"--net={node.network}", *script, *about)) > 50  # steps


def test_explain_shows_a_limit_that_was_removed_and_does_not_put_it_back(node, daemon, start):
    def egress():
        rows = daemon.report("explain", "limited")["settings"]
        return next(row["actual"] for row in rows if row["file"] == "net.egress")

    def explained_after_removal():
        becomes(egress, "20M")
        shell(inside, "tc qdisc del dev eth0 root")
        return egress()

    inside = namespace_of(node, start("limited", LS, POSTS_LIMITS))
    becomes(explained_after_removal, None, timeout_s=30)  # the periodic repair may come first
