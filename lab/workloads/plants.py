"""Plant a known cause of harm beside a real nginx, so that `koordlet why` can be checked.

nginx and whatever competes for its CPU run on the first CPU. All other neighbours run on the last.
"""

import json
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path

from koordlet.api import keys
from lab.cluster.kubelet import StandaloneKubelet, Workload
from lab.containerd import Container, Resources
from lab.network import Outside, namespace_of
from lab.process import run
from lab.workloads import antagonists, services
from lab.workloads.antagonists import Place
from lab.workloads.colocation import WIRE_MBIT
from lab.workloads.services import Answer, Site

RESOURCES = ("cpu", "memory", "io", "network")
_RATE = 1000  # requests a second
_MEMORY_SITE_FILES = 8192  # 64 MiB
_SMALL_SITE_FILES = 1024
_SPARE_MIB = 60  # under the pods' common limit, once all is calm
_NODES_END = "10.9.0.1"  # Traffic to it never reaches the link.

Load = Callable[[], AbstractContextManager[object]]


class Plant(StrEnum):
    NEIGHBOUR = "one culprit"
    DECOY = "a culprit and a busier decoy"
    TWO = "two culprits"
    OWN_LIMIT = "its own limit, and a decoy"
    NOTHING = "nothing wrong, and a decoy"

    @property
    def culprits(self) -> int:
        return {Plant.NEIGHBOUR: 1, Plant.DECOY: 1, Plant.TWO: 2}.get(self, 0)


@dataclass
class Trial:
    victim: str  # its title
    culprits: list[str] = field(default_factory=list)
    planted_s: float = 0  # on the monotonic clock
    answers: list[Answer] = field(default_factory=list)  # nginx's, once the trial is over


@dataclass
class _Script:
    """What starts while all is calm, and what starts as the plant."""

    early: list[Load] = field(default_factory=list)
    planted: list[Load] = field(default_factory=list)


