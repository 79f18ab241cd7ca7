"""Real containers get devices.

The cards have numbers that no driver serves, so the machine's own devices stay out of it. Opening
one ends in "no such device" if the container's cgroup allows it, and "not permitted" if not.
"""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from koordlet.api.cpuset import CpuSet
from lab.containerd import Resources
from lab.cri import CriError
from lab.process import eventually
from tests.support.containers import first_report, reporter
from tests.support.fakes.fake_gpus import FakeDriver, put_cdi_spec
from tests.support.pods import LS, LSE, MI, numa, wanting
from tests.support.sysfs import put
from tests.support.waiting import becomes, stays

pytestmark = pytest.mark.both_ways

VISIBLE = "NVIDIA_VISIBLE_DEVICES"
EXITED = 2
CARDS = {"nvidia0": (60, 0), "nvidia1": (60, 1), "nvidiactl": (1, 3)}  # 60 is for experiments


@pytest.fixture
def gpus(stopped):
    """Installs cards for a daemon that is yet to start."""
    (dev := stopped.home / "dev").mkdir()
    for name, numbers in CARDS.items():
        os.mknod(dev / name, stat.S_IFCHR | 0o600, os.makedev(*numbers))
    stopped.flags.append(f"--dev-root-dir={dev}")
    return FakeDriver(stopped.home / "driver").install


def run(node, name, limits, labels=None, **more):
    return node.run_container(node.run_pod(name, labels, wanting(main=limits)), "main", **more)


def env_of(node, container):
    spec = node.inspect(container)["runtimeSpec"]
    return dict(one.split("=", 1) for one in spec["process"]["env"])


def try_to_open(node, container, numbers):
    """Through a file of the container's own making, so that only the cgroup's rules decide."""
    script = "rm -f /dev/probe; mknod /dev/probe c {} {} && cat /dev/probe".format(*numbers)
    return node.exec(container, "sh", "-c", f"({script}) 2>&1; true").strip().rpartition(": ")[2]


def test_a_container_can_open_its_own_card_and_no_other(node, stopped, gpus):
    gpus(2)
    stopped.start()
    pod = node.run_pod("train", {}, wanting(main={"nvidia.com/gpu": 1}))
    main, logs = (node.run_container(pod, n, env={VISIBLE: "all"}) for n in ("main", "logs"))

    linux = node.inspect(main)["runtimeSpec"]["linux"]
    allowed = {
        (r.get("major"), r.get("minor")) for r in linux["resources"]["devices"] if r["allow"]
    }
    assert {device["path"] for device in linux["devices"]} == {"/dev/nvidia0", "/dev/nvidiactl"}
    assert allowed == {CARDS["nvidia0"], CARDS["nvidiactl"]}
    assert [env_of(node, one)[VISIBLE] for one in (main, logs)] == ["0", "void"]

    node.update(main, Resources(cpu_request=100))  # the rules are built again from the spec
    node.exec(main, "sh", "-c", "test -c /dev/nvidia0 && cat /dev/nvidiactl")
    assert try_to_open(node, main, CARDS["nvidia0"]) == "No such device or address"
    assert try_to_open(node, main, CARDS["nvidia1"]) == "Operation not permitted"
    assert try_to_open(node, logs, CARDS["nvidia0"]) == "Operation not permitted"


def test_a_privileged_container_keeps_all(node, stopped, gpus):
    gpus(1)
    stopped.start()
    pod = node.run_pod("agent", privileged=True)
    agent = node.run_container(pod, "main", env={VISIBLE: "all"}, start=False)
    assert env_of(node, agent)[VISIBLE] == "all"


