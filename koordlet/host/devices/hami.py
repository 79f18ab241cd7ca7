"""The host's files for HAMi-core, the library that holds a container to its share of a GPU."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

from koordlet.model.device import Isolation


def find_isolation(
    library: Path, lock_dir: Path, seen_at: Callable[[Path], Path], *, prepare: bool
) -> Isolation:
    """Check HAMi-core's files.

    With `prepare`, also make the lock directory that containers share.
    """
    if not os.path.isfile(seen_at(library)):
        problem = f"its library {library} is missing"
    else:
        # The last part of the path is not resolved, so that a symlink there is detected.
        problem = _prepare(seen_at(lock_dir.parent) / lock_dir.name) if prepare else ""
    return Isolation(str(library), str(lock_dir), problem)


def _prepare(lock_dir: Path) -> str:
    try:
        if not os.path.lexists(lock_dir):
            lock_dir.mkdir(parents=True)
            lock_dir.chmod(0o1777)
        status = lock_dir.lstat()
    except OSError as error:
        return f"--hami-lock-dir {lock_dir} cannot be made: {error.strerror}"
    # It is mounted into containers, and in /tmp anyone could have made it a link to elsewhere.
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        return f"--hami-lock-dir {lock_dir} is not a directory of our own"
    return ""
