"""Pods come and go while the daemon, containerd and the API server are killed, and the disk fills.

KOORDLET_SOAK_PODS sets how many, and KOORDLET_SOAK_SEED their order and the faults'.
"""

import os
import random
import re
import threading
import time
from collections import Counter, deque
from functools import reduce
from operator import and_

import pytest

from lab import small_disk
from lab.cluster.kube_api import KubeApi
from lab.cluster.kubelet import NODE, Kubelet, Workload
from lab.containerd import Resources
from tests.support.containers import has_least_weight, limits
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.pods import MI
from tests.support.policies import ON, held_to
from tests.support.waiting import becomes

PODS = int(os.environ.get("KOORDLET_SOAK_PODS", "60"))
SEED = int(os.environ.get("KOORDLET_SOAK_SEED", "0"))
AT_ONCE = 6
GPUS = 6
BOUND_AHEAD = 8
BATCH = {"kubernetes.io/batch-cpu": "100", "kubernetes.io/batch-memory": "32Mi"}
KINDS = {
    "job": ("BE", Resources(), BATCH),
    "web": ("LS", Resources(100, 300), {}),
    "gpu": ("LS", Resources(100), {"nvidia.com/gpu": "1"}),
    "db": ("LSR", Resources(1000, 1000, 64 * MI), {}),
}
POLICIES = [
    {},
    {"resourceUsedThresholdWithBE": held_to(50), "cpuBurstStrategy": {"policy": "auto"}},
    {"resourceUsedThresholdWithBE": held_to(50, "cpuset")},
    {"resourceQOSStrategy": {"beClass": {"cpuQOS": ON}, "lsClass": {"cpuQOS": ON}}},
]


