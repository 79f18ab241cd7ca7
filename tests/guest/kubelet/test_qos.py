"""QoS beside a kubelet and systemd."""

import os

import pytest

from lab.process import run
from lab.workloads.loads import cores
from tests.support.guest import add_pod, container, remove_pod, running
from tests.support.pods import BE, IDLE_POLICY, LS
from tests.support.policies import EXPELLING, POSTS_NETWORK_POLICY, asking, held_to, slo
from tests.support.waiting import becomes


@pytest.fixture
def policy(daemon):
    yield daemon.policy.write_text
    daemon.start()
    daemon.policy.write_text("kind: NodeSLO")


def test_suppression_holds_across_pod_starts_and_reloads(daemon, policy, cgroups, job):
    tier = os.path.dirname(job.pod.cgroup)
    policy(slo(held_to(25, "cpuset")))
    becomes(lambda: cgroups.cpus(job.cgroup), "0-1")
    policy(slo(held_to(10)))
    becomes(lambda: (cgroups.quota_us(tier), cgroups.cpus(tier)), (80_000, "0-7"))
    assert cgroups.quota_us(job.cgroup) == 50_000

    daemon.stop()
    run("systemctl", "daemon-reload")
    add_pod("passing")
    running("passing")
    remove_pod("passing")
    assert cgroups.quota_us(tier) == 80_000
    policy("kind: NodeSLO")
    daemon.start()
    becomes(lambda: cgroups.quota_us(tier), None)


def test_the_unit_may_shape_a_nic_and_enter_a_pods_network(daemon, policy):
    run("ip", "route", "add", "default", "dev", "node0")
    policy(POSTS_NETWORK_POLICY)
    add_pod("limited", BE, asking(networkQOS={"ingressLimit": "10M"}), hostNetwork=False)
    limited = running("limited")

    def shaped():
        rows = daemon.report("explain", "limited-lab")["settings"]
        return {row["file"]: row["actual"] for row in rows if row["file"].startswith("net.")}

    try:
        becomes(shaped, {"net.class": "L2", "net.ingress": "10M"})
        assert "koordlet-in" in limited.shell("ip link")
        assert "qdisc fq_codel" in run("tc", "qdisc", "show", "dev", "kl-node0")
        assert not [one for one in daemon.report("doctor")["warnings"] if "network:" in one]
    finally:
        remove_pod("limited")
        run("ip", "route", "del", "default")


def test_a_service_expels_batch_work_from_its_sibling(policy, cgroups):
    for name, labels, cpu, requests in (("service", LS, 6, {"cpu": "1"}), ("batch", BE, 7, {})):
        spin = f"taskset -c {cpu} sh -c 'while :; do :; done'"
        add_pod(name, labels, containers=[container(then=spin, resources={"requests": requests})])
    pair = running("service").cgroup, running("batch").cgroup
    try:
        policy(IDLE_POLICY)  # which takes the place of protection's cookie
        becomes(lambda: min(cores(cgroups, *pair)) > 0.6, True)
        policy(EXPELLING)
        becomes(lambda: cores(cgroups, *pair)[1] < 0.15, True)
        service, batch = cores(cgroups, *pair, seconds=5)
        print(f"the service keeps {service:.2f} of its CPU, and batch work {batch:.2f} of its own")
        assert service > 0.6
        assert batch < 0.15
    finally:
        remove_pod("service")
        remove_pod("batch")


def test_batch_requests_stay_out_of_the_burstable_weight_and_the_kubelet_restarts(
    daemon, cgroups, web
):
    tier = os.path.dirname(web.pod.cgroup)
    greedy = {"requests": {"cpu": "4"}}
    becomes(lambda: cgroups.weight(tier), cgroups.kubelet_weight(256))
    add_pod("greedy", BE, containers=[container(resources=greedy)])
    job = running("greedy")
    try:
        becomes(lambda: cgroups.weight(tier), cgroups.kubelet_weight(256))
        assert cgroups.weight(job.pod.cgroup) == 1
        becomes(lambda: cgroups.read(job.pod.cgroup, "memory.high") != "max", True)
        run("systemctl", "restart", "kubelet")
        add_pod("after-restart")
        running("after-restart")
        remove_pod("after-restart")
        becomes(lambda: cgroups.weight(tier), cgroups.kubelet_weight(256))
    finally:
        remove_pod("greedy")
