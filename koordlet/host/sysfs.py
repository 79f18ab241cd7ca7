"""The machine's CPUs and memory, from sysfs. Any file but the list of CPUs may be missing."""

import re
from pathlib import Path

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.errors import InputError, RefusedError
from koordlet.api.quantity import format_bytes
from koordlet.host.files import read_number, read_text
from koordlet.model.topology import Cpu, CpuInfo, Topology


def online_cpus(sys_root: Path) -> CpuSet:
    cpus = sys_root / "devices/system/cpu"
    if listed := _read_set(cpus / "online"):
        return listed
    present = (path for path in _numbered(cpus, "cpu").items() if (path[1] / "topology").exists())
    if found := CpuSet.of(cpu for cpu, path in present if read_text(path / "online") != "0"):
        return found
    raise RefusedError(f"cannot read {cpus}/online; set --sys-root-dir")


def read_topology(sys_root: Path) -> Topology:
    system = sys_root / "devices/system"
    node_of = {
        cpu: node
        for node, directory in _numbered(system / "node", "node").items()
        for cpu in _read_set(directory / "cpulist", directory / "cpumap")
    }
    # Ids of cores and caches repeat across sockets and dies, so each is known by its CPUs.
    cores: dict[CpuSet, int] = {}
    caches: dict[CpuSet | int, int] = {}
    cpus = []
    for cpu in online_cpus(sys_root):
        directory = system / f"cpu/cpu{cpu}"
        place = directory / "topology"
        siblings = _read_set(place / "thread_siblings_list", place / "thread_siblings")
        siblings = siblings or _read_set(place / "core_cpus_list") or CpuSet.of([cpu])
        socket = max(read_number(place / "physical_package_id") or 0, 0)
        # A CPU's own link may name a node that is offline, and so has no directory.
        node = node_of[cpu] if cpu in node_of else min(_numbered(directory, "node"), default=0)
        l3 = caches.setdefault(_l3_of(directory) or socket, len(caches))
        cpus.append(Cpu(cpu, cores.setdefault(siblings, len(cores)), socket, node, l3))
    return Topology(tuple(cpus), read_memory(sys_root), _read_set(system / "cpu/isolated"))


def read_memory(sys_root: Path) -> dict[int, dict[str, int]]:
    """Return memory and huge pages by NUMA node.

    Huge pages are subtracted from memory, since no other page can be there.
    """
    nodes = {}
    for node, directory in _numbered(sys_root / "devices/system/node", "node").items():
        pages = {}
        for pool in sorted(directory.glob("hugepages/hugepages-*kB")):
            size = int(re.sub(r"\D", "", pool.name) or 0) * 1024
            pages[keys.HUGEPAGES + format_bytes(size)] = size * (
                read_number(pool / "nr_hugepages") or 0
            )
        total = re.search(r"MemTotal:\s*(\d+) kB", read_text(directory / "meminfo") or "")
        memory = {keys.MEMORY: max(int(total[1]) * 1024 - sum(pages.values()), 0)} if total else {}
        nodes[node] = memory | pages
    return nodes


def read_memory_total(proc_root: Path) -> int:
    total = re.search(r"MemTotal:\s*(\d+) kB", read_text(proc_root / "meminfo") or "")
    return int(total[1]) * 1024 if total else 0


def read_cpu_info(sys_root: Path, proc_root: Path) -> CpuInfo:
    lines = (read_text(proc_root / "cpuinfo") or "").partition("\n\n")[0].splitlines()
    fields = {key.strip(): text.strip() for key, _, text in (line.partition(":") for line in lines)}
    cpus = sys_root / "devices/system/cpu"
    turbo = read_number(cpus / "intel_pstate/no_turbo") == 0 or read_number(cpus / "cpufreq/boost")
    mask = read_text(sys_root / "fs/resctrl/info/L3/cbm_mask") or ""
    return CpuInfo(fields.get("model name", ""), fields.get("vendor_id", ""), bool(turbo), mask)


def _l3_of(cpu: Path) -> CpuSet:
    for cache in reversed(_numbered(cpu / "cache", "index").values()):
        if read_number(cache / "level") == 3:
            return _read_set(cache / "shared_cpu_list", cache / "shared_cpu_map")
    return NO_CPUS


def _numbered(directory: Path, prefix: str) -> dict[int, Path]:
    """Return entries such as node0 and node8, by number."""
    try:
        numbers = (entry.name.removeprefix(prefix) for entry in directory.iterdir())
        return {
            n: directory / f"{prefix}{n}" for n in sorted(int(n) for n in numbers if n.isdecimal())
        }
    except OSError:
        return {}


def _read_set(listing: Path, mask: Path | None = None) -> CpuSet:
    """Read a list file such as "0-3,8", or failing that the matching hexadecimal mask file."""
    try:
        if text := read_text(listing):
            return CpuSet.parse(text)
        return CpuSet(int(((mask and read_text(mask)) or "0").replace(",", ""), 16))
    except (InputError, ValueError):
        return NO_CPUS
