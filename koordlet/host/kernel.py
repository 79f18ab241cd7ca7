"""One interface to everything in the kernel that the writer can change."""

from koordlet.host.cgroups import Cgroups
from koordlet.host.cookies import Cookies
from koordlet.host.disks import Disks
from koordlet.host.files import HostRoots
from koordlet.host.resctrl import Resctrl
from koordlet.host.systemd import Systemd
from koordlet.host.tasks import TaskFiles
from koordlet.host.tunables import Tunables
from koordlet.model import controls
from koordlet.model.controls import Control, ControlScope


class Kernel:
    def __init__(self, cgroups: Cgroups, roots: HostRoots, systemd: Systemd) -> None:
        self.cgroups = cgroups
        self.roots = roots
        self.systemd = systemd
        self.tasks = TaskFiles(cgroups, roots.proc)
        self.cookies = Cookies()
        self.resctrl = Resctrl(roots.resctrl, roots.proc, systemd)
        self.disks = Disks(roots.sys, roots.proc, roots.dev)
        self._tunables = Tunables(roots.proc, roots.sys)

    def read(self, cgroup: str, control: Control) -> str | None:
        if control.scope is ControlScope.HOST:
            return self._tunables.read(control)
        return self.cgroups.read(cgroup, control)

    def write(self, cgroup: str, control: Control, text: str) -> None:
        if control.scope is ControlScope.HOST:
            self._tunables.write(control, text)
        else:
            self.cgroups.write(cgroup, control, text)

    def has_place_for(self, cgroup: str, control: Control) -> bool:
        return control.scope is ControlScope.HOST or self.cgroups.exists(cgroup, control)

    def missing(self) -> dict[str, str]:
        """Return the controls that this kernel lacks, each with the reason."""
        obstacles: dict[str, str] = {
            controls.CORE_GROUP: self.cookies.obstacle(),
            controls.CACHE_SHARE: self.resctrl.obstacle(),
        }
        lacks = {control: obstacle for control, obstacle in obstacles.items() if obstacle}
        return {**self.cgroups.missing_controls(), **self._tunables.missing(), **lacks}
