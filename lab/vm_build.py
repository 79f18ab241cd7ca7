"""Build the guest's emulator, disk and kernel, each once for each distinct set of inputs."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from lab import downloads
from lab.process import LabError, UnavailableError, run

CACHE = downloads.CACHE / "vm"
_BUILD_TOOLS = [
    "mmdebstrap",
    "e2fsprogs",
    "gcc",
    "make",
    "flex",
    "bison",
    "bc",
    "libelf-dev",
    "xz-utils",
]
SUITE = "trixie"
KERNEL_SOURCE = "linux-source-6.12"

# Debian's kernels lack SCHED_CORE and IDLE_PAGE_TRACKING, so we build our own: everything
# off except this list, and no modules, hence no initramfs.
# JUMP_LABEL must stay off. With it the kernel patches its own code, as when the first CPU quota is
# set. An emulated CPU can then run a stale copy, and the guest panics with "Oops: int3".
KERNEL_OPTIONS = [
    "64BIT",
    "SMP",
    "NUMA",
    "ACPI",
    "X86_64_ACPI_NUMA",
    "SCHED_MC",
    "SCHED_CORE",
    "X86_CPU_RESCTRL",
    "HIGH_RES_TIMERS",
    "NO_HZ_IDLE",
    "PCI",
    "PCI_MSI",
    "PCI_IOV",
    "PCI_MMCONFIG",
    "PCIEPORTBUS",
    "DMI",
    "DMIID",
    "RTC_CLASS",
    "RTC_HCTOSYS",
    "RTC_DRV_CMOS",
    "BINFMT_ELF",
    "BINFMT_SCRIPT",
    "SYSVIPC",
    "POSIX_MQUEUE",
    "KEYS",
    "SECCOMP",
    "SECCOMP_FILTER",
    "BPF_SYSCALL",
    "BPF_JIT",
    "IKCONFIG",
    "IKCONFIG_PROC",
    "CROSS_MEMORY_ATTACH",
    "CHECKPOINT_RESTORE",
    "UTS_NS",
    "IPC_NS",
    "USER_NS",
    "PID_NS",
    "NET_NS",
    "TIME_NS",
    "CGROUPS",
    "MEMCG",
    "MEMCG_V1",
    "CPUSETS",
    "CPUSETS_V1",
    "PROC_PID_CPUSET",
    "CGROUP_SCHED",
    "FAIR_GROUP_SCHED",
    "CFS_BANDWIDTH",
    "CGROUP_PIDS",
    "CGROUP_RDMA",
    "CGROUP_FREEZER",
    "CGROUP_HUGETLB",
    "CGROUP_DEVICE",
    "CGROUP_CPUACCT",
    "CGROUP_PERF",
    "CGROUP_BPF",
    "CGROUP_MISC",
    "CGROUP_NET_CLASSID",
    "PSI",
    "SCHEDSTATS",
    "TASKSTATS",
    "TASK_DELAY_ACCT",
    "TASK_XACCT",
    "TASK_IO_ACCOUNTING",
    "SWAP",
    "COMPACTION",
    "MIGRATION",
    "TRANSPARENT_HUGEPAGE",
    "TRANSPARENT_HUGEPAGE_MADVISE",
    "HUGETLBFS",
    "IDLE_PAGE_TRACKING",
    "DAMON",
    "DAMON_VADDR",
    "DAMON_PADDR",
    "DAMON_SYSFS",
    "LRU_GEN",
    "LRU_GEN_ENABLED",
    "BLK_CGROUP",
    "BLK_DEV_THROTTLING",
    "BLK_CGROUP_IOCOST",
    "BLK_CGROUP_IOLATENCY",
    "BLK_DEV",
    "BLK_DEV_LOOP",
    "BLK_DEV_WRITE_MOUNTED",
    "VIRTIO_MENU",
    "VIRTIO_PCI",
    "VIRTIO_BLK",
    "VIRTIO_CONSOLE",
    "SERIAL_8250",
    "SERIAL_8250_CONSOLE",
    "DEVTMPFS",
    "DEVTMPFS_MOUNT",
    "EXT4_FS",
    "EXT4_FS_SECURITY",
    "OVERLAY_FS",
    "TMPFS",
    "TMPFS_XATTR",
    "TMPFS_POSIX_ACL",
    "INOTIFY_USER",
    "AUTOFS_FS",
    "DEBUG_FS",
    "DEBUG_FS_ALLOW_ALL",
    "NETWORK_FILESYSTEMS",
    "9P_FS",
    "NET_9P",
    "NET_9P_VIRTIO",
    "NET",
    "UNIX",
    "PACKET",
    "INET",
    "IPV6",
    "BRIDGE",
    "NETDEVICES",
    "NET_CORE",
    "VETH",
    "DUMMY",
    "IFB",
    "NET_SCHED",
    "NET_SCH_HTB",
    "NET_SCH_FQ",
    "NET_SCH_FQ_CODEL",
    "NET_SCH_TBF",
    "NET_SCH_PRIO",
    "NET_SCH_INGRESS",
    "NET_CLS_U32",
    "NET_CLS_FW",
    "NET_CLS_FLOWER",
    "NET_CLS_CGROUP",
    "NET_CLS_BPF",
    "NET_CLS_MATCHALL",
    "NET_CLS_ACT",
    "NET_ACT_MIRRED",
    "NET_ACT_POLICE",
    "NET_ACT_SKBEDIT",
    "NET_ACT_GACT",
    "NETFILTER",
    "NETFILTER_ADVANCED",
    "NF_TABLES",
    "NF_TABLES_INET",
    "NFT_SOCKET",
    "NETFILTER_INGRESS",
    "NETFILTER_EGRESS",
    "NF_TABLES_NETDEV",
    "NFT_FWD_NETDEV",
    "ETHERNET",
    "NET_VENDOR_INTEL",
    "IGB",
    "IGBVF",
    "INFINIBAND",
    "INFINIBAND_USER_ACCESS",
    "INFINIBAND_ADDR_TRANS",
    "RDMA_RXE",
    "UNWINDER_FRAME_POINTER",
]

# Before version 11, QEMU can look a device up in a memory map that another CPU has just replaced.
# That breaks a boot now and then, as with "iotlb_to_section: Assertion failed".
QEMU_SUITE = "sid"
QEMU_PACKAGES = ["qemu-system-x86"]
CONDA_PACKAGES = [f"kubernetes-{part}=1.34.3" for part in ("node", "server", "client")] + ["etcd"]
CONDA_PROGRAMS = ["etcd", "kubectl", "kubelet"]
CONDA_PROGRAMS += (f"kube-{part}" for part in ("apiserver", "controller-manager", "scheduler"))
GUEST_PACKAGES = [
    "systemd",
    "systemd-sysv",
    "dbus",
    "procps",
    "python3",
    "python3-venv",
    "python3-pytest",
    "containerd",
    "runc",
    "containernetworking-plugins",
    "iproute2",
    "nftables",
    "ibverbs-utils",
    "ibverbs-providers",
    "iperf3",
    "busybox-static",
    "stress-ng",
    "numactl",
    "pciutils",
    "e2fsprogs",
    "curl",
    "openssl",
]

MOUNT = "mount --mkdir -t 9p -o trans=virtio,msize=512000"
GUEST_FILES = {
    "etc/hostname": "lab\n",
    "etc/hosts": "127.0.0.1 localhost lab\n",
    "etc/resolv.conf": "",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    # The boot target: nothing starts but this unit and what it depends on.
    "etc/systemd/system/job.service": f"""\
