"""H24 and H25: the kubelet and systemd write the same files, whether or not we are running."""

import os
import time
from pathlib import Path

import pytest

from lab.containerd import Resources
from lab.cri import Cri
from lab.process import run
from tests.support.containers import limits
from tests.support.guest import add_pod, remove_pod, running
from tests.support.pods import IDLE_POLICY, MI
from tests.support.waiting import becomes

GOVERNED = (50_000, 64 * MI)


@pytest.fixture
def idle(daemon, cgroups, driver, job):
    """Reads cpu.idle of the besteffort directory, under a policy that asks for it."""

    def read():
        return cgroups.read(os.path.dirname(job.pod.cgroup), "cpu.idle")

    daemon.policy.write_text(IDLE_POLICY)
    if driver == "systemd":
        becomes(read, "1")
    else:
        becomes(lambda: "would stop the kubelet from restarting" in daemon.log(), True)
        assert read() == "0"
    yield read
    daemon.start()
    daemon.policy.write_text("kind: NodeSLO")
    becomes(read, "0")


def start_some_pod(name):
    add_pod(name)
    running(name)
    remove_pod(name)


@pytest.mark.parametrize("state", ["alive", "dead"])
def test_the_kubelet_restarts_and_containers_update(daemon, cgroups, job, idle, state):
    before = idle()
    if state == "dead":
        daemon.stop()
    cri = Cri(Path("/run/containerd/containerd.sock"))
    cri("UpdateContainerResources", id=job.id, resources=Resources().to_cri())
    cri.close()
    since = f"--since=@{time.time():.0f}"
    run("systemctl", "restart", "kubelet")
    start_some_pod(f"after-{state}")

    kubelets_log = run("journalctl", "-u", "kubelet", "-o", "cat", since)
    assert "Kubelet version" in kubelets_log
    assert "failed to update top level BestEffort" not in kubelets_log
    # A live daemon may repair one of the kubelet's updates during the next, which is retried.
    assert state == "alive" or "Failed to update QoS cgroup" not in kubelets_log
    assert limits(cgroups, job) == GOVERNED
    daemon.start()
    becomes(idle, before)


def test_values_hold_across_pod_starts_and_reloads(daemon, cgroups, job, idle):
    def values():
        return idle(), limits(cgroups, job.pod), limits(cgroups, job)

    expected = (idle(), GOVERNED, GOVERNED)
    start_some_pod("newcomer")
    becomes(values, expected, timeout_s=1)  # on the event: the next pass is an hour away

    daemon.stop()
    run("systemctl", "daemon-reload")
    start_some_pod("unseen")
    assert values()[1:] == expected[1:]
