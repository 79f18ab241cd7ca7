"""Open the parts of the host that the settings name. Shared by the daemon and by commands."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from koordlet.api.errors import InputError, RefusedError
from koordlet.api.policy import Policy, parse_policy
from koordlet.host import kubelet
from koordlet.host.cgroups import Cgroups
from koordlet.host.devices.scanner import DevicePaths, DeviceScanner
from koordlet.host.file_watch import FollowedFile
from koordlet.host.files import read_text, resolve_in
from koordlet.host.kernel import Kernel
from koordlet.host.probe import Probe
from koordlet.host.systemd import Systemd
from koordlet.model.applications import named_units
from koordlet.model.kubelet import KubeletConfig, KubeletCpus, KubeletMemory, PluginDevices
from koordlet.model.node import NodeState
from koordlet.node.apply.journal import Header
from koordlet.node.state import derived, state_dir
from koordlet.node.state.events import (
    DevicePluginsChanged,
    InputEvent,
    KubeletConfigChanged,
    KubeletCpusChanged,
    KubeletMemoryChanged,
)
from koordlet.settings.settings import Settings


class KubeletFiles:
    def __init__(self, settings: Settings) -> None:
        self._host_root = settings.host_root_dir
        self.root_dir = home = settings.var_lib_kubelet_dir
        self.cpus = FollowedFile(home / kubelet.CHECKPOINT, kubelet.parse_checkpoint, KubeletCpus())
        self.memory = FollowedFile(
            home / kubelet.MEMORY_CHECKPOINT, kubelet.parse_memory_checkpoint, KubeletMemory()
        )
        self.plugins = FollowedFile(
            _device_plugins_dir(settings) / kubelet.DEVICE_CHECKPOINT,
            kubelet.parse_device_checkpoint,
            PluginDevices(),
        )
        self.config = FollowedFile(
            settings.kubelet_config or home / kubelet.CONFIG, kubelet.parse_config, KubeletConfig()
        )

    def move_to(self, root_dir: str) -> None:
        """Follow the checkpoints of a kubelet that has another --root-dir."""
        if (home := resolve_in(self._host_root, root_dir)).is_dir():
            self.root_dir = Path(root_dir)
            self.cpus.path = home / kubelet.CHECKPOINT
            self.memory.path = home / kubelet.MEMORY_CHECKPOINT

    def load(self) -> list[InputEvent]:
        """Read the files. A bad one is left out, and is reported once the daemon follows it."""
        loaders: list[Callable[[], InputEvent]] = [
            lambda: KubeletCpusChanged(self.cpus.load()),
            lambda: KubeletMemoryChanged(self.memory.load()),
            lambda: DevicePluginsChanged(self.plugins.load()),
            lambda: KubeletConfigChanged(self.config.load()),
        ]
        loaded = []
        for load in loaders:
            with suppress(InputError):
                loaded.append(load())
        return loaded


def _device_plugins_dir(settings: Settings) -> Path:
    if settings.device_plugins_dir:
        return settings.device_plugins_dir
    hosts = resolve_in(settings.host_root_dir, kubelet.DEVICE_PLUGINS_DIR)
    # In a container that cannot see the host's root, the kubelet's directory may be a mount of it.
    mounted = settings.var_lib_kubelet_dir / "device-plugins"
    return mounted if os.path.isdir(mounted) and not os.path.isdir(hosts) else hosts


def scanner_for(settings: Settings) -> DeviceScanner:
    places = DevicePaths(
        settings.sys_root_dir,
        settings.proc_root_dir,
        settings.dev_root_dir,
        settings.nvidia_driver_root,
        settings.xpu_device_infos_dir,
        settings.cdi_spec_dirs,
        settings.hami_library,
        settings.hami_lock_dir,
        settings.state_dir / state_dir.RELEASE_NVML,
        settings.host_root_dir,
    )
    gates = settings.feature_gates
    interval_s = settings.reconcile_interval
    return DeviceScanner(places, gates, interval_s, settings.detail_interval, settings.xid_recovery)


class HostAccess:
    def __init__(self, settings: Settings) -> None:
        self._options = settings.options
        self.policy = FollowedFile(settings.slo_file, parse_policy) if settings.slo_file else None
        self.first_policy = self.policy.load() if self.policy else Policy()
        self.kubelet = KubeletFiles(settings)
        self.scanner = scanner_for(settings)
        self.cgroups = Cgroups(settings.cgroup_root_dir)
        self.systemd = Systemd(settings.run_root_dir)
        self.kernel = Kernel(self.cgroups, settings.roots, self.systemd)
        self.probe = Probe(self.kernel, settings.kubelet_cgroup_root)

    def node_state(self, more: Iterable[InputEvent]) -> NodeState:
        """Return the node as it is now, with no pods."""
        units = self.cgroups.find_units(named_units(self.first_policy))
        node = NodeState(self.probe.look(), self._options, self.first_policy, units=units)
        return derived.with_inputs(node, [*self.kubelet.load(), *more])


def journal_header(settings: Settings) -> Header:
    path = settings.proc_root_dir / "sys/kernel/random/boot_id"
    if not (boot_id := read_text(path)):
        raise RefusedError(f"cannot read {path}; set --proc-root-dir")
    return Header(
        boot_id=boot_id,
        cgroup_root_dir=str(settings.cgroup_root_dir),
        proc_root_dir=str(settings.proc_root_dir),
        run_root_dir=str(settings.run_root_dir),
        sys_root_dir=str(settings.sys_root_dir),
        sys_fs_root_dir=str(settings.sys_fs_root_dir or ""),
    )
