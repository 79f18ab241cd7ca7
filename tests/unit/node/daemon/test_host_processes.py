"""The kubelet's command line, and a Go koordlet on the same node."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from koordlet.api.placement import NumaPolicy
from koordlet.host import kubelet
from koordlet.host.processes import ProcessFinder, parse_flags
from koordlet.node.daemon.host import KubeletFiles
from koordlet.node.daemon.host_processes import HostProcesses
from koordlet.settings import in_pod, settings
from tests.support.fakes.fake_runtime import container, sandbox
from tests.support.pods import BE, batch, checkpoint, device_checkpoint
from tests.support.sysfs import put
from tests.support.waiting import becomes, stays


def put_process(proc, pid, *argv, name="koordlet", uid=0, inner_pid=""):
    put(proc / f"{pid}/cmdline", "\0".join(argv) + "\0")
    put(proc / f"{pid}/status", f"Uid:\t{uid}\t{uid}\nNSpid:\t{pid}{inner_pid}\nNSpgid:\t1")
    put(proc / f"{pid}/comm", name)


def test_neither_a_tenants_process_nor_our_own_is_a_go_koordlet(tmp_path):
    put_process(tmp_path, 1, "/opt/koordlet/bin/python3", "/koordlet")
    put_process(tmp_path, 2, "/koordlet", inner_pid="\t1")
    put_process(tmp_path, 3, "/koordlet", uid=1000)
    put_process(tmp_path, 4, "runc", "init", name="runc")
    finder = ProcessFinder(tmp_path, ["koordlet"])
    assert finder.find() == {}
    put_process(tmp_path, 4, "/koordlet", "-v=4")  # it has just become one
    assert [finder.find() for _ in range(3)] == [{"koordlet": (4, ("-v=4",))}] * 3


def test_it_is_passive_for_as_long_as_a_go_koordlet_runs(stopped, runtime, cgroups, home):
    job = sandbox("job", BE, batch())
    main = container(job)
    cgroups.make(main.linux.cgroups_path)
    put_process(home / "proc", 42, "/koordlet")
    daemon = stopped.start("--reconcile-interval=100ms", ready=False)
    runtime.accept()
    runtime.synchronize([job], [main])
    assert not runtime.create(job, container(job, "second")).HasField("linux")
    stays(lambda: cgroups.get(main.linux.cgroups_path, "cpu.max"), "max 100000")
    assert daemon.get("/readyz") == (503, "a Go koordlet (pid 42) is running\n")

    shutil.rmtree(home / "proc/42")
    becomes(lambda: cgroups.get(main.linux.cgroups_path, "cpu.max"), "50000 100000")
    put_process(home / "proc", 43, "/koordlet")
    becomes(daemon.is_ready, False)
    assert not runtime.create(job, container(job)).HasField("linux")
    stays(
        lambda: cgroups.get(main.linux.cgroups_path, "cpu.max"), "50000 100000"
    )  # nor is it undone


def test_it_waits_for_a_port_that_the_go_koordlet_has(stopped, home):
    put_process(home / "proc", 42, "/koordlet")
    with socket.create_server(("127.0.0.1", 0)) as theirs, ThreadPoolExecutor() as pool:
        port = theirs.getsockname()[1]
        started = pool.submit(stopped.start, f"--addr=127.0.0.1:{port}", ready=False)
        becomes(lambda: "waiting for" in stopped.log(), True)
        theirs.close()
        shutil.rmtree(home / "proc/42")
        assert started.result().port == port


def test_the_kubelets_flags_beat_its_drop_ins_which_beat_its_file(tmp_path):
    said = "cpuManagerPolicy: static\ntopologyManagerPolicy: best-effort\nkubeReserved: {cpu: 1}"
    put(tmp_path / "7/root/etc/k/config.json", said)
    put(tmp_path / "7/root/etc/k/d/10.conf", "topologyManagerScope: pod\nkubeReserved: {memory: 1}")
    line = "--config /etc/k/config.json --config-dir=/etc/k/d --rotate-certificates"
    line += " --topology-manager-policy=single-numa-node --system-reserved cpu=500m,memory=1Gi"
    config = kubelet.config_of(dict(parse_flags(line.split())), tmp_path / "7/root")
    assert config.numa_policy == NumaPolicy.SINGLE_NODE
    assert config.numa_per_pod is True
    assert config.static_cpus is True
    assert config.reserved_millis == 1500


@pytest.fixture
def root(tmp_path):
    """The host's, which is also that of process 7."""
    return tmp_path / "7/root"


