"""Turn pods over on a real containerd while faults come, and check what is left."""

import random
import re
import threading
import time
from collections import Counter, deque
from contextlib import contextmanager
from functools import reduce
from operator import and_

from lab import small_disk
from lab.cluster.kubelet import Workload
from lab.containerd import Resources
from tests.support.containers import limits
from tests.support.dra.claimed_cards import ClaimedCards
from tests.support.pods import MI
from tests.support.policies import ON, held_to
from tests.support.waiting import becomes

AT_ONCE = 6
GPUS = 6
BOUND_AHEAD = 8
BATCH = {"kubernetes.io/batch-cpu": "100", "kubernetes.io/batch-memory": "32Mi"}
KINDS = {
    "job": ("BE", Resources(), BATCH),
    "web": ("LS", Resources(100, 300), {}),
    "gpu": ("LS", Resources(100), {"nvidia.com/gpu": "1"}),
    "claimant": ("LS", Resources(100), {}),  # with DRA, in place of "gpu"
    "db": ("LSR", Resources(1000, 1000, 64 * MI), {}),
}
POLICIES = [
    {},
    {"resourceUsedThresholdWithBE": held_to(50), "cpuBurstStrategy": {"policy": "auto"}},
    {"resourceUsedThresholdWithBE": held_to(50, "cpuset")},
    {"resourceQOSStrategy": {"beClass": {"cpuQOS": ON}, "lsClass": {"cpuQOS": ON}}},
]


class Soak:
    def __init__(self, kubelet, daemon, disk, seed, *, has_dra):
        self.kubelet = kubelet
        self.node = kubelet.node
        self.daemon = daemon
        self.disk = disk
        self.chance = random.Random(seed)
        self.done = Counter()
        self.bound = deque()
        self.live = deque()  # None stands for a pod whose claim could not be prepared
        self.ended = []
        self.cards = {}  # what each live container was given, by its pod's name
        self.gpu_kind = "claimant" if has_dra else "gpu"
        self.claims = ClaimedCards(kubelet.api, daemon, GPUS, self.revive_the_daemon)
        self.unreleased = []  # the claimants that have ended
        self.can_prepare = True
        self.killing = threading.Lock()

    # --- Pods ---

    def catch_up_with_the_api_server(self):
        while self.ended:
            self.kubelet.forget(self.ended.pop())
        self.release_claims()
        while len(self.bound) < BOUND_AHEAD:
            number = self.done["bound"] = self.done["bound"] + 1
            # Only one CPU is spare, so pinned pods must not overlap.
            kinds = ["job", "web", self.gpu_kind, self.gpu_kind] if number % 8 else ["db"]
            kind = self.chance.choice(kinds)
            workload = Workload(f"{kind}-{number}", *KINDS[kind])
            bind = self.claims.bind if kind == "claimant" else self.kubelet.bind
            self.bound.append((workload, bind(workload)))

    def release_claims(self):
        while self.unreleased and self.can_prepare:
            self.claims.release(self.unreleased.pop())

    def turn_over(self, count=1, *, has_api=True):
        """A start that fails raises. There is always just enough for a pod that is let in."""
        for _ in range(count):
            if has_api:
                self.catch_up_with_the_api_server()
            if len(self.live) == AT_ONCE:
                self.end_oldest()
            self.live.append(self.start(*self.bound.popleft()))

    def start(self, workload, about):
        cdi_devices = []
        if workload.name.startswith("claimant"):
            if not self.can_prepare:
                self.note_ended(workload.name)
                return None
            self.release_claims()
            cdi_devices = self.claims.prepare(about)
        (new,) = self.kubelet.start(workload, about, cdi_devices)
        self.done["pods"] += 1
        card = self.card_of(new)
        assert card or not cdi_devices
        if card:
            assert card not in self.cards.values(), f"{workload.name}, beside {self.cards}"
            self.cards[workload.name] = card
            self.done["cards given"] += 1
        return new

    def card_of(self, container):
        spec = self.node.inspect(container)["runtimeSpec"]
        env = dict(one.split("=", 1) for one in spec["process"]["env"])
        files = (device["path"] for device in spec["linux"].get("devices", ()))
        names = env.get("NVIDIA_VISIBLE_DEVICES", ""), *files
        numbers = (name.removeprefix("/dev/nvidia") for name in names)
        return next(filter(str.isdecimal, numbers), "")

    def end_oldest(self):
        """In the kubelet's order. containerd 2.1 can deadlock if any plugin registers while it
        removes a sandbox that still has containers."""
        if not (container := self.live.popleft()):
            return
        self.node.stop(pod := container.pod)
        self.node.remove(container)
        self.node.remove(pod)
        self.note_ended(pod.name)

    def note_ended(self, name):
        self.ended.append(name)
        self.cards.pop(name, None)
        if name.startswith("claimant"):
            self.unreleased.append(name)

    # --- Faults ---

    def kill_the_daemon(self):
        """At any moment of a pod's start, and back at any moment of another's."""

        def kill():
            with self.killing:
                self.daemon.kill()

        killer = threading.Timer(self.chance.uniform(0, 0.5), kill)
        killer.start()
        self.turn_over(self.chance.randint(1, 2))
        killer.join()
        self.revive_the_daemon()

    def revive_the_daemon(self):
        with self.killing:
            if self.daemon.process.poll() is not None:
                self.daemon.start(ready=False)

    @contextmanager
    def claims_waiting(self):
        """A claim can be prepared only with the API server, and with room on the disk."""
        self.can_prepare = False
        yield
        self.can_prepare = True

    def kill_containerd(self):
        self.node.restart(crash=True)

    def kill_the_api_server(self):
        self.catch_up_with_the_api_server()
        self.kubelet.api.kill()
        with self.claims_waiting():
            self.turn_over(self.chance.randint(2, BOUND_AHEAD), has_api=False)
        self.kubelet.api.start()

    def change_the_policy(self):
        self.kubelet.set_policy(self.chance.choice(POLICIES))

    def fill_the_disk(self):
        small_disk.fill(self.disk)
        self.change_the_policy()
        with self.claims_waiting():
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
        self.release_claims()
        live = list(filter(None, self.live))
        by_kind = {kind: [c for c in live if c.pod.name.startswith(kind)] for kind in KINDS}
        for kind, wanted in (("job", (10_000, 32 * MI)), ("web", (30_000, None))):
            own = by_kind[kind]
            becomes(lambda own=own: [limits(cgroups, one) for one in own], [wanted] * len(own), 30)
        for db in by_kind["db"]:
            becomes(lambda db=db: cgroups.cpus(db.cgroup).isdecimal(), True)
        holders = len(by_kind["db"]) + len(by_kind[self.gpu_kind])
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
