"""Services and batch work on one lab node, and what each of them gets."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from koordlet.api import keys
from lab.cluster.kubelet import StandaloneKubelet, Workload
from lab.containerd import Container, Resources
from lab.network import Outside, namespace_of
from lab.workloads import antagonists, services
from lab.workloads.antagonists import CPUS, Meter, Place
from lab.workloads.services import Answer, Endpoint, Site

RATE = 1000  # requests a second, to each service
WIRE_MBIT = 100
PODS_MIB = 512  # what the kubelet lets all pods have together
# Below the lab's root cgroup. Other services may come into system.slice at any time.
HOST_UNITS = {"own slice": "batch.slice/job.service", "system.slice": "system.slice/job.service"}
CPU = "CPUs"
MEMORY = "MiB held"
DISK = "MiB/s"
INGRESS = "Mbit/s in"
EGRESS = "Mbit/s out"
_RELEASED_S = 7  # after services fall idle
_BATCH = {keys.BATCH_CPU: str(1000 * CPUS)}
_MEMORY_JOBS_MIB = (180, 100, 180)  # together, they leave a third of the site in the page cache


@dataclass(frozen=True)
class Case:
    """Batch work spins on every CPU in every case, which keeps the node busy."""

    title: str
    spins_as: str = "BestEffort"  # or "Burstable", or one of HOST_UNITS
    harms: tuple[str, ...] = ()


CASES = {
    "cpu": Case("CPU, BestEffort"),
    "requests": Case("CPU, with requests", "Burstable"),
    "host": Case("CPU, on the host", "own slice"),
    "system": Case("CPU, in system.slice", "system.slice"),
    "memory": Case("Memory", harms=(MEMORY,)),
    "ingress": Case("Network, in", harms=(INGRESS,)),
    "egress": Case("Network, out", harms=(EGRESS,)),
    "disk": Case("Disk", harms=(DISK,)),
    "all": Case("All at once", "Burstable", (MEMORY, DISK, INGRESS, EGRESS)),
}


@dataclass(frozen=True)
class Outcome:
    answers: Mapping[str, Sequence[Answer]]  # by service
    started_s: float  # when the batch work began
    settled_s: float  # from when its work was counted
    work: Mapping[str, float]  # by its unit
    busy_percent: float  # of the node's CPUs

    def latencies_ms(self, service: str) -> list[float]:
        return [one.took_ms for one in self.answers[service] if one.due_s >= self.settled_s]


def keep_files_in_memory() -> None:
    """The lab's own. etcd and containerd would flush the disk that is being measured."""
    if "TMPDIR" not in os.environ and not os.statvfs("/dev/shm").f_flag & os.ST_NOEXEC:
        tempfile.tempdir = "/dev/shm"


def cpu_ticks() -> list[int]:
    """The machine's, in the order of /proc/stat; the last is steal."""
    return [int(ticks) for ticks in Path("/proc/stat").read_text().split()[1:9]]


def busy_percent(since: Sequence[int]) -> float:
    """Of the time that the hypervisor left."""
    *spent, _ = (now - then for now, then in zip(cpu_ticks(), since, strict=True))
    return 100 - 100 * sum(spent[3:5]) / max(sum(spent), 1)  # idle, and idle waiting for a disk


def _rates(meters: Mapping[str, Meter], seconds: float) -> dict[str, float]:
    before = {unit: read() for unit, read in meters.items()}
    started_s = time.monotonic()
    time.sleep(seconds)
    elapsed_s = time.monotonic() - started_s
    return {unit: (read() - before[unit]) / elapsed_s for unit, read in meters.items()}


