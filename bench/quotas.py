"""One update among 5,000 quotas, up to the answer to whether a pod is admitted."""

import argparse
import random
import time
from collections.abc import Callable, Iterator

from bench import figures
from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord, read_record
from koordlet.cluster.config import QuotaArgs
from koordlet.cluster.quota.manager import QuotaManager
from koordlet.cluster.quota.quota import read_quota
from lab.cluster import fleet

_PODS_EACH = 4  # of 1 to 8 CPUs, where a leaf's min is 4 and the cluster has 8 for each


def amounts(cpus: int) -> dict[str, object]:
    return {keys.CPU: cpus, keys.MEMORY: f"{4 * cpus}Gi"}


def tree(widths: list[int], parent: str = "") -> Iterator[tuple[str, str, int]]:
    """Each quota's name, its parent, and how many leaves are below it."""
    for n in range(widths[0]):
        name = f"{parent or 'q'}-{n}"
        below = list(tree(widths[1:], name)) if widths[1:] else []
        yield name, parent, sum(not leaves for *_, leaves in below)
        yield from below


class Stage:
    """Nearly every quota wants more than its min, so every level has to share by weight."""

    def __init__(self, widths: list[int]) -> None:
        self._chance = random.Random(0)
        self.quota_manager = QuotaManager(QuotaArgs())
        self._shape = {name: (parent, leaves) for name, parent, leaves in tree(widths)}
        self.leaves = [name for name, (_, leaves) in self._shape.items() if not leaves]
        cpus = 8 * len(self.leaves)
        self.quota_manager.add_capacity({keys.CPU: 1000 * cpus, keys.MEMORY: 4 * cpus << 30}, 1)
        for name in self._shape:
            self.edit(name)()
        for name in self.leaves * _PODS_EACH:
            self.arrive(name)()

    def pod(self, name: str) -> PodRecord:
        pod = fleet.pod("p", amounts(self._chance.randint(1, 8)), {keys.QUOTA_NAME: name})
        pod["metadata"]["uid"] = f"{self._chance.getrandbits(64):x}"
        return read_record(pod)

    def arrive(self, name: str) -> Callable[[], None]:
        record = self.pod(name)
        return lambda: self.quota_manager.set_pod(record.uid, record)

    def edit(self, name: str) -> Callable[[], None]:
        parent, leaves = self._shape[name]
        labels = {keys.QUOTA_PARENT: parent, keys.QUOTA_IS_PARENT: str(bool(leaves))}
        most = self._chance.randint(30, 90) * (leaves or 1)
        quota = fleet.quota(name, amounts(4 * (leaves or 1)), amounts(most), labels)
        return lambda: self.quota_manager.set_quota(name, read_quota(quota))

    def time_ms(self, prepare: Callable[[str], Callable[[], None]]) -> float:
        name = self._chance.choice(self.leaves)
        update = prepare(name)
        schedulable = self.pod(name)
        started_s = time.perf_counter()
        update()
        self.quota_manager.objection([schedulable])
        return 1000 * (time.perf_counter() - started_s)


def measure(options: argparse.Namespace) -> None:
    times = {}
    for widths in ([10, 20, 25], [50, 100], [5000]):
        stage = Stage(widths)
        shape = " x ".join(map(str, widths))
        for what, prepare in (("a pod comes", stage.arrive), ("a quota is edited", stage.edit)):
            times[f"{shape}: {what}"] = [stage.time_ms(prepare) for _ in range(options.updates)]
    print(figures.machine())
    figures.show("UPDATE", times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=300)
    figures.run(measure, parser.parse_args())
