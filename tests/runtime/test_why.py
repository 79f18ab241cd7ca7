"""`koordlet why`, `log`, `top` and `status` on real containers. The rates are in bench/."""

import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from koordlet.host.cgroups import Cgroups
from koordlet.host.meters.cpu_waits import CpuWaitTracer, NoTracerError
from lab import small_disk
from lab.cgroups import MOUNT, PrivateCgroups
from lab.cluster.kubelet import StandaloneKubelet
from lab.containerd import Resources
from lab.network import Outside
from lab.process import UnavailableError
from lab.workloads import loads
from lab.workloads.plants import RESOURCES, Plant, Planter
from tests.support.containers import spin_on
from tests.support.pods import BE, LS, LSR, MI, batch
from tests.support.policies import slo
from tests.support.waiting import becomes

ONE_CPU = Resources(1000, 1000, 64 * MI)


@pytest.fixture
def version():
    return "2"


def open_tracer(hierarchy):
    try:
        return closing(CpuWaitTracer(hierarchy))
    except NoTracerError as error:
        raise UnavailableError(str(error)) from None


@pytest.mark.parametrize("controller", ["cpu", "unified"])
def test_the_kernel_says_who_held_the_cpu(controller):
    """A hybrid host has both hierarchies, and so can run both programs."""
    if not (hierarchy := Cgroups(MOUNT).hierarchy(controller)):
        raise UnavailableError(f"this host has no {controller} hierarchy")
    near, *_, far = sorted(os.sched_getaffinity(0))
    with PrivateCgroups() as cgroups, open_tracer(hierarchy) as tracer:
        web, job, decoy, hidden = (f"{cgroups.root}/{name}" for name in "abcd")
        for cgroup, cpu in ((web, near), (job, near), (decoy, far), (hidden, near)):
            cgroups.create(f"{cgroup}/inner", accounting=True)
            cgroups.write(f"{cgroup}/inner", "cpuset.cpus", cpu)
        tracer.watch([web, job, decoy])
        with (
            loads.running(loads.SPIN, cgroups, f"{web}/inner"),
            loads.running(loads.SPIN, cgroups, f"{job}/inner"),
            loads.running(loads.SPIN, cgroups, f"{decoy}/inner"),
            loads.running(loads.SPIN, cgroups, f"{hidden}/inner"),
        ):
            time.sleep(0.5)
            tracer.take()
            (used_cores,) = loads.cores(cgroups, job, seconds=2)
            waits = tracer.take()
    assert waits[web][job] == pytest.approx(2 * used_cores, rel=0.25)
    assert waits[web][""] > used_cores  # which has the cgroup that is not watched
    assert decoy not in waits[web]
    assert waits.keys() <= {web, job, decoy}


def first_cause(daemon, pod, *keys):
    """Other tests' loads count as the system, and are left out."""
    causes = [one for one in daemon.report("why", pod)["causes"] if one["owner"] != "system"]
    return [causes[0][key] for key in keys] if causes else None


@pytest.mark.parametrize("evidence", ["measured", "inferred"])
def test_a_service_that_takes_anothers_cpu_is_named_even_after_it_and_the_daemon_have_gone(
    stopped, node, cpus, evidence
):
    if evidence == "measured":
        open_tracer(Cgroups(MOUNT).hierarchy("cpu")).thing.close()
    daemon = stopped.start(f"--feature-gates=CPUWaitTracing={evidence == 'measured'}")
    spin_on(node, cpus.first, "web", LS, Resources(100))
    hog = spin_on(node, cpus.first, "hog", LS, Resources(4000))

    def harm_s():
        name = "koordlet_service_harm_seconds_total"
        return daemon.scrape().get(name, victim="default/web", culprit="default/hog") or 0

    becomes(lambda: harm_s() > 6, True, timeout_s=60)
    assert "SLOWED-BY" in (table := daemon.command("top", "--once").stdout)
    assert "default/hog (cpu)" in table
    assert "default/web" in daemon.command("status").stdout.partition("BECAUSE OF")[2]
    assert "koordlet limits only batch work" in daemon.command("why", "web").stdout
    assert node.cgroups.quota_us(hog.cgroup) is None
    assert node.cgroups.cpus(hog.cgroup) == cpus.all

    node.remove(hog.pod)
    daemon.stop()
    daemon.start()
    found = first_cause(daemon, "default/web", "kind", "resource", "owner", "evidence")
    assert found == ["neighbour", "cpu", "default/hog", evidence]
    assert (
        "came from default/hog. default/hog no longer runs" in daemon.command("why", "web").stdout
    )
    assert [daemon.get(route)[0] for route in ("/why", "/log", "/status")] == [404, 404, 404]


def test_a_host_application_is_slowed_by_a_unit_of_the_systems(stopped, cgroups, cpus):
    shop = f"{cgroups.root}/shop"
    backup = f"{cgroups.root}/system.slice/backup.service"
    for cgroup in (shop, backup):
        cgroups.create(cgroup, accounting=True)
    cgroups.write(shop, cgroups.pick("cpu.shares", "cpu.weight"), cgroups.kubelet_weight(100))
    path = {"base": "CgroupRoot", "relativePath": shop}
    stopped.slo_file.write_text(slo(applications=[{"name": "shop", "cgroupPath": path}]))
    daemon = stopped.start()
    spin = f"import os; os.sched_setaffinity(0, [{cpus.first}])\n{loads.SPIN}"
    with loads.running(spin, cgroups, shop), loads.running(spin, cgroups, backup):
        expected = ["system", "backup.service"]
        becomes(lambda: first_cause(daemon, "shop", "kind", "owner"), expected, timeout_s=60)


