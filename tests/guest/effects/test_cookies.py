"""Core scheduling on a real containerd. CPUs 2 and 3 are the two threads of one core."""

import pytest

from koordlet.host import cookies
from lab.containerd import Containerd
from lab.koordlet import Koordlet
from lab.workloads.loads import cores
from tests.support.pods import LS
from tests.support.waiting import PATIENCE, becomes

GROUP = "koordinator.sh/core-sched-group-id"
IN_POSTS = "koordinator.sh/coreSchedulingGroup"


@pytest.fixture(scope="module")
def node():
    with Containerd("1.7", nri_timeout=2 * PATIENCE) as node:
        yield node


@pytest.fixture(scope="module")
def daemon(node):
    with Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as daemon:
        yield daemon.start("--reconcile-interval=1h")
        print(daemon.log())
        assert "internal fault" not in daemon.log()


@pytest.fixture
def spinner(node, daemon):
    pods = []

    def start(cpu, labels, **more):
        pods.append(pod := node.run_pod(f"pod{len(pods)}", LS | labels))
        command = ["taskset", "-c", str(cpu), "sh", "-c", "while :; do :; done"]
        return node.run_container(pod, "main", command, **more)

    yield start
    for pod in pods:
        node.remove(pod)


def threads(node, pod):
    files = node.cgroups.file(pod.cgroup, "").glob("*/cgroup.threads")
    return [int(tid) for file in files for tid in file.read_text().split()]


def cookies_in(node, pod):
    return set(cookies.Cookies().of(threads(node, pod)).values())


def together(node, *containers):
    total = sum(cores(node.cgroups, *(one.cgroup for one in containers)))
    print(f"two spinners on one core's threads get {total:.2f} CPUs")
    return total


def test_one_group_shares_a_core_and_two_never_do(node, spinner):
    first = spinner(2, {GROUP: "a"})
    friend = spinner(3, {IN_POSTS: "a"})
    assert together(node, first, friend) > 1.6
    node.stop(friend)
    assert together(node, first, spinner(3, {GROUP: "b"})) < 1.1


def test_exclusive_pods_do_not_share_even_within_a_group(node, spinner):
    alone = {GROUP: "a", "koordinator.sh/core-sched-policy": "exclusive"}
    assert together(node, spinner(2, alone), spinner(3, alone)) < 1.1


def test_the_cookie_is_there_from_the_start_and_reaches_execs(node, daemon, spinner):
    main = spinner(2, {GROUP: "a"}, start=False)
    becomes(lambda: 0 in cookies_in(node, main.pod), False)
    (cookie,) = cookies_in(node, main.pod)
    node.start_container(main)
    daemon.kill()  # so that only the hook can have done it
    assert cookies_in(node, main.pod) == {cookie}

    node.exec(main, "sh", "-c", "sleep 1000 >/dev/null 2>&1 &", timeout=100)
    assert cookies_in(node, main.pod) == {cookie, 0}
    daemon.start("--reconcile-interval=1h")
    assert cookies_in(node, main.pod) == cookies_in(node, spinner(3, {GROUP: "a"}).pod) == {cookie}
    node.exec(main, "sh", "-c", "sleep 1000 >/dev/null 2>&1 &", timeout=100)
    becomes(lambda: cookies_in(node, main.pod), {cookie})
    labels = {"pod_name": main.pod.name, "core_sched_cookie": str(cookie)}
    assert daemon.metric("koordlet_container_core_sched_cookie", **labels) == 1


def test_the_go_koordlets_cookie_is_adopted_and_a_workloads_own_is_left(node, daemon, spinner):
    daemon.stop()
    theirs = spinner(2, {GROUP: "a"})
    own = spinner(3, {GROUP: "b"})
    left = cookies.Cookies().give(cookies.NEW, 0, threads(node, theirs.pod))
    private = cookies.Cookies().give(cookies.NEW, 0, [node.inspect(own)["pid"]])
    daemon.start("--reconcile-interval=1h")

    assert cookies_in(node, spinner(4, {GROUP: "a"}).pod) == cookies_in(node, theirs.pod) == {left}
    assert len(found := cookies_in(node, own.pod)) == 2
    assert private in found
    assert 0 not in found
    assert "keep a cookie that someone else gave them" in daemon.log()
