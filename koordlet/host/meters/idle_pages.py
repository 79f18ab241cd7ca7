"""Cold memory from idle page tracking, through native/pages.c."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from koordlet.host._native import ffi, lib
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters.cold import Pace, memory_cgroups, with_descendants
from koordlet.model.sample import Cold


class IdlePages:
    name = "page-idle"
    changes_kernel_state = True

    def __init__(self, cgroups: Cgroups, sys_root: Path, proc_root: Path) -> None:
        self._cgroups = cgroups
        self._proc_root = proc_root
        self._bitmap = sys_root / "kernel/mm/page_idle/bitmap"
        self._marked: dict[int, str] = {}  # the cgroups of the last scan, by inode

    def obstacle(self) -> str:
        if not os.path.exists(self._bitmap):
            return "the kernel has none"
        try:
            with self._files():
                return ""
        except OSError as error:
            return f"cannot open {error.filename}: {error.strerror}"

    def scan(self, roots: Sequence[str], pace: Pace) -> dict[str, Cold]:
        present = {}
        for cgroup, directory in memory_cgroups(self._cgroups, roots):
            with suppress(OSError):
                present[os.stat(directory).st_ino] = cgroup
            pace()
        owners = ffi.new("struct kl_owner[]", [(inode,) for inode in sorted(present)])
        with self._files() as files:
            for step in count():
                if (pages := lib.kl_scan_pages(files, step, owners, len(owners))) < 0:
                    raise OSError(-pages, os.strerror(-pages), str(self._bitmap))
                if pages < lib.KL_STEP_PAGES:
                    break
                pace()
        marked = self._marked
        self._marked = present
        size = os.sysconf("SC_PAGE_SIZE")
        by_cgroup = {
            present[owner.inode]: Cold(
                owner.idle_anonymous_pages * size, owner.idle_file_pages * size
            )
            for owner in owners
            if marked.get(owner.inode) == present[owner.inode]
        }
        return with_descendants(by_cgroup, pace)

    @contextmanager
    def _files(self) -> Iterator[Any]:
        modes = {
            self._proc_root / "kpagecgroup": os.O_RDONLY,
            self._proc_root / "kpageflags": os.O_RDONLY,
            self._bitmap: os.O_RDWR,
        }
        with ExitStack() as stack:
            descriptors = []
            for path, mode in modes.items():
                descriptors.append(os.open(path, mode | os.O_CLOEXEC))
                stack.callback(os.close, descriptors[-1])
            yield ffi.new("struct kl_page_files *", descriptors)