def test_no_card_is_given_twice(node, stopped, gpus):
    gpus(8)
    daemon = stopped.start()

    def start(name):
        """Returns its cards, or why it has none."""
        pod = node.run_pod(name, {}, wanting(main={"gpu": 200}))
        try:
            return env_of(node, node.run_container(pod, "main"))[VISIBLE], pod
        except CriError as error:
            return str(error).rpartition("koordlet: ")[2], pod

    with ThreadPoolExecutor(4) as threads:
        held = dict(threads.map(start, "abcd"))
        assert sorted(held) == ["0,1", "2,3", "4,5", "6,7"]
        node.remove(held["4,5"])
        racers = dict(threads.map(start, "ef"))
    refusal = "wanted 2 GPU, but GPU 0-7 is taken"
    assert sorted(racers) == ["4,5", refusal]
    node.remove(racers[refusal])

    daemon.kill()
    node.remove(held["2,3"])
    (daemon.state_dir / "ledger").write_text('{"format": 1, "po')  # H23
    daemon.start()
    assert start("g")[0] == "2,3"
    assert start("h")[0] == refusal


def test_a_restarted_container_gets_the_same_cards(node, stopped, gpus):
    gpus(2)
    daemon = stopped.start()
    first, second = (run(node, name, {"gpu": 100}) for name in ("first", "second"))
    node.remove(first.pod)
    node.remove(second)  # so that only the ledger remembers
    daemon.stop()
    daemon.start()
    assert env_of(node, node.run_container(second.pod, "main"))[VISIBLE] == "1"


def test_hami_is_mounted_or_the_container_is_refused(node, stopped, gpus):
    gpus(1)
    daemon = stopped.start("--reconcile-interval=100ms")
    labels = {"koordinator.sh/gpu-isolation-provider": "hami-core"}
    library = daemon.home / "hami/libvgpu.so"
    pod = node.run_pod("infer", labels, wanting(main={"gpu": 50}))
    with pytest.raises(CriError, match=f"its library {library} is missing"):
        node.run_container(pod, "main")
    assert daemon.metric("koordlet_allocated_pods") == 0

    put(library, "not really a library")
    becomes(lambda: daemon.metric("koordlet_feature_enforced", feature="GPUIsolation"), 1)
    main = node.run_container(pod, "main")
    script = (
        "cat $LD_PRELOAD; echo $CUDA_DEVICE_MEMORY_LIMIT $CUDA_DEVICE_SM_LIMIT >/tmp/vgpulock/x"
    )
    assert node.exec(main, "sh", "-c", script) == "not really a library\n"
    assert (daemon.home / "hami/lock/x").read_text() == f"{40 << 30} 50\n"
    with pytest.raises(subprocess.CalledProcessError):
        node.exec(main, "sh", "-c", "echo >$LD_PRELOAD")
    cache = "$CUDA_DEVICE_MEMORY_SHARED_CACHE"
    script = f"echo >{cache} && stat -c %a $(dirname {cache}) && stat -f -c %T {cache}"
    assert node.exec(main, "sh", "-c", script).split() == ["1777", "tmpfs"]


@pytest.mark.parametrize("node", [{"cdi": True}, {"cdi": False}], indirect=True, ids=str)
@pytest.mark.parametrize("written_by", ["nvidia-ctk", "the GPU operator"])
def test_a_container_gets_the_drivers_libraries(node, way, stopped, gpus, written_by):
    put(library := stopped.home / "libcuda.so.580.1", "the driver")
    # A createContainer hook runs in the container's root, before it is entered.
    hook = {"hookName": "createContainer", "path": "/bin/sh"}
    hook["args"] = ["sh", "-c", f"/bin/ln -s {library.name} usr/lib/libcuda.so.1"]
    kind = "nvidia.com/gpu"
    devices = {f"GPU-{n}": [f"/dev/nvidia{n}"] for n in range(2)}
    if written_by == "the GPU operator":
        kind = "management.nvidia.com/gpu"
        devices = {"all": ["/dev/nvidia0", "/dev/nvidia1"]}
    put_cdi_spec(node.cdi_dir, kind, library, devices, [hook])
    node.restart()
    gpus(2)
    daemon = stopped.start()

    def doctor_warns():
        return any("no driver libraries" in one for one in daemon.report("doctor")["warnings"])

    # CRI carries no hooks, so through the proxy only a CDI name will do.
    if way == "proxy" and not (node.enables_cdi and written_by == "nvidia-ctk"):
        becomes(doctor_warns, True)
        return
    becomes(doctor_warns, False)
    main = run(node, "train", {"gpu": 100})
    listed = node.exec(main, "sh", "-c", "cat /usr/lib/libcuda.so.1; ls /dev/nvidia?")
    assert listed == "the driver\n/dev/nvidia0\n"
    assert daemon.metric("koordlet_missed_containers") == 0