def discovered(root):
    """What the daemon makes of the kubelet, with no setting that names its files."""
    flags = {"proc-root-dir": str(root.parents[1]), "host-root-dir": str(root)}
    given, _ = settings.load(flags, None, {})
    files = KubeletFiles(given)
    processes = HostProcesses(given, files)
    processes.look()
    return processes.kubelet_config, files


def test_drop_ins_are_merge_patches_in_lexical_order(tmp_path, root):
    put_process(tmp_path, 7, "kubelet", "--config=/etc/k.yaml", "--config-dir=/d", name="kubelet")
    put(root / "store/k.yaml", "cpuManagerPolicy: static\nreservedSystemCPUs: 0-1")
    (root / "etc").mkdir()
    (root / "etc/k.yaml").symlink_to("/store/k.yaml")
    put(root / "d/10.conf", "cpuManagerPolicyOptions: {full-pcpus-only: 'true'}")
    put(root / "d/20/more.conf", "cpuManagerPolicyOptions: {other: 'true'}\nreservedSystemCPUs: 2")
    put(root / "d/30.conf.bak", "cpuManagerPolicy: none")
    config, _ = discovered(root)
    assert config.static_cpus is True
    assert config.full_cores_only is True
    assert str(config.reserved_cpus) == "2"


@pytest.mark.parametrize(("name", "unit"), [("k3s-server", "k3s"), ("k3s-agent", "k3s-agent")])
def test_k3s_has_its_kubelets_settings_in_four_places(tmp_path, root, name, unit):
    put_process(tmp_path, 7, "/usr/local/bin/k3s server", name=name)
    put(root / "etc/rancher/k3s/config.yaml", "data-dir: /k3s\nkubelet-arg: reserved-cpus=3")
    more = "kubelet-arg+: [topology-manager-policy=restricted, --topology-manager-scope=pod]"
    put(root / "etc/rancher/k3s/config.yaml.d/more.yaml", more)
    put(root / "k3s/agent/etc/kubelet.conf.d/10.conf", "cpuManagerPolicy: static")
    flag = "'--kubelet-arg' \\\n\t'topology-manager-policy=best-effort'"
    command = f"ExecStartPre=/sbin/modprobe\nExecStart=/bin/k3s \\\n    server \\\n\t{flag} \\\n\n"
    put(root / f"etc/systemd/system/{unit}.service", command)
    config, _ = discovered(root)
    assert config.static_cpus is True
    assert str(config.reserved_cpus) == "3"
    assert config.numa_policy == NumaPolicy.BEST_EFFORT
    assert config.numa_per_pod is True


def test_checkpoints_follow_the_root_dir_but_for_the_device_plugins(tmp_path, root):
    put_process(tmp_path, 7, "/usr/bin/kubelet", "--root-dir", "/data/kubelet", name="kubelet")
    put(root / "data/kubelet/cpu_manager_state", checkpoint("2-7", db={"main": "0-1"}))
    for directory, card in (("var/lib", "GPU-0"), ("data", "a copy from before the move")):
        path = root / directory / "kubelet/device-plugins/kubelet_internal_checkpoint"
        put(path, device_checkpoint([card]))
    _, files = discovered(root)
    assert str(files.cpus.load().of_pod("db")) == "0-1"
    assert files.plugins.load().served == {"nvidia.com/gpu": {"GPU-0"}}


@pytest.mark.parametrize("has_mounts", [True, False])
def test_in_a_pod_koordinators_mounts_are_the_defaults(monkeypatch, has_mounts):
    for test in ("isdir", "exists"):
        monkeypatch.setattr(in_pod.os.path, test, lambda path: has_mounts)
    given, _ = settings.load({"sys-root-dir": "/mine"}, None, {"KUBERNETES_SERVICE_HOST": "x"})
    found = given.state_dir, given.nri_socket, given.sys_root_dir
    theirs = "/host-var-run-koordlet/state", "/host-run/nri/nri.sock", "/mine"
    ours = "/var/lib/koordlet", "/var/run/nri/nri.sock", "/mine"
    assert tuple(map(str, found)) == (theirs if has_mounts else ours)
    assert given.has_cluster == has_mounts
