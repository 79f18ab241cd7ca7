"""The lab leaves nothing running on a developer's machine."""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.waiting import PATIENCE

NODE_WITH_A_POD = """
import signal
from lab.containerd import Containerd

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
with Containerd() as node:
    job = node.run_container(node.run_pod("job"), "main")
    print(node.inspect(job)["pid"], flush=True)
    signal.pause()
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="a real containerd needs root")
def test_ctrl_c_leaves_no_shim():
    argv = [sys.executable, "-c", NODE_WITH_A_POD]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, process_group=0) as lab:
        container = psutil.Process(int(lab.stdout.readline()))
        shim = os.pidfd_open(container.ppid())
        os.killpg(lab.pid, signal.SIGINT)  # a terminal signals the whole group
    try:
        ended, _, _ = select.select([shim], [], [], PATIENCE)
        assert ended == [shim]
    finally:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(shim, signal.SIGKILL)
        os.close(shim)
