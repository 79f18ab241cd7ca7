"""Who held the CPU while a cgroup waited, as counted in the kernel by native/cpu_waits.bpf.c."""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress

from koordlet.api.errors import RefusedError
from koordlet.host._native import ffi, lib

UNWATCHED = ""  # in place of a cgroup, for all the tasks that are in no watched one
_KERNEL_TYPES = "/sys/kernel/btf/vmlinux"  # where libbpf looks, whatever --sys-root-dir says
_MISSING_PARTS = {
    lib.KL_NO_PROGRAM: ("the package was built without clang", "install clang, and build it again"),
    lib.KL_NO_LIBBPF: ("libbpf.so.1 is not installed", "install libbpf 1.0 or later"),
    lib.KL_NOT_CGROUPS: ("--cgroup-root-dir is not a cgroup file system", "name the host's"),
}


class NoTracerError(RefusedError):
    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


class CpuWaitTracer:
    """It is not thread-safe. Its methods block."""

    def __init__(self, hierarchy: str) -> None:
        """Attach to the scheduler, or raise NoTracerError.

        `hierarchy` is where cgroup v2 is mounted, or else the cpu controller of cgroup v1.
        """
        if not os.path.exists(_KERNEL_TYPES):
            raise NoTracerError("the kernel has no BTF", "boot one with CONFIG_DEBUG_INFO_BTF")
        self._hierarchy = hierarchy
        self._tracer = ffi.new("struct kl_tracer *")
        if error := lib.kl_tracer_open(self._tracer, os.fsencode(hierarchy)):
            raise NoTracerError(*_explain(error))
        self._pairs = ffi.new("struct kl_wait_pair[]", lib.KL_MOST_WAIT_PAIRS)
        self._waits_ns = ffi.new("uint64_t[]", lib.KL_MOST_WAIT_PAIRS)
        self._watched: dict[int, str] = {}  # cgroups, by id
        self._gone: dict[int, str] = {}  # since the last `take`, which may still hold their waits

    def watch(self, cgroups: Iterable[str]) -> None:
        """Count for these cgroups, and no others. One that is made again needs another call."""
        found = {}
        for cgroup in cgroups:
            with suppress(OSError):
                found[os.stat(self._hierarchy + cgroup).st_ino] = cgroup
        for cgroup_id in self._watched.keys() - found.keys():
            lib.kl_tracer_watch(self._tracer, cgroup_id, False)
            self._gone[cgroup_id] = self._watched[cgroup_id]
        for cgroup_id in found.keys() - self._watched.keys():
            lib.kl_tracer_watch(self._tracer, cgroup_id, True)
        self._watched = found

    def take(self) -> dict[str, dict[str, float]]:
        """Return the seconds waited since the last call, by the waiter and then by the holder."""
        cgroups = {0: UNWATCHED, **self._gone, **self._watched}
        self._gone = {}
        waits: dict[str, dict[str, float]] = {}
        for n in range(lib.kl_tracer_take(self._tracer, self._pairs, self._waits_ns)):
            pair = self._pairs[n]
            if pair.waiter in cgroups and pair.holder in cgroups:
                by_holder = waits.setdefault(cgroups[pair.waiter], {})
                by_holder[cgroups[pair.holder]] = self._waits_ns[n] / 1e9
        return waits

    def close(self) -> None:
        lib.kl_tracer_close(self._tracer)


def _explain(error: int) -> tuple[str, str]:
    """Return the reason and the remedy."""
    if error in _MISSING_PARTS:
        return _MISSING_PARTS[error]
    if error == errno.EPERM:
        return "loading an eBPF program is not permitted", "allow bpf(), CAP_BPF and CAP_PERFMON"
    remedy = "boot Linux 5.6 or later, with CONFIG_BPF_EVENTS and CONFIG_SCHED_INFO"
    return f"the kernel refused the eBPF program: {os.strerror(error)}", remedy
