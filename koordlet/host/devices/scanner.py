"""Scan for all of a host's devices, repeatedly, since drivers arrive late and links drop."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from koordlet.api.device_types import GENERIC_TYPES
from koordlet.api.gates import Gates
from koordlet.control.health import LoopStatus
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker, call_on_loop
from koordlet.host.devices import generic, hami, info_files, nvidia, nvml, rdma
from koordlet.host.devices.cdi import CdiSpecs
from koordlet.host.devices.nvml_report import Report
from koordlet.host.files import resolve_in
from koordlet.model.device import Inventory

# NVIDIA's GPU operator sets these to tell everything that uses a driver to let go of it. The first
# is meant for programs like us. Older operators have only the second, which is left as it is on a
# node where their device plugin is switched off.
_UPGRADE_LABELS = ("nvidia.com/gpu.deploy.client", "nvidia.com/gpu.deploy.device-plugin")
_UPGRADING = "paused-for-driver-upgrade"


@dataclass(frozen=True, slots=True)
class DevicePaths:
    sys_root: Path
    proc_root: Path
    dev_root: Path
    driver_root: Path | None
    info_dir: Path
    cdi_dirs: tuple[Path, ...]
    hami_library: Path
    hami_lock_dir: Path
    release_file: Path  # while it exists, NVML is left alone
    host_root: Path = Path("/")  # where the paths that the runtime is given can be seen from here

    def on_host(self, path: Path) -> Path:
        return resolve_in(self.host_root, path)

    def driver_roots(self) -> tuple[Path, ...]:
        """Return where to look for the driver.

        Our own root comes last, because a library that was put into our pod is not upgraded.
        """
        if self.driver_root:
            return (self.driver_root,)
        return tuple(dict.fromkeys((*map(self.on_host, nvml.USUAL_ROOTS), Path("/"))))


class DeviceScanner:
    def __init__(
        self,
        paths: DevicePaths,
        gates: Gates,
        interval_s: float,
        use_interval_s: float,
        recovery_s: float,
    ) -> None:
        roots = paths.driver_roots()
        devs = [paths.dev_root, *(root / "dev" for root in roots if root != Path("/"))]
        self.dev_roots = tuple(devs)
        self._paths = paths
        self.gates = gates
        self._interval_s = interval_s
        self._trees = nvidia.DriverPaths(paths.sys_root, paths.proc_root, devs)
        self._nvml = nvml.Nvml(min(interval_s, use_interval_s), recovery_s)
        self.gpu_use = self._nvml.use
        self._info_files = info_files.InfoFiles(paths.info_dir)
        self._cdi = CdiSpecs(paths.cdi_dirs, paths.on_host, devs)
        self._nvidia = Inventory()

    def scan(self, node_labels: Mapping[str, str], *, prepare: bool = False) -> Inventory:
        """Find the host's devices, with blocking I/O. Without `prepare`, it changes nothing."""
        paths = self._paths
        found = self._gpus(node_labels) if self.gates.allow("Accelerators") else Inventory()
        devices, stale_specs = self._cdi.describe(found.devices)
        isolation = hami.find_isolation(
            paths.hami_library,
            paths.hami_lock_dir,
            paths.on_host,
            prepare=prepare and bool(devices),
        )
        if self.gates.allow("RDMADevices"):
            devices += rdma.find_nics(paths.sys_root, paths.dev_root)
        control = {}
        for kind in GENERIC_TYPES:
            gate = kind.definition.gate
            if kind.definition.sysfs_glob and (not gate or self.gates.allow(gate)):
                devices += generic.find_devices(kind, paths.sys_root)
            control[kind] = generic.control_files(kind, paths.sys_root, paths.dev_root)
        return replace(
            found,
            devices=tuple(devices),
            control_files={**found.control_files, **control},
            isolation=isolation,
            warnings=(*found.warnings, *stale_specs),
            is_scanned=True,
        )

    def _gpus(self, node_labels: Mapping[str, str]) -> Inventory:
        infos, warnings = self._info_files.read()
        if infos:  # they replace NVML
            self._nvml.release()
            return replace(info_files.inventory_of(infos, self._trees), warnings=tuple(warnings))
        upgrading = any(_UPGRADING in node_labels.get(label, "") for label in _UPGRADE_LABELS)
        with suppress(PermissionError):
            upgrading = upgrading or self._paths.release_file.exists()
        if upgrading:
            self._nvml.release()
            report = Report(problem="NVML is released for a driver upgrade")
        else:
            library = nvml.find_library(self._paths.driver_roots(), self._paths.host_root)
            report = self._nvml.report(library) or Report(
                problem="the driver is gone" if self._nvidia.devices else ""
            )
        self._nvidia = nvidia.inventory_of(report, self._nvidia, self._trees)
        return replace(self._nvidia, warnings=(*self._nvidia.warnings, *warnings))

    def start(
        self,
        supervisor: Supervisor,
        deliver: Callable[[Inventory], None],
        node_labels: Callable[[], Mapping[str, str]],
        *,
        prepare: bool,
    ) -> LoopStatus:
        """Scan at each interval, and whenever NVML reports a change."""
        changed = asyncio.Event()
        self._nvml.on_change = partial(call_on_loop, asyncio.get_running_loop(), changed.set)
        worker = Worker()

        async def scan() -> None:
            deliver(await worker.run(self.scan, node_labels(), prepare=prepare))

        return supervisor.periodic("devices", self._interval_s, scan, trigger=changed)

    def close(self) -> None:
        self._nvml.release()
