"""Small files, read and written with as few system calls as can be."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from koordlet.api.parsing.limits import read_bounded

_MAX_BYTES = 65536
_MAX_LINKS = 40  # as in the kernel
_KEEP_SIZE = 1  # for fallocate


class HostRoots(NamedTuple):
    """The paths at which the daemon sees the host's file systems."""

    proc: Path
    sys: Path
    dev: Path
    resctrl: Path
    terway: Path  # where terway-qos looks for its two files


def read_text(path: str | Path) -> str | None:
    """Return the stripped text of a sysfs, procfs or cgroup file, or None if it cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
        try:
            return os.read(descriptor, _MAX_BYTES).decode(errors="replace").strip("\0\n\t ")
        finally:
            os.close(descriptor)
    except OSError:
        return None


def read_whole(path: str | Path) -> str | None:
    """Read a file of any length, such as a list that the kernel gives a page at a time."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return None


def read_input(path: Path) -> bytes:
    """Read a file that someone else wrote. Raises OSError, or InputError if it is too large."""
    with path.open("rb") as file:
        return read_bounded(file)


def write_text(path: str, text: str) -> None:
    """Write to an existing file in one system call. Raises OSError if the kernel refuses."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_CLOEXEC)
    try:
        os.write(descriptor, f"{text}\n".encode())
    finally:
        os.close(descriptor)


def read_number(path: str | Path) -> int | None:
    try:
        return int(read_text(path) or "")
    except ValueError:
        return None


def write_atomically(path: Path, data: bytes, *, syncs: bool = True) -> None:
    """Replace a file, so that a reader sees the old content or the new.

    With `syncs`, that holds even after a power cut.
    """
    draft = path.with_name(f"{path.name}.new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            if syncs:
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def reserve(descriptor: int, size: int) -> None:
    """Set room aside for appends, if the file system can. The file's length stays as it is."""
    end = ctypes.c_int64(os.fstat(descriptor).st_size)
    ctypes.CDLL(None).fallocate(descriptor, _KEEP_SIZE, end, ctypes.c_int64(size))


def resolve_in(root: Path, path: str | Path) -> Path:
    """Resolve `path` as a process whose root directory is `root` would. It need not exist.

    This is for another mount namespace's files, such as those under /proc/1/root. The kernel
    would follow an absolute link from our own root, and so leave that tree.
    """
    resolved = PurePosixPath("/")
    pending = list(Path("/", path).parts)
    links = 0
    while pending and links < _MAX_LINKS:
        step = PurePosixPath(os.path.normpath(resolved / pending.pop(0)))
        # The root may itself be a link, as /proc/1/root is. That one is the kernel's to follow.
        if step.name and (target := _link_target(root / step.relative_to("/"))):
            pending[:0] = Path(target).parts
            links += 1
        else:
            resolved = step
    return root / resolved.joinpath(*pending).relative_to("/")


def _link_target(path: Path) -> str:
    try:
        return os.readlink(path)
    except OSError:  # it is no link
        return ""
