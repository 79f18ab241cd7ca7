"""Follow symlinks in another mount namespace's files, such as those under /proc/1/root.

The kernel would follow an absolute link from our own root, and so leave that tree.
"""

import os
from pathlib import Path, PurePosixPath

_MAX_LINKS = 40  # as in the kernel


def resolve_in(root: Path, path: str | Path) -> Path:
    """Resolve `path` as a process whose root directory is `root` would. It need not exist."""
    resolved = PurePosixPath("/")
    pending = list(Path("/", path).parts)
    links = 0
    while pending and links < _MAX_LINKS:
        step = PurePosixPath(os.path.normpath(resolved / pending.pop(0)))
        try:
            pending[:0] = Path(os.readlink(root / step.relative_to("/"))).parts
            links += 1
        except OSError:  # it is no link
            resolved = step
    return root / resolved.joinpath(*pending).relative_to("/")
