"""Batch work that hurts a service, each kind by its own means, and the policy that answers it."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from koordlet.api import keys
from lab import loads
from lab.containerd import Container, Containerd, Resources
from lab.kube_api import Json
from lab.network import Outside

CPUS = os.cpu_count() or 1
PODS_MEMORY = 512 << 20  # what the kubelet lets all pods have together
WIRE_MBIT = 100
BATCH = {keys.BATCH_CPU: str(1000 * CPUS), keys.BATCH_MEMORY: "256Mi"}
# Its pages are used again and again, so the kernel takes them for as hot as the service's.
_REREAD = """
import os
with open("{path}", "rb", buffering=0) as file:
    while True:
        for start in range(0, {size}, 1 << 20):
            for _ in range(3): os.pread(file.fileno(), 1 << 20, start)
"""
_WRITE = """
import mmap, os
file, data = os.open("{path}", os.O_WRONLY | os.O_CREAT | os.O_DIRECT), mmap.mmap(-1, 4 << 20)
while True:
    for start in range(0, 64 << 20, 4 << 20): os.pwrite(file, data, start)
"""


@dataclass(frozen=True)
class Place:
    node: Containerd
    outside: Outside
    home: Path  # on a real disk
    job: Container


Load = Callable[[Place], AbstractContextManager[object]]


@contextmanager
def _python(place: Place, *programs: str) -> Iterator[None]:
    """Beside a spinner for each CPU, which keep the node busy in every case."""
    with ExitStack() as stack:
        for code in (*[loads.SPIN] * CPUS, *programs):
            stack.enter_context(loads.running(code, place.node.cgroups, place.job.cgroup))
        yield


def _reread(place: Place) -> AbstractContextManager[None]:
    with (path := place.home / "large").open("ab") as file:
        file.truncate(2 * PODS_MEMORY)
    return _python(place, _REREAD.format(path=path, size=2 * PODS_MEMORY))


def _write(place: Place) -> AbstractContextManager[None]:
    return _python(place, *(_WRITE.format(path=place.home / f"written{n}") for n in range(4)))


@contextmanager
def _download(place: Place) -> Iterator[None]:
    with _python(place), ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(place.outside.flow(place.job, "ingress"))
        yield


@dataclass(frozen=True)
class Case:
    title: str
    load: Load = _python
    job_requests: Resources = Resources()  # with none it is BestEffort, and has Batch resources
    service_limit: int = 0  # in millicores; alone, the service has none
    route: str = "cached"
    in_bursts: bool = False


CASES = {
    "cpu": Case("CPU, BestEffort"),
    "requests": Case("CPU, with requests", job_requests=Resources(1000 * CPUS)),
    "memory": Case("Memory", _reread),
    "disk": Case("Disk", _write, route="direct"),
    "network": Case("Network", _download),
    "bursts": Case("Bursts, limit 300m", service_limit=300, in_bursts=True),
}


def policy(disk: str) -> Json:
    """One NodeSLO for every case. It has no suppression, which would leave CPU idle."""

    def classed(request: int, **more: Json) -> Json:
        rates = {"enable": True, "ingressRequest": request, "egressRequest": request}
        return {"cpuQOS": {"enable": True}, "networkQOS": rates, **more}

    block = {"name": disk, "type": "device", "ioCfg": {"writeBPS": 8 << 20}}
    return {
        "cpuBurstStrategy": {"policy": "auto", "sharePoolThresholdPercent": 100},
        "systemStrategy": {"totalNetworkBandwidth": f"{WIRE_MBIT * 9 // 10}M"},
        "resourceQOSStrategy": {
            "lsClass": classed(50),
            "beClass": classed(10, blkioQOS={"enable": True, "blocks": [block]}),
        },
    }