class Soak:
    def __init__(self, kubelet, daemon, disk):
        self.kubelet = kubelet
        self.node = kubelet.node
        self.daemon = daemon
        self.disk = disk
        self.chance = random.Random(SEED)
        self.done = Counter()
        self.bound = deque()
        self.live = deque()
        self.ended = []
        self.cards = {}  # what each live container was given, by its pod's name

    # --- Pods ---

    def catch_up_with_the_api_server(self):
        while self.ended:
            self.kubelet.forget(self.ended.pop())
        while len(self.bound) < BOUND_AHEAD:
            number = self.done["bound"] = self.done["bound"] + 1
            # Only one CPU is spare, so pinned pods must not overlap.
            kind = self.chance.choice(["job", "web", "gpu", "gpu"] if number % 8 else ["db"])
            workload = Workload(f"{kind}-{number}", *KINDS[kind])
            self.bound.append((workload, self.kubelet.bind(workload)))

    def turn_over(self, count=1, *, has_api=True):
        """A start that fails raises. There is always just enough for a pod that is let in."""
        for _ in range(count):
            if has_api:
                self.catch_up_with_the_api_server()
            if len(self.live) == AT_ONCE:
                self.end_oldest()
            (new,) = self.kubelet.start(*self.bound.popleft())
            self.live.append(new)
            self.done["pods"] += 1
            env = self.node.inspect(new)["runtimeSpec"]["process"]["env"]
            given = dict(one.split("=", 1) for one in env).get("NVIDIA_VISIBLE_DEVICES", "")
            if given.isdecimal():
                assert given not in self.cards.values(), f"{new.pod.name}, beside {self.cards}"
                self.cards[new.pod.name] = given
                self.done["cards given"] += 1

    def end_oldest(self):
        """In the kubelet's order. containerd 2.1 can deadlock if any plugin registers while it
        removes a sandbox that still has containers."""
        container = self.live.popleft()
        self.node.stop(pod := container.pod)
        self.node.remove(container)
        self.node.remove(pod)
        self.ended.append(pod.name)
        self.cards.pop(pod.name, None)

    # --- Faults ---

    def kill_the_daemon(self):
        """At any moment of a pod's start, and back at any moment of another's."""
        killer = threading.Timer(self.chance.uniform(0, 0.5), self.daemon.kill)
        killer.start()
        self.turn_over(self.chance.randint(1, 2))
        killer.join()
        self.daemon.start(ready=False)

    def kill_containerd(self):
        self.node.restart(crash=True)

    def kill_the_api_server(self):
        self.catch_up_with_the_api_server()
        self.kubelet.api.kill()
        self.turn_over(self.chance.randint(2, BOUND_AHEAD), has_api=False)
        self.kubelet.api.start()

    def change_the_policy(self):
        self.kubelet.set_policy(self.chance.choice(POLICIES))

    def fill_the_disk(self):
        small_disk.fill(self.disk)
        self.change_the_policy()
        self.turn_over(2)
        self.kill_the_daemon()
        self.turn_over(2)
        small_disk.make_room(self.disk)

    def storm(self, pods, faults):
        """Each fault comes at least once."""
        goal = self.done["pods"] + pods
        due = []
        while due or self.done["pods"] < goal:
            due = due or self.chance.sample(faults, len(faults))
            self.done[(fault := due.pop()).__name__] += 1
            fault()
            self.turn_over(self.chance.randint(1, 2 + pods // 100))
        self.check_convergence()

    # --- Judging ---

    def check_convergence(self):
        cgroups = self.node.cgroups
        self.kubelet.set_policy({})
        becomes(lambda: self.daemon.get("/readyz"), (200, "ok\n"), timeout_s=60)
        by_kind = {kind: [c for c in self.live if c.pod.name.startswith(kind)] for kind in KINDS}
        for kind, wanted in (("job", (10_000, 32 * MI)), ("web", (30_000, None))):
            own = by_kind[kind]
            becomes(lambda own=own: [limits(cgroups, one) for one in own], [wanted] * len(own), 30)
        for db in by_kind["db"]:
            becomes(lambda db=db: cgroups.cpus(db.cgroup).isdecimal(), True)
        holders = len(by_kind["db"]) + len(by_kind["gpu"])
        becomes(lambda: self.daemon.metric("koordlet_allocated_pods"), holders)

    def footprint(self, residents):
        while self.live:
            self.end_oldest()
        self.catch_up_with_the_api_server()
        names = {"", *(one.pod.name for one in residents)}
        becomes(lambda: {s.labels.get("pod_name", "") for s in self.daemon.scrape().samples}, names)
        homes = tuple(one.pod.cgroup for one in residents)

        def of_ended_pods():
            held = (one for one in self.daemon.descriptors() if "/pod" in one)
            return [one for one in held if not any(home in one for home in homes)]

        becomes(of_ended_pods, [], timeout_s=30)
        glimpses = []
        for _ in range(20):  # some are open only for a pass, and a leak would be in every look
            glimpses.append(Counter(re.sub(r"\d+", "", one) for one in self.daemon.descriptors()))
            time.sleep(0.1)
        seen = self.daemon.scrape()
        return {
            "descriptors": reduce(and_, glimpses),
            "series": sum("_bucket" not in sample.name for sample in seen.samples),
            "memory": seen.get("process_resident_memory_bytes") / MI,
        }


@pytest.fixture
def kubelet(node):
    with KubeApi() as api, Kubelet(api, node) as kubelet:
        yield kubelet


@pytest.fixture
def disk(node):
    with small_disk.small_disk(node.root / "disk", mib=32) as disk:
        yield disk


@pytest.mark.parametrize("version", ["2"])
@pytest.mark.usefixtures("cpus")
def test_soak(kubelet, disk, stopped, cgroups):
    def values():
        kubelet.weigh_tiers()  # for the pods that are left
        own = [cgroup for one in residents for cgroup in (one.cgroup, one.pod.cgroup)]
        own += map(os.path.dirname, own[1::2])
        reads = cgroups.weight, cgroups.quota_us, cgroups.memory_limit, cgroups.cpus
        return {cgroup: [read(cgroup) for read in reads] for cgroup in own}

    FakeDriver(stopped.home / "driver").install(GPUS)
    residents = [kubelet.run(Workload(f"old-{kind}", *KINDS[kind]))[0] for kind in ("job", "web")]
    untouched = values()
    for cgroup in (residents[0].cgroup, residents[0].pod.cgroup):
        untouched[cgroup][1:3] = 10_000, 32 * MI  # the job's own limits, which `reset` keeps
    stopped.flags += [f"--state-dir={disk}/state", f"--kubeconfig={kubelet.api.kubeconfig}"]
    stopped.flags += [f"--node-name={NODE}", "--reconcile-interval=2s", "--detail-interval=1s"]
    soak = Soak(kubelet, stopped.start(), disk)
    spared = [soak.kill_containerd, soak.change_the_policy, soak.change_the_policy]
    fatal = [soak.kill_the_daemon, soak.kill_the_daemon, soak.fill_the_disk]

    soak.storm(PODS // 2, [*spared, *fatal] * (1 + PODS // 1000) + [soak.kill_the_api_server])
    # From here on the daemon lives, so that a leak would show.
    soak.storm(PODS // 6, spared)
    warm = soak.footprint(residents)
    soak.storm(PODS // 3, spared)
    last = soak.footprint(residents)
    for one in (warm, last):
        print(one | {"descriptors": one["descriptors"].total()})
    print(dict(soak.done), "more descriptors:", last["descriptors"] - warm["descriptors"])
    assert (last["descriptors"] - warm["descriptors"]).total() <= 5
    assert last["series"] == pytest.approx(warm["series"], rel=0.1)
    assert last["memory"] < warm["memory"] + 3
    assert soak.done["cards given"] > PODS // 10

    stopped.stop()
    assert stopped.report("reset")["failed"] == []
    assert values() == untouched


@pytest.mark.parametrize("version", ["2"])
def test_what_was_done_on_a_full_disk_is_undone_after_a_crash(disk, node, stopped, cgroups):
    stopped.flags.append(f"--state-dir={disk}/state")
    stopped.start().kill()
    small_disk.fill(disk)
    notes = Workload("job", *KINDS["job"]).manifest()["metadata"]
    pods = [
        node.run_pod(f"j{n}", notes["labels"], notes["annotations"], "BestEffort") for n in range(8)
    ]
    stopped.start()
    assert {limits(cgroups, pod) for pod in pods} == {(10_000, 32 * MI)}
    stopped.kill()
    assert stopped.report("reset")["failed"] == []
    assert all(has_least_weight(cgroups, pod) for pod in pods)