class Planter:
    def __init__(self, kubelet: StandaloneKubelet, outside: Outside, home: Path, seed: int) -> None:
        """`home` is on a disk."""
        self._kubelet = kubelet
        self._node = kubelet.node
        self._cgroups = kubelet.node.cgroups
        self._outside = outside
        self._home = home
        self._chance = random.Random(seed)
        self._small_site = Site(home / "small", _SMALL_SITE_FILES)
        self._memory_site = Site(home / "large", _MEMORY_SITE_FILES)
        self._count = 0
        cpus = sorted(os.sched_getaffinity(0))
        self._near = cpus[0]
        self._far = cpus[-1]
        antagonists.fetch()
        outside.limit_wire(WIRE_MBIT)

    @contextmanager
    def trial(self, resource: str, plant: Plant, calm_s: float, harm_s: float) -> Iterator[Trial]:
        """Yield after `calm_s` of calm and `harm_s` of the plant. The neighbours have then gone."""
        self._count += 1
        self._kubelet.set_tiers()
        is_capped = (resource, plant) == ("network", Plant.OWN_LIMIT)
        notes = {keys.NETWORK_QOS: json.dumps({"egressLimit": "8M"})} if is_capped else {}
        site = self._memory_site if resource == "memory" else self._small_site
        route = "direct" if resource == "io" else "cached"
        with ExitStack() as serving, ExitStack() as neighbours:
            web = self._pod(serving, "web", "LS", 200, notes)
            trial = Trial(_title(web))
            with _on_cpu(self._near):
                endpoint = serving.enter_context(services.nginx(self._node, web, site, route))
            culprits = [self._culprit(neighbours, resource, n) for n in range(plant.culprits)]
            trial.culprits = list(map(_title, culprits))
            script = _Script()
            if plant not in (Plant.NEIGHBOUR, Plant.TWO):
                self._add_decoy(script, resource, plant, self._pod(neighbours, "decoy", "BE", 0))
            for number, culprit in enumerate(culprits):
                script.planted.append(self._harm(resource, self._place(culprit), number, plant))

            self._start(script.early, neighbours)
            network = self._outside.network
            with services.asking(network, endpoint, _RATE, calm_s + harm_s) as trial.answers:
                time.sleep(calm_s)
                trial.planted_s = time.monotonic()
                if plant is Plant.OWN_LIMIT:
                    self._limit(resource, web)
                elif resource == "memory" and plant.culprits:
                    used = self._cgroups.pick("memory.usage_in_bytes", "memory.current")
                    pods = int(self._cgroups.read(f"{self._cgroups.root}/kubepods", used))
                    self._kubelet.set_tiers(pods + (_SPARE_MIB << 20))
                self._start(script.planted, neighbours)
                time.sleep(max(trial.planted_s + harm_s - time.monotonic(), 0))
                neighbours.close()
            yield trial

    # --- Pods ---

    def _pod(
        self,
        stack: ExitStack,
        role: str,
        qos: str,
        millis: int,
        notes: dict[str, str] | None = None,
    ) -> Container:
        name = f"{role}-{self._count}"
        workload = Workload(
            name, qos, Resources(millis), annotations=notes or {}, host_network=False
        )
        (container,) = self._kubelet.run(workload)
        stack.callback(self._kubelet.remove, container)
        return container

    def _culprit(self, stack: ExitStack, resource: str, number: int) -> Container:
        """A culprit on the CPU is a service. Batch work has the least weight, and would be none."""
        qos = "LS" if resource == "cpu" else self._chance.choice(("LS", "BE"))
        millis = self._chance.randint(500, 2000) if qos == "LS" else 0
        return self._pod(stack, f"job{number}", qos, millis)

    def _place(self, container: Container) -> Place:
        return Place(self._cgroups, container.cgroup, namespace_of(self._node, container))

    def _start(self, work: list[Load], stack: ExitStack) -> None:
        with _on_cpu(self._far):
            for load in work:
                stack.enter_context(load())

    # --- Causes ---

    def _harm(self, resource: str, place: Place, number: int, plant: Plant) -> Load:
        chance = self._chance
        if resource == "cpu":
            threads = chance.randint(1, 3)
            return lambda: self._spinning_near(place, threads)
        if resource == "memory":
            mib = (_SPARE_MIB + chance.randint(25, 45)) // plant.culprits
            return lambda: antagonists.growing(place, mib - 4)  # stress-ng itself takes the rest
        if resource == "io":
            (directory := self._home / f"flood{number}").mkdir(exist_ok=True)
            return lambda: antagonists.writing(place, directory)
        way = chance.choice(("ingress", "egress"))
        return lambda: antagonists.transferring(place, self._outside.network, way, 5201 + number)

    @contextmanager
    def _spinning_near(self, place: Place, threads: int) -> Iterator[None]:
        with ExitStack() as stack:
            with _on_cpu(self._near):
                stack.enter_context(antagonists.spinning(place, threads))
            yield

    def _add_decoy(self, script: _Script, resource: str, plant: Plant, decoy: Container) -> None:
        """Add a neighbour that is busier than any culprit, and that does not hurt nginx.

        Half of them start along with the plant, where that leaves them harmless.
        """
        place = self._place(decoy)
        is_late = self._chance.random() < 0.5
        load: Load
        if resource == "cpu":
            load = partial(antagonists.spinning, place, 2)
        elif resource == "memory":
            is_late = is_late and not plant.culprits  # Under a common limit, it would be one.
            load = partial(antagonists.growing, place, 250)
        elif resource == "io" and is_late:  # It reads gigabytes a second, from the page cache.
            load = partial(antagonists.caching, place, self._home / "cached", 32)
        elif resource == "io":
            load = partial(antagonists.reading, place, self._home / "read", 2000)
        else:
            flows = self._node.network, "egress", 5210, 4 * WIRE_MBIT, _NODES_END
            load = partial(antagonists.transferring, place, *flows)
        (script.planted if is_late else script.early).append(load)

    def _limit(self, resource: str, web: Container) -> None:
        """Set a limit that nginx runs into. The network's is an annotation, set at its start."""
        cgroups = self._cgroups
        if resource == "cpu":
            cgroups.set_quota_us(web.cgroup, self._chance.randint(4000, 8000))
        elif resource == "memory":
            name = cgroups.pick("memory.limit_in_bytes", "memory.max")
            cgroups.write(web.cgroup, name, self._chance.randint(30, 45) << 20)
        elif resource == "io":
            device = run("findmnt", "-nvo", "SOURCE", "-T", self._home).strip()
            disk = run("lsblk", "--inverse", "-lno", "MAJ:MIN", device).split()[-1]
            name = cgroups.pick("blkio.throttle.read_iops_device", "io.max")
            ios = self._chance.randint(300, 700)
            cgroups.write(web.cgroup, name, f"{disk} {cgroups.pick('', 'riops=')}{ios}")


def _title(container: Container) -> str:
    return f"default/{container.pod.name}"


@contextmanager
def _on_cpu(cpu: int) -> Iterator[None]:
    """Programs that start in the block inherit this CPU."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
