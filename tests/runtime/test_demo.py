import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from lab.cgroups import MOUNT
from lab.process import UnavailableError


def test_the_demo_shows_both_pods_and_leaves_nothing_behind():
    if os.geteuid() != 0:
        raise UnavailableError("a real containerd needs root")

    def traces():
        cgroups = {*MOUNT.glob("koordlet-lab-*"), *MOUNT.glob("*/koordlet-lab-*")}
        return cgroups, Path("/proc/self/mounts").read_text()

    before = traces()
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [sys.executable, "-m", "lab.demo"],
            env={**os.environ, "TMPDIR": scratch},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, os.listdir(scratch)) == (0, []), done.stderr
    assert traces() == before
    assert re.search(r"^batch .* 50000 .*134217728", done.stdout, re.MULTILINE)
    assert "Allocated by the node: CPUs" in done.stdout
    assert re.search(r"^beside the job, with koordlet +[\d.]+ +[\d.]+ +\d+$", done.stdout, re.M)
