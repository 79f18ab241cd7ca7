import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

import pytest

from koordlet.node.daemon import control_socket
from lab.koordlet import COMMAND
from tests.support.fakes.fake_counters import pressure_text
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.fakes.fake_runtime import sandbox
from tests.support.pods import LS, MI, wanting
from tests.support.waiting import becomes


@pytest.fixture
def daemon(start, cgroups):
    cgroups.set("/kubepods/besteffort/podjob", "cpu.pressure", pressure_text(12))
    daemon = start(web=64, job=32, db=2048)
    becomes(lambda: daemon.report("top", "--sort=cpu-pressure")["pods"][0]["pressure"], {"cpu": 12})
    return daemon


def names(text):
    return re.findall(r"default/(\w+)", text)


def test_once(daemon):
    summary, headings, *rows = daemon.command("top", "--once", "--sort=memory").stdout.splitlines()
    assert "Pods: 3. Memory is usageWithoutPageCache; cold is estimated." in summary
    assert dict(zip(headings.split(), rows[2].split(), strict=True)) == {
        "POD": "default/job",
        "CLASS": "BE",
        "CPUS": "0-7",
        "CPU": "0m",
        "THROTTLED": "0%",
        "MEMORY": "32Mi",
        "COLD": "128Mi",
        "DISK/S": "-",
        "NET/S": "-",
        "P-CPU": "12.0",
        "P-MEM": "-",
        "P-IO": "-",
        "CPI": "-",
        "SLOWED-BY": "-",
        "DEVICES": "-",
    }
    assert names("".join(rows)) == ["db", "web", "job"]
    assert daemon.report("top", "--sort=name")["pods"][0]["memoryBytes"] == 2048 * MI


def test_disk_throughput_is_the_growth_of_a_pods_counters(start, cgroups):
    (cgroups.mount / "cgroup.controllers").write_text("cpu cpuset memory io")
    daemon = start("--detail-interval=1s", job=32)

    def written_mib_a_second():
        written = f"{time.monotonic() * 50 * MI:.0f}"
        cgroups.set("/kubepods/besteffort/podjob", "io.stat", f"8:0 rbytes=0 wbytes={written}")
        (pod,) = control_socket.ask(daemon.state_dir, "/top")["pods"]
        return (pod["diskWrittenBytesPerSecond"] or 0) / MI

    becomes(written_mib_a_second, pytest.approx(50, rel=0.2), timeout_s=30)


def test_devices_are_shown(start, home, runtime):
    FakeDriver(home / "driver").install(2)
    daemon = start()
    runtime.notify("RunPodSandbox", sandbox("train", LS, wanting(main={"nvidia.com/gpu": 2})))
    assert daemon.command("top").stdout.endswith(" GPU 0, 1\n")


@pytest.mark.parametrize(
    ("flag", "status", "cause"),
    [
        ("--sort=memroy", 2, "did you mean memory?"),
        ("--interval=0", 2, "--interval: expected"),
        ("--once", 1, "no koordlet is running"),
    ],
)
def test_an_error_is_one_line(stopped, flag, status, cause):
    done = stopped.command("top", flag)
    assert done.returncode == status
    assert done.stderr.count("\n") == 1
    assert cause in done.stderr


def test_live_in_a_terminal(daemon):
    ours, its = pty.openpty()
    fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    before = termios.tcgetattr(its)
    printed = bytearray()
    argv = [*COMMAND, "top", "--interval=100ms", *daemon.flags]

    def screen():
        while select.select([ours], [], [], 0.02)[0]:
            printed.extend(os.read(ours, 1 << 16))
        return printed.decode(errors="replace").rpartition("\x1b[H")[2]

    with subprocess.Popen(argv, stdin=its, stdout=its, env={"TERM": "xterm"}) as top:
        try:
            becomes(lambda: names(screen()), ["db", "job", "web"])
            for keys, order in [
                ("m", ["db", "web", "job"]),
                ("r", ["job", "web", "db"]),
                ("\x1b[B", ["web", "db"]),
                ("p", ["job", "db", "web"]),
            ]:
                os.write(ours, keys.encode())
                becomes(lambda: names(screen()), order)
            daemon.stop()
            becomes(lambda: "Out of date: no koordlet" in screen(), True)
            os.write(ours, b"q")
            becomes(lambda: screen() and top.poll(), 0)
        finally:
            top.kill()
    assert termios.tcgetattr(its) == before
    os.close(ours)
    os.close(its)
