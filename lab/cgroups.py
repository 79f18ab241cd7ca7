"""Cgroups, v1 or v2, read and made without the product's code so that it can be checked."""

import os
import signal
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from lab.process import LabError, UnavailableError

MOUNT = Path("/sys/fs/cgroup")
_CONTROLLERS = ("cpu", "cpuset", "memory")
_ACCOUNTING = ("cpuacct", "blkio", "net_cls", "unified")


class CgroupReader:
    """Values in one form for both versions. None means unlimited."""

    def __init__(self) -> None:
        self.version = 2 if (MOUNT / "cgroup.controllers").exists() else 1

    def file(self, cgroup: str, name: str) -> Path:
        hierarchy = name.partition(".")[0] if self.version == 1 else ""
        return MOUNT / hierarchy / cgroup.lstrip("/") / name

    def pick(self, v1: str, v2: str) -> str:
        return v1 if self.version == 1 else v2

    def read(self, cgroup: str, name: str) -> str:
        return self.file(cgroup, name).read_text().strip()

    def write(self, cgroup: str, name: str, value: object) -> None:
        self.file(cgroup, name).write_text(f"{value}\n")

    def quota_us(self, cgroup: str) -> int | None:
        quota = self.read(cgroup, self.pick("cpu.cfs_quota_us", "cpu.max")).split()[0]
        return None if quota in ("-1", "max") else int(quota)

    def set_quota_us(self, cgroup: str, quota: int | None) -> None:
        self.write(
            cgroup, self.pick("cpu.cfs_quota_us", "cpu.max"), quota or self.pick("-1", "max")
        )

    def memory_limit(self, cgroup: str) -> int | None:
        limit = self.read(cgroup, self.pick("memory.limit_in_bytes", "memory.max"))
        return None if limit == "max" or int(limit) > 2**62 else int(limit)

    def weight(self, cgroup: str) -> int:
        """Shares on v1."""
        return int(self.read(cgroup, self.pick("cpu.shares", "cpu.weight")))

    def kubelet_weight(self, shares: int) -> int:
        """What `weight` returns once the kubelet has set these shares."""
        return shares if self.version == 1 else 1 + (shares - 2) * 9999 // 262142

    def cpus(self, cgroup: str) -> str:
        return self.read(cgroup, self.pick("cpuset.cpus", "cpuset.cpus.effective"))


class PrivateCgroups(CgroupReader):
    """A subtree with a fresh name. Leaving the `with` block kills what is in it, and removes it."""

    def __enter__(self) -> Self:
        self.root = f"/koordlet-lab-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self._top_controllers = self._delegated() if self.version == 2 else set()
        try:
            self.create(self.root)
        except OSError as error:
            self.__exit__()
            raise UnavailableError(f"cannot make cgroups under {MOUNT}: {error}") from None
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove(self.root)
        # On v2 the controllers had to be switched on from the very top, by us or by runc.
        for controller in self._delegated() - self._top_controllers if self.version == 2 else ():
            with suppress(OSError):  # someone else has started to use it
                self.write("/", "cgroup.subtree_control", f"-{controller}")

    def _delegated(self) -> set[str]:
        return set(self.read("/", "cgroup.subtree_control").split())

    def create(self, cgroup: str, *, accounting: bool = False) -> None:
        """With `accounting`, also in the v1 hierarchies that a runtime would add."""
        more = [name for name in _ACCOUNTING if accounting and (MOUNT / name).exists()]
        for top in (
            [MOUNT] if self.version == 2 else [MOUNT / name for name in (*_CONTROLLERS, *more)]
        ):
            directory = top
            for part in cgroup.strip("/").split("/"):
                if self.version == 2:
                    (directory / "cgroup.subtree_control").write_text("+" + " +".join(_CONTROLLERS))
                directory /= part
                directory.mkdir(exist_ok=True)
                # A new v1 cpuset is empty and accepts no process until it is filled.
                for name in ("cpuset.cpus", "cpuset.mems") if top.name == "cpuset" else ():
                    if not (directory / name).read_text().strip():
                        (directory / name).write_text((directory.parent / name).read_text())

    def put_process(self, cgroup: str, pid: int) -> None:
        for directory in self.directories(cgroup):
            (directory / "cgroup.procs").write_text(str(pid))

    def limit(self, cgroup: str, shares: int, quota_us: int, memory: int) -> None:
        """As the kubelet would. Zero means unlimited."""
        self.write(cgroup, self.pick("cpu.shares", "cpu.weight"), self.kubelet_weight(shares))
        self.set_quota_us(cgroup, quota_us)
        name = self.pick("memory.limit_in_bytes", "memory.max")
        self.write(cgroup, name, memory or self.pick("-1", "max"))

    def directories(self, cgroup: str) -> list[Path]:
        """The cgroup in each hierarchy that has it."""
        return list(MOUNT.glob(f"*{cgroup}" if self.version == 1 else cgroup.lstrip("/")))

    def remove(self, cgroup: str) -> None:
        assert cgroup.startswith(self.root)
        deadline = time.monotonic() + 60
        while tops := self.directories(cgroup):
            if time.monotonic() > deadline:
                raise LabError(f"could not remove {tops}")
            for directory, _, _ in (d for top in tops for d in os.walk(top, topdown=False)):
                with suppress(OSError):
                    for pid in Path(directory, "cgroup.procs").read_text().split():
                        if int(pid) > 0:  # 0 stands for a process in another PID namespace.
                            os.kill(int(pid), signal.SIGKILL)
                    os.rmdir(directory)
            time.sleep(0.01)
