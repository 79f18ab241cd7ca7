"""Find out what this host has."""

import os
from dataclasses import replace

from koordlet.api.cpuset import NO_CPUS
from koordlet.host import sysfs
from koordlet.host.kernel import Kernel
from koordlet.model import controls
from koordlet.model.layout import Kubepods
from koordlet.model.node import Host


class Probe:
    """A reader of the host's facts.

    It is cheap enough to run on every pass, so new CPUs and huge pages are noticed.
    """

    def __init__(self, kernel: Kernel, cgroup_root: str | None) -> None:
        self._kernel = kernel
        self._cgroups = kernel.cgroups
        self._systemd = kernel.systemd
        self._sys_root = sys_root = kernel.roots.sys
        self._search_below = cgroup_root or "/"
        self._topology = sysfs.read_topology(sys_root)
        self._cpu_info = sysfs.read_cpu_info(sys_root, kernel.roots.proc)
        self._systemd_version: int | None = None

    def look(self, kubepods: Kubepods | None = None) -> Host:
        """Read the host.

        `kubepods` is the root that the runtime reports, and overrides any search.
        """
        if sysfs.online_cpus(self._sys_root) != self._topology.online:
            self._topology = sysfs.read_topology(self._sys_root)
        elif (memory := sysfs.read_memory(self._sys_root)) != self._topology.resources:
            self._topology = replace(self._topology, resources=memory)
        origin = "named by the runtime"
        if kubepods is None:
            kubepods, origin = self._search()
        if kubepods and kubepods.systemd and self._systemd_version is None:
            self._systemd_version = self._systemd.version()
        return Host(
            self._topology,
            self._cgroups.version,
            kubepods,
            origin,
            self._cgroups.effective(kubepods.path, controls.CPUSET_CPUS) if kubepods else NO_CPUS,
            self._kernel.missing(),
            self._cgroups.limits_swap(),
            self._systemd_version,
            self._cpu_info,
            sysfs.read_memory_total(self._kernel.roots.proc),
            self._cgroups.hierarchy("unified") is not None,
            os.path.isdir(self._kernel.roots.terway),
        )

    def _search(self) -> tuple[Kubepods | None, str]:
        found = self._cgroups.find_kubepods(self._search_below)
        place = self._cgroups.directory(self._search_below, controls.CPU_SHARES)
        if len(found) == 1:
            return found[0], f"found below {place}"
        if found:
            paths = ", ".join(root.path for root in found)
            return None, f"found several ({paths}); choose with --kubelet-cgroup-root"
        return None, f"looked for kubepods and [*-]kubepods.slice three levels below {place}"