[Unit]
Wants=dbus.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Environment=HOME=/root LANG=C.UTF-8
OOMPolicy=continue
KillSignal=SIGKILL
TasksMax=infinity
ExecStartPre={MOUNT} job /job
ExecStart=sh -c 'sh /job/command >/job/stdout 2>/job/stderr; echo $$? >/job/status'
""",
}


def call(*argv: str | Path) -> None:
    subprocess.run(argv, check=True, stdout=sys.stderr)


def bootstrap(target: Path, variant: str, packages: list[str], suite: str = SUITE) -> None:
    # mmdebstrap ignores this machine's apt settings. One behind a snapshot mirror needs this one.
    expiry = run("apt-config", "dump", "Acquire::Check-Valid-Until").splitlines()
    call(
        "mmdebstrap", f"--variant={variant}", "--include=" + ",".join(packages),
        *(f"--aptopt={setting}" for setting in expiry),
        "--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
        "--dpkgopt=force-unsafe-io", suite, target, downloads.debian_mirror(),
    )  # fmt: skip


def build_kernel(out: Path, work: Path) -> None:
    bootstrap(work / "deb", "extract", [KERNEL_SOURCE])
    call("tar", "-C", work, "-xf", work / f"deb/usr/src/{KERNEL_SOURCE}.tar.xz")
    source = work / KERNEL_SOURCE
    wanted = [f"CONFIG_{name}=y" for name in KERNEL_OPTIONS]
    (work / "wanted").write_text("\n".join(wanted) + "\n")
    call("make", "-sC", source, f"KCONFIG_ALLCONFIG={work / 'wanted'}", "allnoconfig")
    # Kconfig silently drops an option whose dependencies are off.
    if dropped := set(wanted) - set((source / ".config").read_text().splitlines()):
        raise LabError(f"the kernel refused these options: {sorted(dropped)}")
    call("make", "-sC", source, f"-j{os.cpu_count()}", "bzImage")
    shutil.copy(source / "arch/x86/boot/bzImage", out)


def build_qemu(out: Path, work: Path) -> None:
    # Unpacked with its own C library, not installed, since it is from another suite.
    bootstrap(out, "extract", QEMU_PACKAGES, QEMU_SUITE)


def build_disk(out: Path, work: Path) -> None:
    root = work / "root"
    conda = work / "conda"
    bootstrap(root, "apt", GUEST_PACKAGES)
    downloads.conda_install(conda, *CONDA_PACKAGES)
    for name in CONDA_PROGRAMS:
        shutil.copy(conda / "bin" / name, root / "usr/local/bin")
    for path, text in GUEST_FILES.items():
        (root / path).write_text(text)
    call("mke2fs", "-qt", "ext4", "-E", "lazy_itable_init=0", "-d", root, out, "4G")


@cache
def install_build_tools() -> None:
    if os.geteuid() != 0 or platform.machine() != "x86_64":
        raise UnavailableError("building the guest needs root on an x86-64 machine")
    downloads.debian_mirror()
    downloads.require_micromamba()
    downloads.apt_install(*_BUILD_TOOLS)


def cached(builder: Callable[[Path, Path], None], *inputs: object) -> Path:
    """Run a build step once for each distinct set of inputs, and return what it made."""
    digest = hashlib.sha256(repr((SUITE, inputs)).encode()).hexdigest()[:12]
    result = CACHE / f"{builder.__name__.removeprefix('build_')}-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{result}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not result.exists():
            install_build_tools()
            started = time.monotonic()
            print(f"building {result.name}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                os.chmod(work, 0o755)  # apt downloads as an unprivileged user
                builder(Path(work, "out"), Path(work))
                Path(work, "out").rename(result)
            print(f"built {result.name} in {time.monotonic() - started:.0f} s", file=sys.stderr)
    return result


def build() -> tuple[Path, Path, Path]:
    return (
        cached(build_qemu, QEMU_PACKAGES, QEMU_SUITE),
        cached(build_disk, GUEST_PACKAGES, CONDA_PACKAGES, CONDA_PROGRAMS, GUEST_FILES),
        cached(build_kernel, KERNEL_SOURCE, KERNEL_OPTIONS),
    )
