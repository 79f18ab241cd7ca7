from functools import partial

import pytest

from lab.process import run
from tests.support.pods import BE, MI, batch
from tests.support.waiting import becomes

docker = partial(run, "timeout", "120", "docker")


@pytest.fixture(scope="module")
def dockerd(installed):
    run("systemctl", "stop", "kubelet")  # under emulation, it takes most of the CPU
    run("cp", "/share/docker", "/share/dockerd", "/usr/local/bin")
    no_network = "--bridge=none", "--iptables=false", "--ip6tables=false", "--userland-proxy=false"
    until_ready = "-p", "Type=notify", "-p", "TimeoutStartSec=120"
    try:
        run(
            "systemd-run",
            "-u",
            "dockerd",
            *until_ready,
            "dockerd",
            "--storage-driver=vfs",
            *no_network,
        )
        run("tar", "-C", "/usr", "-cf", "/run/image.tar", "bin/busybox")
        docker("import", "/run/image.tar", "lab")
        yield
    finally:
        print(run("journalctl", "-q", "-o", "cat", "-u", "dockerd", "-n", "30"))


def start(name, labels, *options):
    words = [f"--label={key}={text}" for key, text in labels.items()]
    own_id = docker(
        "run",
        "-d",
        "--network=host",
        f"--name={name}",
        *words,
        *options,
        "lab",
        "busybox",
        "sleep",
        "inf",
    )
    return f"/system.slice/docker-{own_id.strip()}.scope"


def test_a_labelled_container_gets_its_class_and_limits(daemon, cgroups, dockerd):
    def values(cgroup):
        return cgroups.weight(cgroup), cgroups.quota_us(cgroup), cgroups.memory_limit(cgroup)

    plain = start("plain", {}, "--cpus=2")
    job = start("job", BE | batch(), "--cpus=2")
    becomes(lambda: values(job), (1, 50_000, 64 * MI))
    assert values(plain) == (100, 200_000, None)
    assert daemon.report("explain", "docker/job")["qosClass"] == "BE"

    docker("restart", "-t", "0", "job")
    becomes(lambda: values(job), (1, 50_000, 64 * MI))
    docker("rm", "-f", "job")
    becomes(lambda: [pod for pod in daemon.report("top")["pods"] if pod["name"] == "job"], [])
