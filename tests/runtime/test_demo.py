import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from lab.cgroups import MOUNT
from lab.process import UnavailableError, eventually


def cgroups_of(process):
    name = f"koordlet-lab-{process.pid}-*"
    return [*MOUNT.glob(name), *MOUNT.glob(f"*/{name}")]


def test_the_demo_shows_both_pods_and_leaves_nothing_behind():
    if os.geteuid() != 0:
        raise UnavailableError("a real containerd needs root")

    mounts = Path("/proc/self/mounts").read_text()
    with tempfile.TemporaryDirectory() as scratch:
        with subprocess.Popen(
            [sys.executable, "-m", "lab.demo"],
            env={**os.environ, "TMPDIR": scratch},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as demo:
            eventually(lambda: cgroups_of(demo) or demo.poll() is not None, 300)
            while_running = cgroups_of(demo)
            printed, errors = demo.communicate()
        assert demo.returncode == 0, errors
        assert while_running != []
        assert cgroups_of(demo) == []
        assert os.listdir(scratch) == []
    assert Path("/proc/self/mounts").read_text() == mounts
    assert re.search(r"^batch .* 50000 .*134217728", printed, re.MULTILINE)
    assert "Allocated by the node: CPUs" in printed
    assert re.search(r"^beside batch work, with koordlet and no policy +[\d.]+ ", printed, re.M)
    answer = printed.partition("koordlet why default/nginx")[2]
    assert re.search(r"on the (disk|network) .* came from default/job\d", answer)
