"""Perf events for cgroups, through native/perf.c."""

import errno
import os
import time
from collections.abc import Sequence
from typing import Any

from koordlet.api.cpuset import CpuSet
from koordlet.api.errors import RefusedError, suggest
from koordlet.host._native import ffi, lib
from koordlet.host.cgroups import Cgroups

_HARDWARE = 0
_SOFTWARE = 1
# The kernel's own events, under the names that `perf list` gives them.
_GENERIC = {
    "cycles": (_HARDWARE, 0),
    "instructions": (_HARDWARE, 1),
    "cache-references": (_HARDWARE, 2),
    "cache-misses": (_HARDWARE, 3),
    "branch-instructions": (_HARDWARE, 4),
    "branch-misses": (_HARDWARE, 5),
    "stalled-cycles-frontend": (_HARDWARE, 7),
    "stalled-cycles-backend": (_HARDWARE, 8),
    "ref-cycles": (_HARDWARE, 9),
    "cpu-clock": (_SOFTWARE, 0),
    "page-faults": (_SOFTWARE, 2),
    "context-switches": (_SOFTWARE, 3),
    "cpu-migrations": (_SOFTWARE, 4),
    "minor-faults": (_SOFTWARE, 5),
    "major-faults": (_SOFTWARE, 6),
}
_CAUSES = {
    errno.ENOENT: "the CPU, or the hypervisor, offers no such counter",
    errno.EOPNOTSUPP: "the CPU, or the hypervisor, offers no such counter",
    errno.EACCES: "perf events need CAP_PERFMON",
    errno.EPERM: "perf events need CAP_PERFMON, and perf_event_open to be allowed",
    errno.EINVAL: "the CPU cannot count these together",
    errno.ENOSYS: "the kernel has no perf events",
}


class EventGroup:
    """Events that are counted over the same instants, so that their ratios hold."""

    def __init__(self, names: Sequence[str], *, use_libpfm: bool) -> None:
        self.names = tuple(names)
        self.events = ffi.new("struct kl_event[]", len(names))
        for n, name in enumerate(names):
            if name in _GENERIC:
                self.events[n].type, self.events[n].config = _GENERIC[name]
                continue
            found = lib.KL_NO_LIBPFM
            if use_libpfm:
                found = lib.kl_perf_lookup(name.encode(), self.events + n)
            if found != lib.KL_FOUND:
                why = "needs libpfm4" if found == lib.KL_NO_LIBPFM else "is not one of this CPU's"
                raise RefusedError(f"the event {name} {why}{suggest(name, _GENERIC, 0.8)}")

    def __str__(self) -> str:
        return "+".join(self.names)

    def try_out(self) -> None:
        """Raise RefusedError unless this process can count these events for itself."""
        try:
            Counter(self, -1, [-1]).close()
        except OSError as error:
            raise RefusedError(f"cannot count {self}: {explain(error)}") from None


def explain(error: OSError) -> str:
    return _CAUSES.get(error.errno or 0, error.strerror or "")


class Counter:
    """A group of open perf events, which count until they are closed."""

    def __init__(self, group: EventGroup, cgroup_fd: int, cpus: Sequence[int]) -> None:
        self._group = group
        self._cpu_count = len(cpus)
        size = len(group.names)
        self._fds: Any = ffi.new("int[]", size * len(cpus))
        if error := lib.kl_perf_open(cgroup_fd, group.events, size, cpus, len(cpus), self._fds):
            raise OSError(error, os.strerror(error))
        self._since_s = time.monotonic()

    def rates(self) -> dict[str, float]:
        """Return events a second so far. Empty if the kernel never scheduled the group."""
        names = self._group.names
        totals = ffi.new("double[]", len(names))
        if not lib.kl_perf_read(self._fds, len(names), self._cpu_count, totals):
            return {}
        elapsed_s = time.monotonic() - self._since_s
        return {name: total / elapsed_s for name, total in zip(names, totals, strict=True)}

    def close(self) -> None:
        lib.kl_perf_close(self._fds, len(self._fds))


def hierarchy(cgroups: Cgroups) -> str | None:
    """Return where the perf_event controller is: on its own mount, else on the unified one."""
    return cgroups.hierarchy("perf_event") or cgroups.hierarchy("unified")


def count(cgroups: Cgroups, cgroup: str, group: EventGroup, cpus: CpuSet) -> Counter | None:
    """Start counting in a cgroup. Return None if it has gone, and raise OSError otherwise."""
    try:
        directory = os.open(f"{hierarchy(cgroups)}{cgroup}", os.O_RDONLY | os.O_CLOEXEC)
    except FileNotFoundError:
        return None
    try:
        return Counter(group, directory, list(cpus))
    except OSError:
        if os.path.exists(f"{hierarchy(cgroups)}{cgroup}"):
            raise
        return None
    finally:
        os.close(directory)