@pytest.mark.parametrize("node", [{"cdi": True}, {"cdi": False}], indirect=True, ids=str)
def test_a_container_that_comes_before_containerds_configuration_is_known(node, way, stopped, gpus):
    put(library := stopped.home / "libcuda.so.580.1", "the driver")
    put_cdi_spec(node.cdi_dir, "nvidia.com/gpu", library, {"GPU-0": ["/dev/nvidia0"]}, [])
    gpus(1)
    # Through NRI it then never learns. The proxy learns anew after each restart of the runtime.
    daemon = stopped.start(*[f"--runtime-socket={node.root}/absent.sock"] * (way == "nri"))
    pod = node.run_pod("train", None, wanting(main={"gpu": 100}))
    connections = daemon.metric("koordlet_runtime_connections_total")
    node.restart()
    if way == "nri":
        becomes(lambda: daemon.metric("koordlet_runtime_connections_total") > connections, True)

    def create():
        """The proxy may be between two attempts to reach containerd. A kubelet would try again."""
        try:
            return node.run_container(pod, "main")
        except CriError as error:
            if "failed to connect" not in str(error):
                raise
            return None

    main = eventually(create, 30)
    mounts = [one["source"] for one in node.inspect(main)["runtimeSpec"]["mounts"]]
    assert (str(library) in mounts) == (way == "nri" or node.enables_cdi)
    assert daemon.metric("koordlet_missed_containers") == 0


def test_a_container_that_missed_its_card_is_reported_and_on_request_restarted(node, stopped, gpus):
    def state():
        return node.cri("ContainerStatus", id=missed.id).status.state

    gpus(2)
    missed = run(node, "missed", {"gpu": 100})
    daemon = stopped.start()
    fine = run(node, "fine", {"gpu": 100})
    assert f"started without {VISIBLE}=0" in daemon.report("explain", "missed")["warnings"][0]
    assert daemon.metric("koordlet_missed_containers") == 1
    stays(lambda: state() == EXITED, False)

    daemon.stop()
    daemon.start("--restart-missed")
    becomes(state, EXITED)
    node.remove(missed)
    assert env_of(node, node.run_container(missed.pod, "main"))[VISIBLE] == "0"
    assert node.exec(fine, "echo", "alive") == "alive\n"
    assert daemon.metric("koordlet_missed_containers") == 0

    daemon.stop()
    assert {"GPU 0", "GPU 1"} <= {row["value"] for row in daemon.report("reset")["untilRestart"]}


def test_cpus_are_pinned_with_no_scheduler(node, cgroups, daemon, cpus):
    one_cpu = Resources(cpu_request=1000, cpu_limit=1000, memory_limit=64 * MI)
    web = node.run_container(node.run_pod("web", LS), "main")
    pod = node.run_pod("db", LSE, numa("Restricted"), "Guaranteed", resources=one_cpu)
    db = node.run_container(pod, "main", reporter(cgroups.version), one_cpu)
    assert node.inspect(db)["runtimeSpec"]["linux"]["resources"]["cpu"]["mems"].isdecimal()
    own = first_report(db.output)[3]
    assert own.isdecimal()
    becomes(lambda: int(own) in CpuSet.parse(cgroups.cpus(web.cgroup)), False)

    greedy = node.run_pod(
        "greedy", LSE, {}, "Guaranteed", resources=Resources(os.cpu_count() * 1000)
    )
    with pytest.raises(CriError, match=r"wanted \d+ CPUs \(preferred FullPCPUs\), but NUMA node"):
        node.run_container(greedy, "main")
    node.stop(pod)
    becomes(lambda: cgroups.cpus(web.cgroup), cpus.all)


def test_the_skip_label_does_not_show_a_tenant_the_cards(node, stopped, gpus):
    gpus(2)
    stopped.start()
    skipping = {"runtimeproxy.koordinator.sh/skip-hookserver": "true"}
    assert env_of(node, run(node, "sly", {}, skipping, env={VISIBLE: "all"}))[VISIBLE] == "void"
