"""Batch work that hurts a service, each kind by its own means, and how much of it gets done."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import programs
from lab.cgroups import PrivateCgroups
from lab.network import congestion_control, shell
from lab.process import eventually
from lab.workloads import loads

CPUS = os.cpu_count() or 1
_FAR_END = "10.9.0.2"

Meter = Callable[[], float]  # a total that grows: CPU seconds, MiB or megabits


@dataclass(frozen=True)
class Place:
    cgroups: PrivateCgroups
    cgroup: str
    network: Path | None = None


def fetch() -> None:
    """Beforehand, or a download would take the place of the first measurement."""
    programs.find_stress_ng()
    programs.find_fio()
    programs.find_iperf3()


@contextmanager
def spinning(place: Place, threads: int = CPUS) -> Iterator[Meter]:
    argv = *programs.find_stress_ng(), "--quiet", "--cpu", threads, "--cpu-method", "int64"
    with loads.program([*argv, "--temp-path", "/tmp"], place.cgroups, place.cgroup):
        yield lambda: loads.cpu_stat(place.cgroups, place.cgroup)["usage_usec"] / 1e6


@contextmanager
def growing(place: Place, mib: int) -> Iterator[None]:
    """It takes that much anonymous memory, and keeps it."""
    argv = *programs.find_stress_ng(), "--quiet", "--vm", 1, "--vm-bytes", f"{mib}m", "--vm-keep"
    more = "--vm-hang", 0, "--vm-method", "write64", "--oomable", "--temp-path", "/tmp"
    with loads.program([*argv, *more], place.cgroups, place.cgroup):
        yield


@contextmanager
def caching(place: Place, path: Path, mib: int) -> Iterator[None]:
    """It reads a file of that size again and again, through the page cache."""
    with path.open("wb") as file:
        file.truncate(mib << 20)
    flags = "--name=cache --thread --rw=read --bs=1m --invalidate=0 --time_based --runtime=1h"
    argv = programs.find_fio(), f"--filename={path}", *flags.split()
    with loads.program(argv, place.cgroups, place.cgroup):
        yield


@contextmanager
def writing(place: Place, directory: Path) -> Iterator[Meter]:
    """Four writers, each with four direct writes of 1 MiB in flight."""
    flags = "--name=flood --thread --numjobs=4 --rw=write --bs=1m --size=64m --direct=1"
    flags += " --ioengine=libaio --iodepth=4 --time_based --runtime=1h --scramble_buffers=0"
    argv = programs.find_fio(), f"--directory={directory}", *flags.split()
    with loads.program(argv, place.cgroups, place.cgroup) as fio:

        def written_mib() -> float:
            figures = dict(map(str.split, Path(f"/proc/{fio.pid}/io").read_text().splitlines()))
            return int(figures["write_bytes:"]) / 2**20

        yield written_mib


@contextmanager
def reading(place: Place, path: Path, ios: int) -> Iterator[None]:
    """It makes so many small direct reads a second, one at a time."""
    flags = "--name=read --thread --rw=randread --bs=4k --size=16m --direct=1 --time_based"
    argv = programs.find_fio(), f"--filename={path}", f"--rate_iops={ios}", "--runtime=1h"
    with loads.program([*argv, *flags.split()], place.cgroups, place.cgroup):
        yield


@contextmanager
def transferring(
    place: Place,
    outside: Path,
    direction: str,
    port: int = 5201,
    mbit: int = 0,
    address: str = _FAR_END,
) -> Iterator[Meter]:
    """Four TCP flows, to or from `address` in the namespace `outside`. `mbit` paces them."""
    iperf3 = *programs.find_iperf3(), "--port", port, "--interval", 0
    flags = "--client", address, "--parallel", 4, "--time", 3600
    client = [*iperf3, *flags, "--congestion", congestion_control().decode()]
    client += ["--fq-rate", f"{mbit / 4}M"] if mbit else []
    client += ["--reverse"] if direction == "ingress" else []
    with loads.program([*iperf3, "--server", "--bind", address], place.cgroups, None, outside):
        eventually(lambda: shell(outside, f"ss -Hltn sport = {port}"), 60, "iperf3 to listen")
        with loads.program(client, place.cgroups, place.cgroup, place.network):
            assert place.network
            counters = place.network.parent.parent / "net/dev"

            def megabits() -> float:
                row = next(line for line in counters.read_text().splitlines() if "eth0:" in line)
                return 8e-6 * int(row.split()[1 if direction == "ingress" else 9])

            yield megabits
