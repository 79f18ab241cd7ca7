"""Protection with no policy, on real services, floods, disks and links.

They assert on what the kernel holds and on shares of a rate. bench/isolation.py has the latencies.
"""

import json
import math
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from koordlet.node.daemon import control_socket
from lab.cluster.kubelet import StandaloneKubelet, Workload
from lab.containerd import Resources
from lab.network import Outside, megabits, namespace_of, shell
from lab.workloads import antagonists, loads, services
from lab.workloads.antagonists import Place
from lab.workloads.colocation import PODS_MIB, WIRE_MBIT
from tests.support.pods import BE, MI, batch
from tests.support.policies import slo
from tests.support.waiting import becomes, stays

pytestmark = pytest.mark.parametrize("node", [{"bridge": True}], ids=[""], indirect=True)
CREEPING = "held = []\nwhile True: held.append(b'x' * (2 << 20)); time.sleep(0.05)"


@pytest.fixture
def version():
    return "1.7"


@pytest.fixture
def stack(node):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def outside(node, stack):
    outside = stack.enter_context(Outside(node))
    outside.limit_wire(WIRE_MBIT)
    return outside


@pytest.fixture
def start(node):
    kubelet = StandaloneKubelet(node)
    kubelet.set_tiers(PODS_MIB * MI)

    def start(name, qos_label="", millis=0, host_network=False):
        return kubelet.run(Workload(name, qos_label, Resources(millis), host_network=host_network))[
            0
        ]

    return start


@pytest.fixture
def stopped(stopped, node, outside):
    stopped.network = node.network
    stopped.flags += ["--reconcile-interval=1h", "--log-level=debug"]
    return stopped


@pytest.fixture
def daemon(stopped, start):
    return stopped.start()


@pytest.fixture
def site(stack):
    home = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))  # on a disk
    return services.Site(Path(home), 4096)


@pytest.fixture
def serve(node, start, site, outside, stack):
    """Starts nginx under load. Returns its container, and a function that ends the load."""

    def serve(route="cached"):
        web = start("web", "LS", 500)
        asked = stack.enter_context(services.nginx(node, web, site, route))
        argv = services.loadgen_command(asked, rate=300, seconds=600)
        load = stack.enter_context(ExitStack())
        load.enter_context(loads.program(argv, node.cgroups, None, outside.network))
        return web, load.close

    return serve


def status(daemon, feature):
    features = control_socket.ask(daemon.state_dir, "/doctor")["features"]
    return next(one for one in features if one["feature"] == feature)


def has_learnt(daemon, subject):
    """Its loop has seen the service with batch work quiet."""
    becomes(lambda: daemon.log().count(f"reading of {subject}") >= 2, True, timeout_s=40)
    time.sleep(1)


def write_limit(cgroups, container):
    if cgroups.version == 1:
        words = cgroups.read(container.cgroup, "blkio.throttle.write_bps_device").split()[1:]
    else:
        pairs = cgroups.read(container.pod.cgroup, "io.max").split()
        words = [pair[5:] for pair in pairs if pair.startswith("wbps=") and pair != "wbps=max"]
    return int(words[0]) if words else None


def test_a_disk_flood_is_held_while_a_service_reads_and_freed_when_it_rests(
    daemon, cgroups, start, serve, site, stack
):
    _, rest = serve("direct")
    job = start("job", "BE")
    bystander = start("bystander")
    has_learnt(daemon, "disk")
    assert not status(daemon, "DiskProtection")["acting"]
    stack.enter_context(antagonists.writing(Place(cgroups, job.cgroup), site.home))

    becomes(lambda: status(daemon, "DiskProtection")["acting"], True, timeout_s=30)
    becomes(lambda: (write_limit(cgroups, job) or 0) >= 4 * MI, True)
    assert write_limit(cgroups, bystander) is None
    becomes(lambda: "default/web waited" in daemon.command("explain", "job").stdout, True, 30)
    rest()
    becomes(lambda: write_limit(cgroups, job), None, timeout_s=30)
    assert daemon.metric("koordlet_feature_acting", feature="DiskProtection") == 0
    assert daemon.metric("koordlet_feature_enforced", feature="DiskProtection") == 1


def test_observing_says_what_it_would_do_and_writes_nothing(
    stopped, node, start, serve, outside, stack
):
    daemon = stopped.start("--protection=observe")
    serve()
    job = start("job", "BE")
    has_learnt(daemon, "up0 ingress")
    stack.enter_context(outside.flow(job, "ingress"))

    becomes(lambda: "up0 ingress" in status(daemon, "NetworkProtection")["action"], True, 30)
    assert "If on: batch work is held to" in daemon.command("explain", "host").stdout
    assert not status(daemon, "NetworkProtection")["acting"]
    assert "tbf" not in shell(namespace_of(node, job), "tc qdisc")
    assert "htb" not in shell(node.network, "tc qdisc")
    assert node.cgroups.memory_limit(job.pod.cgroup) is None


def pod_is_held(node, job):
    return "tbf" in shell(namespace_of(node, job), "tc qdisc")


