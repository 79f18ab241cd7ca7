"""Real servers' sysfs and resctrl trees. They are others' data, so they are not distributed."""

import os
from pathlib import Path

from lab.process import run


def unpack_capture(name, directory):
    """With tar, since Python's tarfile takes seconds over the thousands of links in a sysfs."""
    directory.mkdir(exist_ok=True)
    archive = Path(os.environ["KOORDLET_MACHINES"], f"{name}.tar.bz2")
    run("tar", "--no-same-owner", "--no-same-permissions", "-C", directory, "-xf", archive)