@pytest.mark.parametrize("node", [{"bridge": True}], ids=[""], indirect=True)
@pytest.mark.parametrize("plant", [Plant.DECOY, Plant.OWN_LIMIT], ids=["neighbour", "own-limit"])
@pytest.mark.parametrize("resource", RESOURCES)
def test_a_planted_cause_comes_first_on_its_resource(stopped, node, resource, plant):
    """Other tests may be flooding the same CPUs and disk, so a trial can be spoilt."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home, Outside(node) as outside:
        planter = Planter(StandaloneKubelet(node), outside, Path(home), seed=0)
        stopped.network = node.network
        daemon = stopped.start("--protection=observe")

        def is_found():
            with planter.trial(resource, plant, calm_s=8, harm_s=8) as trial:
                causes = daemon.report("why", trial.victim)["causes"]
            print(causes)
            owners = [
                one["owner"]
                for one in causes
                if one["resource"] == resource and one["kind"] != "system"
            ]
            return owners[:1] == (trial.culprits or [trial.victim])

        assert any(is_found() for _ in range(10))


def test_a_pod_at_rest_has_no_causes_and_an_unknown_one_is_an_error(stopped, node):
    node.run_container(node.run_pod("web", LS), "main")
    time.sleep(1)  # on a busy machine, a container does wait for a CPU as it starts
    daemon = stopped.start()
    assert daemon.report("why", "web")["causes"] == []
    assert daemon.command("why", "web").stdout.startswith("default/web was not seen to stall")
    done = daemon.command("why", "default/wbe")
    assert done.returncode == 1
    assert "did you mean default/web?" in done.stderr


def entries(daemon, *pod):
    return [(one["kind"], one["action"]) for one in daemon.report("log", *pod)["entries"]]


def test_the_log_has_allocations_refusals_and_repairs_and_outlives_a_kill(stopped, node, cgroups):
    daemon = stopped.start("--reconcile-interval=200ms", "--min-shared-cpus=1")
    pod = node.run_pod("db", LSR, {}, "Guaranteed", resources=ONE_CPU)
    cpu = cgroups.cpus(node.run_container(pod, "main", resources=ONE_CPU).cgroup)
    node.remove(pod)
    huge = Resources(999_000, 999_000, 64 * MI)
    with pytest.raises(Exception, match="wanted 999"):
        node.run_container(node.run_pod("big", LSR, {}, "Guaranteed", resources=huge), "main")
    job = node.run_container(node.run_pod("job", BE, batch(), "BestEffort"), "main")
    time.sleep(1)
    cgroups.set_quota_us(job.cgroup, 7000)
    becomes(lambda: [kind for kind, _ in entries(daemon, "job")], ["repair"])

    daemon.kill()
    daemon.start()
    assert [action.split(",")[0] for _, action in entries(daemon, "db")] == [
        f"is allocated CPUs {cpu}",
        f"released CPUs {cpu}",
    ]
    assert entries(daemon, "big") == [("refusal", "its container was refused")]
    assert "something else changed it" in daemon.command("log").stdout


def test_on_a_full_disk_the_log_waits_in_memory_and_is_saved_once_there_is_room(stopped, node):
    with small_disk.small_disk(node.root / "disk", mib=8) as disk:
        (disk / "state").mkdir()
        small_disk.fill(disk)
        # SQLite resolves a path's links, and so would not find the disk through /proc.
        stopped.mounts = Path(*disk.parts[:3], "ns/mnt")
        stopped.flags.append(f"--state-dir={node.root}/disk/state")
        daemon = stopped.start("--min-shared-cpus=1")
        pod = node.run_pod("db", LSR, {}, "Guaranteed", resources=ONE_CPU)
        node.run_container(pod, "main", resources=ONE_CPU)
        report = daemon.report("log")
        assert [one["subject"] for one in report["entries"]] == ["default/db"]
        assert "the history is not saved" in report["warnings"][0]
        assert report["warnings"][0] in daemon.report("doctor")["warnings"]

        small_disk.make_room(disk)
        assert daemon.report("log") == report | {"warnings": []}
        daemon.kill()
        assert daemon.start().report("log")["entries"][0] == report["entries"][0]
        daemon.stop()


@pytest.mark.parametrize("node", [{"bridge": True}], ids=[""], indirect=True)
def test_top_shows_a_network_flood_and_status_what_batch_work_has_gained(stopped, node):
    daemon = stopped.start("--detail-interval=1s")
    job = node.run_container(node.run_pod("job", BE, {}, "BestEffort", host_network=False), "main")
    with Outside(node) as outside, outside.flow(job, "egress"):
        outside.limit_wire(80)

        def sent_mbit():
            return 8e-6 * (daemon.report("top")["pods"][0]["networkSentBytesPerSecond"] or 0)

        becomes(lambda: 20 < sent_mbit() < 100, True, timeout_s=30)
        with loads.running(loads.SPIN, node.cgroups, job.cgroup):
            becomes(lambda: daemon.report("status")["totals"]["gainedCoreHours"] > 0, True, 60)
    gained = daemon.report("status")["totals"]["gainedCoreHours"]
    daemon.stop()
    daemon.start()
    becomes(lambda: daemon.report("status")["totals"]["gainedCoreHours"] >= gained, True)
