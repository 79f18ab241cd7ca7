"""A file system that can be filled, mounted where only we can see it."""

import errno
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.process import UnavailableError


@contextmanager
def small_disk(under: Path, mib: int) -> Iterator[Path]:
    """The path leads through /proc, into the mount namespace that has it."""
    script = f'mount -t tmpfs -o size={mib}m lab "$0" && echo && exec cat'
    under.mkdir()
    argv = ["unshare", "--mount", "sh", "-c", script, str(under)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise UnavailableError("could not mount a tmpfs in a private namespace")
        yield Path(f"/proc/{holder.pid}/root{under}")


def fill(disk: Path) -> None:
    try:
        with (disk / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


def make_room(disk: Path) -> None:
    (disk / "filler").unlink(missing_ok=True)