def has_classes(node):
    return "htb 6b6c:" in shell(node.network, "tc qdisc")


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_the_links_real_rate_is_learnt_and_only_batch_work_is_held_to_it(
    daemon, node, start, serve, outside, stack, direction
):
    """The NIC reports 10 Gbit/s."""
    _, rest = serve()
    job = start("job", "BE")
    bystander = start("bystander")
    has_learnt(daemon, f"up0 {direction}")
    flood = [stack.enter_context(outside.flow(job, direction)) for _ in range(2)]

    def is_held_near_the_links_rate():
        return has_classes(node) and 0.5 * WIRE_MBIT < sum(megabits(flood, 1)) < 0.9 * WIRE_MBIT

    becomes(is_held_near_the_links_rate, True, timeout_s=90)
    with outside.flow(bystander, direction) as other:
        becomes(lambda: megabits([other], 1)[0] > 0.8 * WIRE_MBIT, True, timeout_s=30)
    assert not pod_is_held(node, bystander)

    rest()
    becomes(lambda: (has_classes(node), pod_is_held(node, job)), (False, False), timeout_s=30)


def test_floods_in_both_directions_are_both_held_though_neither_cut_helps_alone(
    daemon, node, start, serve, outside, stack
):
    serve()
    jobs = {"ingress": start("download", "BE"), "egress": start("upload", "BE")}
    has_learnt(daemon, "up0 egress")
    for direction, job in jobs.items():
        for _ in range(2):
            stack.enter_context(outside.flow(job, direction))
        time.sleep(0.3)

    def held():
        return [pod_is_held(node, job) for job in jobs.values()]

    becomes(held, [True, True], timeout_s=30)
    becomes(lambda: has_classes(node), True, timeout_s=30)  # which come once a cut has helped


def test_beside_someone_elses_qdisc_a_pod_is_held_in_its_namespace_and_a_stop_leaves_it_a_share(
    daemon, node, start, serve, outside, stack
):
    shell(node.network, "tc qdisc add dev up0 root handle 7: pfifo")
    serve()
    job = start("job", "BE")
    has_learnt(daemon, "up0 egress")
    flood = [stack.enter_context(outside.flow(job, "egress")) for _ in range(2)]

    becomes(lambda: pod_is_held(node, job), True, timeout_s=30)
    daemon.stop()  # in the midst of its first cut, which is to the floor
    assert "pfifo 7:" in shell(node.network, "tc qdisc show dev up0")
    assert not has_classes(node)
    assert pod_is_held(node, job)
    becomes(lambda: 5 < sum(megabits(flood)) < 0.9 * WIRE_MBIT, True, timeout_s=30)
    daemon.report("reset")
    assert not pod_is_held(node, job)


def test_batch_work_on_the_hosts_network_is_held_on_the_nic_even_by_a_dead_daemon(
    daemon, node, start, serve, outside, stack
):
    serve()
    job = start("job", "BE", host_network=True)
    has_learnt(daemon, "up0 egress")
    flood = [stack.enter_context(outside.flow(job.cgroup, "egress")) for _ in range(2)]

    becomes(lambda: has_classes(node) and sum(megabits(flood, 1)) < 0.6 * WIRE_MBIT, True, 60)
    daemon.kill()
    assert has_classes(node)
    assert sum(megabits(flood)) < 0.92 * WIRE_MBIT


def test_a_service_that_waits_in_a_queue_of_its_own_does_not_keep_batch_work_held(
    daemon, node, start, serve, outside, stack
):
    """As behind the CNI's bandwidth plugin, of which the daemon knows nothing."""
    web, _ = serve()
    job = start("job", "BE")
    has_learnt(daemon, "up0 egress")
    place = Place(node.cgroups, job.cgroup, namespace_of(node, job))
    sent_mbit = stack.enter_context(
        antagonists.transferring(place, outside.network, "egress", mbit=20)
    )
    time.sleep(2)
    shell(namespace_of(node, web), "tc qdisc add dev eth0 root tbf rate 2mbit burst 4k latency 5ms")

    becomes(lambda: "no longer held on up0 egress" in daemon.log(), True, timeout_s=60)

    def rate_over(seconds):
        before = sent_mbit()
        time.sleep(seconds)
        return (sent_mbit() - before) / seconds

    # An overloaded service's round trips are erratic, so there may be another short trial.
    becomes(lambda: rate_over(8) > 15, True, timeout_s=60)


def cached_mib(cgroups, container):
    figures = dict(map(str.split, cgroups.read(container.cgroup, "memory.stat").splitlines()))
    return int(figures[cgroups.pick("cache", "file")]) / MI