class Stage:
    def __init__(self, kubelet: StandaloneKubelet, outside: Outside, site: Site) -> None:
        self.kubelet = kubelet
        self._outside = outside
        self._site = site
        self._node = kubelet.node
        self._cgroups = kubelet.node.cgroups
        # Called with the cgroup that floods the disk, before it does.
        self.on_disk_job: Callable[[str], None] = lambda cgroup: None
        antagonists.fetch()
        for unit in HOST_UNITS.values():
            self._cgroups.create(f"{self._cgroups.root}/{unit}", accounting=True)
        kubelet.set_tiers(PODS_MIB << 20)
        outside.limit_wire(WIRE_MBIT)

    def host_applications(self, *, has_own_root: bool = False) -> list[dict[str, object]]:
        """All that an operator says: which of the host's work is batch."""
        parent = "" if has_own_root else self._cgroups.root
        paths = [{"parentDir": parent, "relativePath": unit} for unit in HOST_UNITS.values()]
        return [
            {"name": f"job{n}", "qos": "BE", "cgroupPath": {"base": "CgroupRoot", **path}}
            for n, path in enumerate(paths)
        ]

    def run_as_a_unit(self, pid: int) -> None:
        """A daemon then competes with pods as it would under systemd."""
        self._cgroups.create(unit := f"{self._cgroups.root}/system.slice/daemon.service")
        self._cgroups.put_process(unit, pid)

    @contextmanager
    def serving(self, case: Case, names: Sequence[str]) -> Iterator[dict[str, Endpoint]]:
        """nginx is Burstable, and Valkey is Guaranteed."""
        endpoints = {}
        with ExitStack() as stack:
            if "nginx" in names:
                web = self._run(
                    stack, Workload("nginx", "LS", Resources(500, 0, 192 << 20), host_network=False)
                )
                route = "direct" if DISK in case.harms else "cached"
                nginx = services.nginx(self._node, web, self._site, route)
                endpoints["nginx"] = stack.enter_context(nginx)
            if "valkey" in names:
                own = Resources(500, 500, 64 << 20)
                store = self._run(stack, Workload("valkey", "LS", own, host_network=False))
                endpoints["valkey"] = stack.enter_context(services.valkey(self._node, store))
            yield endpoints

    def measure(
        self,
        case: Case | None,
        endpoints: Mapping[str, Endpoint],
        times_s: tuple[float, float, float],
    ) -> Outcome:
        """The times are the services' alone, then for settling, and then for measuring."""
        before_s, settle_s, measure_s = times_s
        with ExitStack() as batch:
            places = self._start_pods(case, batch) if case else {}
            with ExitStack() as load:
                answers = {
                    name: load.enter_context(
                        services.asking(self._outside.network, one, RATE, sum(times_s) + 0.3)
                    )
                    for name, one in endpoints.items()
                }
                time.sleep(before_s)
                started_s = time.monotonic()
                meters = self._start_work(places, batch)
                time.sleep(max(started_s + settle_s - time.monotonic(), 0))
                settled_s = time.monotonic()
                ticks = cpu_ticks()
                work = _rates(meters, measure_s)
                busy = busy_percent(ticks)
                if MEMORY in places:
                    work[MEMORY] = sum(map(self._held_mib, places[MEMORY]))
        return Outcome(answers, started_s, settled_s, work, busy)

    @contextmanager
    def working(self, case: Case) -> Iterator[None]:
        """Only the batch work."""
        with ExitStack() as stack:
            self._start_work(self._start_pods(case, stack), stack)
            yield

    def measure_at_rest(self, seconds: float) -> dict[str, float]:
        """What batch work gets of each resource, once services that it has hurt fall idle."""
        work: dict[str, float] = {}
        for harms in ((), (DISK,), (INGRESS,), (EGRESS,)):
            case = Case("", harms=harms)
            with self.serving(case, ["nginx"]) as endpoints, ExitStack() as batch:
                places = self._start_pods(case, batch)
                unit = harms[0] if harms else CPU
                with services.asking(self._outside.network, endpoints["nginx"], RATE, 3):
                    time.sleep(1)
                    meters = self._start_work({unit: places[unit]}, batch)
                time.sleep(_RELEASED_S)
                work |= _rates(meters, seconds / 2)
        with self.serving(Case("", harms=(DISK,)), ["nginx"]), ExitStack() as batch:  # no cache
            (place, *_) = self._start_pods(Case("", harms=(MEMORY,)), batch)[MEMORY]
            batch.enter_context(antagonists.caching(place, self._site.home / "large", PODS_MIB))
            time.sleep(3)
            return work | {MEMORY: self._held_mib(place)}

    def _run(self, stack: ExitStack, workload: Workload) -> Container:
        (container,) = self.kubelet.run(workload)
        stack.callback(self.kubelet.remove, container)
        return container

    def _start_pods(self, case: Case, stack: ExitStack) -> dict[str, list[Place]]:
        """Each kind of work has a pod of its own, so that an eviction ends only one kind."""

        def pod(name: str, resources: Resources = Resources()) -> Place:
            extended = {} if resources.cpu_request else _BATCH
            job = self._run(stack, Workload(name, "BE", resources, extended, host_network=False))
            return Place(self._cgroups, job.cgroup, namespace_of(self._node, job))

        if unit := HOST_UNITS.get(case.spins_as):
            places = {CPU: [Place(self._cgroups, f"{self._cgroups.root}/{unit}")]}
        else:
            requests = Resources(1000 * CPUS if case.spins_as == "Burstable" else 0)
            places = {CPU: [pod("spinner", requests)]}
        for number, harm in enumerate(case.harms):
            count = len(_MEMORY_JOBS_MIB) if harm == MEMORY else 1
            places[harm] = [pod(f"job{number}-{n}") for n in range(count)]
        for place in places.get(DISK, ()):
            self.on_disk_job(place.cgroup)
        return places

    def _start_work(self, places: Mapping[str, list[Place]], stack: ExitStack) -> dict[str, Meter]:
        meters = {}
        outside = self._outside.network
        for unit, own in places.items():
            if unit == MEMORY:
                for place, mib in zip(own, _MEMORY_JOBS_MIB, strict=True):
                    stack.enter_context(antagonists.growing(place, mib))
            elif unit == CPU:
                meters[unit] = stack.enter_context(antagonists.spinning(own[0]))
            elif unit == DISK:
                meters[unit] = stack.enter_context(antagonists.writing(own[0], self._site.home))
            else:
                way, port = ("ingress", 5201) if unit == INGRESS else ("egress", 5202)
                flows = antagonists.transferring(own[0], outside, way, port)
                meters[unit] = stack.enter_context(flows)
        return meters

    def _held_mib(self, place: Place) -> float:
        """An evicted job's cgroup is gone."""
        name = self._cgroups.pick("memory.usage_in_bytes", "memory.current")
        file = self._cgroups.file(place.cgroup, name)
        return int(file.read_text()) / 2**20 if file.exists() else 0
