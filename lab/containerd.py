"""A private containerd, with CRI and NRI, on this machine. Needs root.

with Containerd("2") as node:
    ...  # Start the code under test against node.nri_socket or node.cri_socket.
    pod = node.run_pod("web", qos="Burstable", labels={"tier": "batch"})
    app = node.run_container(pod, "app", resources=Resources(cpu_limit=500))
    assert node.cgroups.quota_us(app.cgroup) == 50_000
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from lab import programs
from lab.cgroups import PrivateCgroups
from lab.cri import Cri
from lab.process import Daemon, LabError, UnavailableError, run
from lab.workloads.images import busybox_images

Qos = Literal["Guaranteed", "Burstable", "BestEffort"]

PAUSE_IMAGE = "localhost/koordlet-lab/pause:1"
POD_SUBNETS = "10.88.0.0/16", "fd00:88::/64"
BUSYBOX_IMAGE = "localhost/koordlet-lab/busybox:1"
# PID 1 ignores SIGTERM unless it handles it, which would make every stop wait for SIGKILL.
IDLE = ["sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"]
# CRI namespace modes.
_POD = 0
_CONTAINER = 1
_NODE = 2


@dataclass(frozen=True)
class Resources:
    """CPU in millicores and memory in bytes; 0 means unset."""

    cpu_request: int = 0
    cpu_limit: int = 0
    memory_limit: int = 0
    cpuset: str = ""

    def to_cri(self) -> dict[str, Any]:
        return {
            "cpu_shares": max(2, self.cpu_request * 1024 // 1000),
            "cpu_period": 100_000,
            "cpu_quota": max(1000, self.cpu_limit * 100) if self.cpu_limit else 0,
            "memory_limit": self.memory_limit,
            "memory_swap_limit": self.memory_limit,
            "cpuset_cpus": self.cpuset,
        }


@dataclass(frozen=True)
class Pod:
    id: str
    name: str
    uid: str
    qos: Qos
    ip: str  # Empty on the host network.
    cgroup: str
    config: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    pod: Pod
    cgroup: str
    log: Path

    def output(self) -> list[str]:
        return log_lines(self.log)


def log_lines(path: Path) -> list[str]:
    """What a container has printed. CRI puts a time, a stream and a tag before each line."""
    lines = path.read_text().splitlines() if path.exists() else []
    return [line.split(" ", 3)[3] for line in lines if line.count(" ") >= 3]


class Containerd:
    """A private containerd, driven the way a kubelet with the cgroupfs driver would drive it.

    It lives in its own mount, network, UTS and IPC namespaces, with no route out, but shares
    the caller's PID and cgroup namespaces: the pids and cgroup paths it reports are usable.
    """

    def __init__(
        self,
        version: str = "",
        *,
        nri: bool = True,
        nri_timeout: float = 2,
        cdi: bool = True,
        runc: Path | None = None,
        bridge: bool = False,
        directory: Path | None = None,
    ) -> None:
        """`version` is a prefix, such as "1.7" or "2". With `bridge`, pods can have a network.

        `directory` holds its files and its containers' file systems. The default is $TMPDIR.
        """
        self._directory = directory
        self.version = version  # Replaced by the full version once running.
        self._nri = nri
        self._nri_timeout = nri_timeout
        self.enables_cdi = cdi
        self._runc = runc
        self._bridge = bridge

    # --- Lifecycle -----------------------------------------------------------------------

    def __enter__(self) -> Self:
        if os.geteuid() != 0:
            raise UnavailableError("a real containerd needs root")
        self._fetch()
        with ExitStack() as undo:
            self.root = Path(tempfile.mkdtemp(prefix="lab-", dir=self._directory))
            undo.callback(shutil.rmtree, self.root)
            self.cri_socket = self.root / "cri.sock"
            self.nri_socket = self.root / "nri.sock"
            self.cdi_dir = self.root / "cdi"
            self.log = self.root / "containerd.log"
            if len(f"{self.cri_socket}.ttrpc") > 104:
                raise LabError(f"{self.root} is too long for a socket; shorten TMPDIR")
            self.cgroups = undo.enter_context(PrivateCgroups())  # Its root holds "kubepods".
            self._create_namespaces(undo)
            self._write_config()
            self.cri = self.direct = undo.enter_context(closing(Cri(self.cri_socket)))
            self.start()
            # No polite pod removal on exit: a deadlocked runtime must not block the teardown.
            undo.callback(self.kill, crash=True)
            self._import_images()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._undo.close()

    def start(self) -> None:
        """Start containerd again after `kill()`."""
        argv = [*self.nsenter, str(self._bin / "containerd"), "-c", str(self.root / "config.toml")]
        self._daemon = Daemon(argv, self.log, {"PATH": self._path})
        try:
            # The socket accepts connections before the CRI plugin can answer.
            self._daemon.wait_ready(
                lambda: (
                    self.direct("ListPodSandbox") is not None
                    and (self.nri_socket.exists() or not self._nri)
                )
            )
        except BaseException:
            self.kill()
            raise
        self.version = self.direct("Version").runtime_version

    def kill(self, *, crash: bool = False) -> None:
        """End containerd (with SIGKILL if `crash`). Containers keep running."""
        self._daemon.stop(grace=0 if crash else 5)

    def restart(self, *, crash: bool = False) -> None:
        self.kill(crash=crash)
        self.start()

    def go_through(self, proxy_socket: Path) -> None:
        """From now on pods are driven through a proxy, as far as one is there."""
        self.cri = self._undo.enter_context(closing(Cri(proxy_socket, fallback=self.direct)))

    # --- Pods and containers -------------------------------------------------------------

    def run_pod(
        self,
        name: str,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        qos: Qos = "Burstable",
        *,
        resources: Resources = Resources(),
        namespace: str = "default",
        uid: str | None = None,
        host_network: bool = True,
        privileged: bool = False,
    ) -> Pod:
        """Create the pod's cgroup, limited to `resources` (the pod's total), then its sandbox."""
        if not self._has_image(PAUSE_IMAGE):  # containerd would try to pull it.
            raise LabError(f"image {PAUSE_IMAGE} is gone")
        uid = uid or str(uuid.uuid4())
        tier = "" if qos == "Guaranteed" else f"/{qos.lower()}"
        cgroup = f"{self.cgroups.root}/kubepods{tier}/pod{uid}"
        # The kubelet, not the runtime, makes this cgroup, and does so before any NRI event.
        limits = resources.to_cri()
        self.cgroups.create(cgroup)
        self.cgroups.limit(
            cgroup, limits["cpu_shares"], limits["cpu_quota"], limits["memory_limit"]
        )
        identity = {"name": name, "namespace": namespace, "uid": uid}
        namespaces = {"network": _NODE if host_network else _POD, "pid": _CONTAINER}
        config = {
            "metadata": identity,
            "hostname": "" if host_network else name,
            "log_directory": str(self.root / "logs" / uid),
            "dns": {"servers": ["127.0.0.1"]},
            "labels": {**(labels or {}), **_pod_labels(identity)},
            "annotations": dict(annotations or {}),
            "linux": {
                "cgroup_parent": cgroup,
                "security": {"namespaces": namespaces, "privileged": privileged},
                "resources": resources.to_cri(),
            },
        }
        pod_id = self.cri("RunPodSandbox", config=config).id
        ip = self.cri("PodSandboxStatus", id=pod_id).status.network.ip
        return Pod(pod_id, name, uid, qos, ip, cgroup, config)

    def run_container(
        self,
        pod: Pod,
        name: str,
        command: Sequence[str] = IDLE,
        resources: Resources = Resources(),
        *,
        env: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        cdi_devices: Sequence[str] = (),
        start: bool = True,
    ) -> Container:
        """Create and start a busybox container."""
        oom_score = {"Guaranteed": -997, "Burstable": 999, "BestEffort": 1000}[pod.qos]
        config = {
            "metadata": {"name": name},
            "image": {"name": BUSYBOX_IMAGE},
            "command": command,
            "envs": [{"key": key, "value": value} for key, value in (env or {}).items()],
            "labels": {"io.kubernetes.container.name": name, **_pod_labels(pod.config["metadata"])},
            "annotations": dict(annotations or {}),
            "log_path": f"{name}.log",
            "cdi_devices": [{"name": device} for device in cdi_devices],
            "linux": {
                "resources": {**resources.to_cri(), "oom_score_adj": oom_score},
                "security": pod.config["linux"]["security"],
            },
        }
        log = Path(pod.config["log_directory"], f"{name}.log")
        log.parent.mkdir(parents=True, exist_ok=True)
        new_id = self.cri("CreateContainer", pod_id=pod.id, config=config, pod=pod.config).id
        container = Container(new_id, name, pod, f"{pod.cgroup}/{new_id}", log)
        if start:
            self.start_container(container)
        return container

    def start_container(self, container: Container) -> None:
        self.cri("StartContainer", id=container.id)

    def exec(self, container: Container, *command: str, timeout: int = 10) -> str:
        """Run a command in a container and return its output; raise if it fails."""
        done = self.cri("ExecSync", id=container.id, command=command, timeout=timeout)
        if done.exit_code:
            raise subprocess.CalledProcessError(done.exit_code, command, done.stdout, done.stderr)
        return str(done.stdout.decode())

    def update(self, container: Container, resources: Resources) -> None:
        """Resize a container, as the kubelet's CPU manager or an in-place resize does."""
        self.cri("UpdateContainerResources", id=container.id, resources=resources.to_cri())

    def inspect(self, container: Container) -> dict[str, Any]:
        """containerd's verbose view: "pid", "runtimeSpec" (the OCI spec) and more."""
        info = self.cri("ContainerStatus", id=container.id, verbose=True).info
        return dict(json.loads(info["info"]))

    def stop(self, target: Pod | Container, timeout: int = 0) -> None:
        if isinstance(target, Pod):
            self.cri("StopPodSandbox", id=target.id)
        else:
            self.cri("StopContainer", id=target.id, timeout=timeout)

    def remove(self, target: Pod | Container) -> None:
        """Stop and remove; a pod's cgroup goes with it."""
        self.stop(target)
        self.cri("RemovePodSandbox" if isinstance(target, Pod) else "RemoveContainer", id=target.id)
        if isinstance(target, Pod):
            self.cgroups.remove(target.cgroup)

    # --- Setting up ----------------------------------------------------------------------

    def _fetch(self) -> None:
        self._bin = programs.find_containerd(self.version).parent
        runc = self._runc or programs.find_runc()
        self._cni = programs.find_cni_plugins() if self._bridge else None
        self._path = f"{runc.parent}:{self._bin}:/usr/sbin:/usr/bin:/sbin:/bin"
        programs.require("unshare", "nsenter", "mount")

    def _create_namespaces(self, undo: ExitStack) -> None:
        # Shim sockets, runc state, pod netns and CNI results have fixed homes under /run and
        # /var/lib, so both get a private tmpfs. `cat` holds the namespaces across restarts.
        script = (
            "mount -t tmpfs lab /run && mount -t tmpfs lab /var/lib && mount --make-rshared /"
            f" && {programs.find_busybox()} ip link set lo up"
            " && echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad && echo ready && exec cat"
        )
        holder = subprocess.Popen(
            ["unshare", "--mount", "--net", "--uts", "--ipc", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C must not end this process: the teardown finds the shims by its namespace.
            start_new_session=True,
        )
        undo.enter_context(holder)
        if holder.stdout is None or holder.stdout.readline() != b"ready\n":
            raise UnavailableError("could not create private namespaces")
        self._holder = holder.pid
        self.network = Path(f"/proc/{holder.pid}/ns/net")
        undo.callback(self._kill_shims)
        # Prefix a command with this to run it in the node's namespaces (to reach pod IPs).
        self.nsenter = ["nsenter", f"--target={holder.pid}", "--mount", "--net", "--uts", "--ipc"]

    def _write_config(self) -> None:
        # One format-2 file serves both versions: 2.x migrates it while loading.
        (self.root / "config.toml").write_text(f"""
            version = 2
            root = "{self.root}/root"
            state = "{self.root}/state"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            grpc.address = "{self.cri_socket}"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni.bin_dir = "{self._cni or self.root / "cni"}"
            enable_cdi = {str(self.enables_cdi).lower()}
            cdi_spec_dirs = ["{self.cdi_dir}"]
            cni.conf_dir = "{self.root}/cni"
            [plugins."io.containerd.nri.v1.nri"]
            {"disable = false" if self._nri else "disable = true" * self.version.startswith("2")}
            socket_path = "{self.nri_socket}"
            plugin_path = "{self.root}/nri-plugins"
            plugin_config_path = "{self.root}/nri-conf"
            plugin_request_timeout = "{self._nri_timeout}s"
        """)
        ipam = {
            "type": "host-local",
            "ranges": [[{"subnet": subnet}] for subnet in POD_SUBNETS],
            "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
        }
        bridge = {"type": "bridge", "bridge": "lab0", "isGateway": True, "ipam": ipam}
        (self.root / "cni").mkdir()
        if self._bridge:
            network = {"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]}
            (self.root / "cni" / "lab.conflist").write_text(json.dumps(network))

    def ctr(self, namespace: str, *words: str | Path) -> str:
        return run(*self.nsenter, self._bin / "ctr", "-a", self.cri_socket, "-n", namespace, *words)

    def _import_images(self) -> None:
        archive = self.root / "images.tar"
        archive.write_bytes(busybox_images({PAUSE_IMAGE: IDLE, BUSYBOX_IMAGE: ["sh"]}))
        self.ctr("k8s.io", "images", "import", archive)
        # CRI hears of an import through an event, so it may lag behind ctr.
        self._daemon.wait_ready(lambda: all(map(self._has_image, (PAUSE_IMAGE, BUSYBOX_IMAGE))))

    def _has_image(self, name: str) -> bool:
        return bool(self.direct("ImageStatus", image={"name": name}).HasField("image"))

    # --- Tearing down --------------------------------------------------------------------

    def _kill_shims(self) -> None:
        """Shims outlive containerd; they are what is left in the lab's mount namespace."""
        ours = os.readlink(f"/proc/{self._holder}/ns/mnt")
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with suppress(OSError):
                if pid != self._holder and os.readlink(f"/proc/{pid}/ns/mnt") == ours:
                    os.kill(pid, signal.SIGKILL)


def _pod_labels(identity: Mapping[str, str]) -> dict[str, str]:
    return {f"io.kubernetes.pod.{key}": value for key, value in identity.items()}
