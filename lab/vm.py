"""Build and boot a throwaway Linux guest that has the kernel features koordlet drives.

    python -m lab.vm build
    python -m lab.vm run [--share DIR] -- COMMAND [ARG...]

The guest is Debian 13 under QEMU's software emulation: 2 NUMA nodes x 2 cores x 2 threads,
cgroup v2, systemd, no route out. Every run starts from a clean disk.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lab.process import LabError, unwind_on_sigterm
from lab.vm_build import MOUNT, build, install_build_tools

CGROUP_V1 = "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"
_BOOT_S = 180
_SLOW_DISK = f"throttling.bps-total={24 << 20}"


def qemu_command(
    job: Path, share: Path | None, append: str, *, may_reboot: bool = False
) -> list[str]:
    qemu, disk, kernel = build()
    libs = qemu / "usr/lib/x86_64-linux-gnu"
    boot = "root=/dev/vda rw console=ttyS0 quiet panic=-1 tsc=reliable systemd.unit=job.service"
    argv = [
        f"{libs}/ld-linux-x86-64.so.2", "--library-path", str(libs),
        f"{qemu}/usr/bin/qemu-system-x86_64",
        "-L", f"{qemu}/usr/share/qemu", "-L", f"{qemu}/usr/share/seabios",
        "-nodefaults", "-no-user-config", "-display", "none",
        *(() if may_reboot else ("-no-reboot",)),
        # An Intel model: emulated AMD ones cannot report hyperthreads.
        "-machine", "q35", "-accel", "tcg,thread=multi", "-cpu", "Nehalem,+rdrand",
        "-smp", "8,sockets=2,cores=2,threads=2", "-m", "4G",
        "-kernel", str(kernel), "-append", f"{boot} {append}", "-serial", f"file:{job}/console",
        "-drive", f"id=vda,file={disk},format=raw,if=none,snapshot=on",
        "-drive", f"id=vdb,file={job}/scratch,format=raw,if=none,cache=unsafe",
        # One that can be saturated, as a cloud's can.
        "-drive", f"id=vdc,file={job}/slow,format=raw,if=none,cache=unsafe,{_SLOW_DISK}",
        "-device", "virtio-blk-pci,bus=pcie.0,drive=vda",
        "-device", "virtio-blk-pci,bus=pcie.0,drive=vdb",
        "-device", "virtio-blk-pci,bus=pcie.0,drive=vdc",
    ]  # fmt: skip
    for n in (0, 1):
        # Each NUMA node gets a socket, half the memory and an SR-IOV card. The two cards are
        # cabled to each other and to nothing else.
        argv += [
            "-object", f"memory-backend-ram,id=ram{n},size=2G",
            "-numa", f"node,nodeid={n},cpus={4 * n}-{4 * n + 3},memdev=ram{n}",
            "-device", f"pxb-pcie,id=pxb{n},bus=pcie.0,bus_nr={64 * (n + 1)},numa_node={n}",
            "-device", f"pcie-root-port,id=port{n},bus=pxb{n},chassis={n + 1}",
            "-netdev", f"hubport,id=net{n},hubid=0", "-device", f"igb,bus=port{n},netdev=net{n}",
        ]  # fmt: skip
    for tag, path in (("job", job), ("share", share)):
        if path:
            folder = str(path.resolve()).replace(",", ",,")
            argv += [
                "-fsdev", f"local,id={tag},path={folder},security_model=none,multidevs=remap",
                "-device", f"virtio-9p-pci,bus=pcie.0,fsdev={tag},mount_tag={tag}",
            ]  # fmt: skip
    return argv


def run(
    command: list[str], share: Path | None, append: str, timeout: float, *, may_reboot: bool = False
) -> int:
    """Run a command as root in a fresh guest, relaying its output and exit status.

    With `may_reboot`, a reboot keeps the disk and runs the command again.
    """
    with tempfile.TemporaryDirectory(prefix="koordlet-vm-") as folder:
        job = Path(folder)
        script = f"{MOUNT},cache=loose share /share && cd /share || exit 125\n" if share else ""
        (job / "command").write_text(f"touch /job/begun\n{script}exec {shlex.join(command)}\n")
        shutil.copy(Path(__file__).with_name("vm-kubelet.sh"), job)
        for name in ("scratch", "slow"):  # /dev/vdb and /dev/vdc, for I/O and swap tests
            with open(job / name, "wb") as disk:
                disk.truncate(1 << 30)
        argv = qemu_command(job, share, append, may_reboot=may_reboot)
        started_s = time.monotonic()
        with (
            open(job / "console", "w+", errors="replace") as console,
            open(job / "qemu", "w+") as log,
            open(job / "stdout", "w+b") as stdout,
            open(job / "stderr", "w+b") as stderr,
            subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as guest,
        ):
            try:
                running = True
                while running and (elapsed_s := time.monotonic() - started_s) < timeout:
                    if elapsed_s > _BOOT_S and not (job / "begun").exists():
                        break
                    time.sleep(0.1)
                    running = guest.poll() is None
                    for source, sink in ((stdout, sys.stdout), (stderr, sys.stderr)):
                        if source.tell() > os.fstat(source.fileno()).st_size:  # it has rebooted
                            source.seek(0)
                        sink.buffer.write(source.read())
                        sink.flush()
            finally:
                guest.kill()
            if (job / "status").exists():
                return int((job / "status").read_text() or 125)
            log.seek(0)
            reason = "timed out" if running else "stopped before the command ended"
            reason = reason if (job / "begun").exists() else "did not boot"
            print(log.read(), console.read()[-4000:], f"guest {reason}", sep="\n", file=sys.stderr)
            return 124 if running else 125


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("build", help="build whatever is not cached yet")
    actions.add_parser("tools", help="only install, with apt, what the build needs")
    runner = actions.add_parser("run", help="run one command in a fresh guest")
    runner.add_argument("--share", type=Path, metavar="DIR", help="mount at /share, start there")
    runner.add_argument("--append", default="", metavar="ARGS", help="extra kernel arguments")
    runner.add_argument("--timeout", type=float, default=900, metavar="SECONDS")
    runner.add_argument("command", nargs="+")
    args = parser.parse_args()
    unwind_on_sigterm()
    if args.action == "tools":
        install_build_tools()
        return 0
    if args.action == "build":
        build()
        return 0
    if args.share and not args.share.is_dir():
        parser.error(f"--share: {args.share} is not a directory")
    return run(args.command, args.share, args.append, args.timeout)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(f"lab: {error}")