def test_batch_memory_that_grows_is_evicted_and_the_service_keeps_its_cache(
    daemon, cgroups, start, serve, stack
):
    web, _ = serve()
    job = start("job", "BE")
    small = start("small", "BE")
    bystander = start("bystander")
    before = cached_mib(cgroups, web)
    becomes(lambda: "services use 3" in daemon.command("explain", "job").stdout, True)  # 32 MiB
    stack.enter_context(loads.running(CREEPING, cgroups, job.cgroup))

    def evicted():
        return [one["name"] for one in control_socket.ask(daemon.state_dir, "/doctor")["evictions"]]

    becomes(evicted, ["job"], timeout_s=90)
    assert cached_mib(cgroups, web) > 0.95 * before
    assert cgroups.directories(small.cgroup)
    entries = daemon.report("log", "job")["entries"]
    assert any(one["reason"].startswith("MemoryProtection") for one in entries)
    tier = os.path.dirname(bystander.pod.cgroup)
    for cgroup in (tier, bystander.pod.cgroup):
        assert cgroups.read(cgroup, cgroups.pick("memory.limit_in_bytes", "memory.high"))[:3] in (
            "922",
            "max",
        )


def test_the_besteffort_directory_is_held_as_a_whole_only_while_all_in_it_is_batch(
    daemon, cgroups, start
):
    job = start("job", "BE")
    _ = start("other", "BE")
    name = cgroups.pick("memory.limit_in_bytes", "memory.high")

    def is_limited(cgroup):
        text = cgroups.read(cgroup, name)
        return text.isdecimal() and int(text) < PODS_MIB * MI

    tier = os.path.dirname(job.pod.cgroup)
    becomes(lambda: is_limited(tier), True)
    daemon.stop()
    assert not is_limited(tier)
    assert is_limited(job.pod.cgroup)
    daemon.start()
    stays(lambda: is_limited(job.pod.cgroup), True)
    becomes(lambda: is_limited(tier), True)
    start("bystander")
    becomes(lambda: is_limited(tier), False)


def test_a_batch_limit_that_is_switched_off_is_not_taken_for_the_pods_own(node, stopped, start):
    stopped.start("--feature-gates=BatchResource=false")
    pod = node.run_pod("job", BE, batch(), "BestEffort")
    node.run_container(pod, "main")
    name = node.cgroups.pick("memory.limit_in_bytes", "memory.high")

    def limit_mib():
        text = node.cgroups.read(pod.cgroup, name)
        return int(text) // MI if text.isdecimal() else math.inf

    becomes(lambda: limit_mib() < PODS_MIB, True)
    assert limit_mib() > PODS_MIB / 2


def test_batch_work_has_the_least_weight_wherever_its_cgroup_is(daemon, cgroups, start):
    web = start("web", "LS", 500)
    start("job", "BE", 4000)
    tier = os.path.dirname(web.pod.cgroup)
    becomes(lambda: cgroups.weight(tier), cgroups.kubelet_weight(512))
    start("api", "LS", 1000)  # The kubelet adds up all requests again.
    becomes(lambda: cgroups.weight(tier), cgroups.kubelet_weight(1536))

    parent = f"{cgroups.root}/batch.slice"
    cgroups.create(f"{parent}/backup")
    usual = cgroups.weight(parent)
    path = {"parentDir": parent, "relativePath": "backup"}
    daemon.slo_file.write_text(
        slo(applications=[{"name": "backup", "qos": "BE", "cgroupPath": path}])
    )
    becomes(lambda: cgroups.weight(parent), cgroups.kubelet_weight(2))
    cgroups.create(f"{parent}/database")
    becomes(lambda: cgroups.weight(parent), usual)


def test_a_node_with_no_batch_work_gets_no_writes(
    daemon, cgroups, start, site, outside, stack, node
):
    web = start("web", millis=500)
    bystander = start("bystander")
    asked = stack.enter_context(services.nginx(node, web, site, "cached"))
    stack.enter_context(outside.flow(bystander, "ingress"))
    with services.asking(outside.network, asked, rate=300, seconds=5):
        pass
    assert daemon.metric("koordlet_writes_total") == 0
    assert "6b6c:" not in shell(node.network, "tc qdisc")
    assert json.loads(daemon.command("explain", "web", "-o", "json").stdout)["settings"] == []


def test_the_culprit_is_cut_and_steady_batch_work_on_the_same_link_is_not(
    daemon, node, start, serve, outside, stack
):
    serve()
    steady = start("steady", "BE")
    job = start("job", "BE")
    place = Place(node.cgroups, steady.cgroup, namespace_of(node, steady))
    sent_mbit = stack.enter_context(
        antagonists.transferring(place, outside.network, "egress", mbit=20)
    )
    has_learnt(daemon, "up0 egress")
    time.sleep(12)  # for a survey to find it, and for some calm readings of it
    for _ in range(2):
        stack.enter_context(outside.flow(job, "egress"))

    becomes(lambda: pod_is_held(node, job) and has_classes(node), True, timeout_s=60)
    before = sent_mbit()
    stays(lambda: pod_is_held(node, steady), False)
    time.sleep(3)
    assert sent_mbit() - before > 3 * 15

    cuts = daemon.report("log", "job")["entries"]
    assert any("default/web waited" in one["reason"] for one in cuts if one["kind"] == "cut")
    assert daemon.report("log", "steady")["entries"] == []
