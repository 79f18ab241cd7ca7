"""Where CRI-O differs from containerd."""

import pytest

from tests.support.fakes.fake_crio import FakeCrio
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.fakes.fake_grpc import serving
from tests.support.fakes.fake_runtime import resources_of
from tests.support.pods import LS, LSR, wanting
from tests.support.policies import ratio, slo
from tests.support.waiting import becomes, stays

BURST = {"policy": "cpuBurstOnly"}


@pytest.fixture
def crio(runtime, cgroups, stopped):
    yield FakeCrio(runtime, cgroups)
    assert "internal fault" not in stopped.log()


def start(daemon, crio, *flags):
    daemon.kill()
    daemon.start("--reconcile-interval=200ms", *flags, ready=False)
    crio.connect()
    becomes(daemon.is_ready, True)


def limits_of(crio, name):
    quotas = (text.split()[0] for text in crio.settings(name, "cpu.max"))
    return {*quotas}, {*crio.settings(name, "cpu.max.burst")}


@pytest.mark.parametrize("away", ["never", "for the restart", "for the resize too"])
@pytest.mark.parametrize(("node", "expected"), [(ratio(2), "60000"), (None, "120000")])
def test_a_resize_outlasts_a_restart_of_crio(stopped, crio, away, node, expected):
    stopped.slo_file.write_text(slo(burst=BURST, node=node))
    start(stopped, crio)
    crio.run_pod("web", LS)
    crio.start_container("web", quota=40_000)
    if away == "for the resize too":
        stopped.stop()
        crio.update("web", resources_of(quota=120_000), is_heard=False)
    else:
        crio.update("web", resources_of(quota=120_000))
        becomes(lambda: limits_of(crio, "web"), ({expected}, {expected}))
    if away != "never":
        stopped.kill()
        stopped.start("--reconcile-interval=200ms", ready=False)
    crio.restart()
    becomes(stopped.is_ready, True)
    becomes(lambda: limits_of(crio, "web"), ({expected}, {expected}))

    crio.update("web", resources_of(cpus="0-7"))  # the event has the stale quota again
    stays(lambda: limits_of(crio, "web"), ({expected}, {expected}))
    crio.update("web", resources_of(quota=40_000))
    back = str(int(expected) // 3)
    becomes(lambda: limits_of(crio, "web"), ({back}, {back}))


@pytest.mark.parametrize("restarted", ["CRI-O", "koordlet"])
def test_a_crash_looping_pod_keeps_its_card(stopped, crio, home, restarted):
    FakeDriver(home / "driver").install(1)
    start(stopped, crio)
    crio.run_pod("crashing", {}, wanting(main={"gpu": 100}))
    crio.start_container("crashing")
    crio.end_container("crashing")
    becomes(lambda: "GPU-0" in (stopped.state_dir / "ledger").read_text(), True)
    crio.restart() if restarted == "CRI-O" else start(stopped, crio)

    crio.run_pod("next", {}, wanting(main={"gpu": 100}))
    assert "GPU 0 is taken" in crio.start_container("next")
    assert crio.start_container("crashing").env[0].value == "0"


def test_a_pod_that_stopped_while_we_were_away_gives_its_card_back(stopped, crio, home):
    FakeDriver(home / "driver").install(2)
    methods = {"ListPodSandbox": lambda *_: crio.list_sandboxes()}
    stopped.flags.append(f"--runtime-socket={home}/crio.sock")
    start(stopped, crio)
    for name in ("crashing", "finished"):
        crio.run_pod(name, {}, wanting(main={"gpu": 100}))
    becomes(lambda: "GPU-1" in (stopped.state_dir / "ledger").read_text(), True)
    crio.stopped.add("finished")
    with serving(home / "crio.sock", methods):
        start(stopped, crio)
        becomes(lambda: stopped.metric("koordlet_allocated_pods"), 1)
    crio.run_pod("next", {}, wanting(main={"gpu": 100}))
    assert crio.start_container("next").env[0].value == "1"


def test_cruns_inner_cgroup_is_set_and_reset_with_the_scope(stopped, crio):
    stopped.slo_file.write_text(slo(node=ratio(2)))
    start(stopped, crio)
    crio.run_pod("web", LS)
    crio.start_container("web", quota=100_000)
    crio.run_pod("db", LSR, wanting(main={"cpu": 2}))
    becomes(lambda: crio.settings("web", "cpuset.cpus"), ["2-7"] * 2)
    stopped.slo_file.write_text(slo(node=ratio(1.25)))
    becomes(lambda: crio.settings("web", "cpu.max"), ["80000 100000"] * 2)

    rows = stopped.report("explain", "web")["settings"]
    assert [row for row in rows if not row["enforced"] and row["level"] != "tier"] == []
    stopped.stop()
    stopped.command("reset")
    assert crio.settings("web", "cpu.max") == ["100000 100000"] * 2
    assert crio.settings("web", "cpuset.cpus") == ["0-7"] * 2


def test_throttling_inside_the_scope_is_counted(stopped, crio):
    start(stopped, crio, "--sample-interval=100ms")
    crio.run_pod("web", LS)
    crio.start_container("web", quota=100_000)
    for cgroup, throttled in ((crio.scope("web"), 2), (f"{crio.scope('web')}/container", 5)):
        stat = f"usage_usec 9\nnr_periods 20\nnr_throttled {throttled}\nthrottled_usec 0"
        crio.cgroups.set(cgroup, "cpu.stat", stat)

    def counted():
        samples = stopped.scrape().samples
        own = (one for one in samples if "container_name" in one.labels and "periods" in one.name)
        return sorted(one.value for one in own)

    becomes(counted, [7, 20])
