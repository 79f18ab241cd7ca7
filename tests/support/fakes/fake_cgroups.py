"""A cgroup tree in a plain directory, for tests that need no root or another cgroup version."""

import errno
import os
import posixpath
import tempfile
from pathlib import Path

from koordlet.api.cpuset import CpuSet
from koordlet.host.cgroups import Cgroups
from koordlet.model import controls
from tests.support.sysfs import put

_THROTTLES = ("read_bps", "write_bps", "read_iops", "write_iops")
_V1 = {
    "cpu/cpu.shares": "1024",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/cpu.cfs_burst_us": "0",
    "cpu/cpu.idle": "0",
    **{f"blkio/blkio.throttle.{name}_device": "" for name in _THROTTLES},
    "blkio/blkio.bfq.weight_device": "default 100",
    "memory/cgroup.procs": "",
    "memory/tasks": "",
    "memory/memory.limit_in_bytes": "-1",
    "memory/memory.memsw.limit_in_bytes": "-1",
    "cpuset/cpuset.cpus": "0-7",
    "cpuset/cpuset.mems": "0-1",
}
_V2 = {
    "cpu.weight": "100",
    "cpu.max": "max 100000",
    "cpu.idle": "0",
    "cpu.max.burst": "0",
    "memory.max": "max",
    "memory.high": "max",
    **dict.fromkeys(("memory.min", "memory.low", "memory.oom.group", "memory.reclaim"), "0"),
    **dict.fromkeys(("io.max", "io.cost.qos", "io.cost.model"), ""),
    **dict.fromkeys(("io.weight", "io.bfq.weight"), "default 100"),
    **dict.fromkeys(("cgroup.procs", "cgroup.threads"), ""),
    "cpuset.cpus": "",
    "cpuset.mems": "",
    "cpuset.cpus.effective": "0-7",
    "cpuset.mems.effective": "0-1",
}


class FakeCgroups(Cgroups):
    """Writes made through this object are recorded, and obey the kernel's rules."""

    def __init__(self, mount, version=2):
        for controller in ("cpu", "cpuset", "memory", "blkio") if version == 1 else ():
            put(mount / controller / "cgroup.procs", "")
        if version == 2:
            put(mount / "cgroup.controllers", "cpuset cpu io memory")
        super().__init__(mount)
        self.writes = []
        self.refusals = []
        self.broken = set()  # (cgroup, control) pairs that refuse everything
        self.cpus = "0-7"  # the effective ones of each cgroup v2 that is made from now on
        self.make("/")

    def path(self, cgroup, name):
        hierarchy = "memory" if name in ("cgroup.procs", "tasks") else name.partition(".")[0]
        return self.mount / (hierarchy if self.version == 1 else "") / cgroup.lstrip("/") / name

    def get(self, cgroup, name):
        return self.path(cgroup, name).read_text().strip()

    def set(self, cgroup, name, text):
        put(self.path(cgroup, name), text)

    def make(self, cgroup):
        parent = posixpath.dirname(cgroup)
        if cgroup != "/":
            self.make(parent)
        files = {}
        effective = {"cpuset.cpus.effective": self.cpus}
        for name, text in (_V1 if self.version == 1 else _V2 | effective).items():
            name = posixpath.basename(name)
            copied = self.version == 1 and name.startswith("cpuset") and cgroup != "/"
            files[self.path(cgroup, name)] = self.get(parent, name) if copied else text
        for directory in {path.parent for path in files if not path.parent.exists()}:
            # As in the kernel, a cgroup is never seen with only some of its files.
            draft = Path(tempfile.mkdtemp(dir=self.mount.parent))
            for path in (path for path in files if path.parent == directory):
                put(draft / path.name, files[path])
            draft.chmod(0o755)
            draft.rename(directory)
        for path in (path for path in files if not path.exists()):
            put(path, files[path])
        return cgroup

    def put_tasks(self, cgroup, processes):
        """`processes` has each one's threads."""
        self.set(self.make(cgroup), "cgroup.procs", "\n".join(map(str, processes)))
        threads = "\n".join(str(tid) for tids in processes.values() for tid in tids)
        self.set(cgroup, "cgroup.threads" if self.version == 2 else "tasks", threads)

    def write(self, cgroup, control, text):
        if (cgroup, control) in self.broken or not self._is_legal(cgroup, control, text):
            self.refusals.append((cgroup, control, text))
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self.writes.append((cgroup, control, text))
        path = self.path(cgroup, self.encoding.file(control))
        before = path.read_text()
        super().write(cgroup, control, text)
        if control.key:
            put(path, _with_line(before, path.read_text()))

    def _is_legal(self, cgroup, control, text):
        if control.key:
            needs_cost = control.base is controls.IO_WEIGHT  # to have been on at some time
            return not needs_cost or f"{control.key} enable=" in self.get("/", "io.cost.qos")
        if control in (controls.CPU_QUOTA, controls.CPU_BURST):
            texts = {
                one: self.read(cgroup, one) for one in (controls.CPU_QUOTA, controls.CPU_BURST)
            }
            quota, burst = (own.split()[0] for own in (texts | {control: text}).values())
            if quota.isdigit() and int(burst) > int(quota):
                return False
        if control is controls.CPU_SHARES:
            return self.get(cgroup, "cpu.idle") == "0"
        if (
            control is controls.CPU_QUOTA
            and text.split()[0].isdigit()
            and int(text.split()[0]) < 1000
        ):
            return False
        if self.version == 2 or not (control.is_cpuset or control is controls.CPU_QUOTA):
            return True
        tree = {one: self.read(one, control) for one in ("/", *self.descendants("/", control))}
        return is_legal_v1_tree(control, tree | {cgroup: text})


def _with_line(text, written):
    """An I/O file after a write: one disk's line changes, and goes if it says nothing."""
    lines = {disk: words for disk, *words in map(str.split, text.strip().splitlines())}
    disk, *words = written.split()
    if "=" in words[0]:
        pairs = dict(word.split("=") for word in (*lines.get(disk, ()), *words))
        words = [f"{key}={value}" for key, value in pairs.items() if value != "max"]
    lines[disk] = [] if words in (["0"], ["default"]) else words
    return "\n".join(" ".join((disk, *words)) for disk, words in lines.items() if words)


def is_legal_v1_tree(control, tree):
    """`tree` has each cgroup's text. Every cgroup is taken to have tasks."""
    for cgroup, text in tree.items():
        above = [tree[one] for one in tree if f"{cgroup}/".startswith(one.rstrip("/") + "/")]
        if control.is_cpuset:
            if not text or not all(CpuSet.parse(text) <= CpuSet.parse(one) for one in above):
                return False
        elif any(0 <= int(one) < int(text) for one in above):
            return False
    return True
