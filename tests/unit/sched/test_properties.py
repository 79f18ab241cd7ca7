"""Random machines and pod sequences. The checks here share no code with the allocator."""

import random
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import pytest

from koordlet.api.errors import RefusedError
from koordlet.api.partitions import Partition
from koordlet.api.placement import Scoring
from koordlet.model.device import ANYWHERE
from koordlet.model.node import Options
from koordlet.model.topology import Topology
from koordlet.sched import search
from lab.machines import invented_devices, invented_topology
from tests.support.bookings import Bookings
from tests.support.pods import LS, LSE, LSR, bind, hint, joint, numa

GI = 1 << 30
RATIO = "koordinator.sh/gpu-memory-ratio"
RDMA = "koordinator.sh/rdma"


def subsets(items, sizes=None):
    items = list(items)
    return (set(s) for n in sizes or range(1, len(items) + 1) for s in combinations(items, n))


def random_machine(rng):
    nodes = rng.choice([2, 2, 3, 4])
    whole = invented_topology(nodes, rng.randint(2, 4), rng.choice([1, 2]), l3s=rng.choice([1, 2]))
    firsts = {min(cpus) for cpus in whole.nodes.values()}  # each node keeps a CPU online
    cpus = tuple(cpu for cpu in whole.cpus if cpu.id in firsts or rng.random() > 0.1)
    memory = {node: {"memory": rng.randint(2, 8) * GI} for node in range(nodes)}
    found = invented_devices(
        nodes, 1 if nodes > 2 else 2, 2, rng.choice([1, 1, 2]), rng.randint(1, 2)
    )
    devices = [replace(d, fault="broken" * (rng.random() < 0.15)) for d in found.devices]
    devices[-1] = replace(devices[-1], node=rng.choice([devices[-1].node, ANYWHERE]))  # a NIC
    minors = [device.minor for device in devices if device.type == "gpu"]
    groups = [rng.sample(minors, size) for size in (1, 1, 1, 2, 2, 2, 3, 4) * rng.randint(0, 1)]
    table = tuple(Partition(tuple(group), allocation_score=rng.randint(1, 2)) for group in groups)
    honor = bool(table) and rng.random() < 0.5
    return Bookings(
        topology=Topology(cpus, memory),
        devices=replace(found, devices=tuple(devices), partitions=table, honor_partitions=honor),
        options=Options(numa_scoring=rng.choice(list(Scoring)), min_shared_cpus=rng.randint(0, 2)),
    )


class Ask:
    """A random request, in plain terms."""

    def __init__(self, rng, threads):
        self.pinned = rng.random() < 0.5
        self.bind = rng.choice([None, None, "FullPCPUs", "SpreadByPCPUs"]) if self.pinned else None
        self.cpus = rng.randint(1, 3) * (threads if self.bind == "FullPCPUs" else 1)
        self.memory = rng.choice([0, 1, 3, 6]) * GI
        self.policy = rng.choice(["", "BestEffort", "Restricted", "Restricted", "SingleNUMANode"])
        self.gpus, self.share = rng.choice([(0, 0), (0, 0), (1, 40), (1, 100), (2, 100), (3, 100)])
        self.scope = rng.choice([None, None, "PCIe", "NUMANode"])
        self.nics, self.nic_share = rng.choice([(0, 0), (0, 0), (1, 30), (1, 100), (2, 100)])
        self.vf = rng.random() < 0.4
        self.joint = bool(self.gpus and self.nics) and rng.choice([False, True, "SamePCIe"])

        self.limits = {"cpu": self.cpus, "memory": self.memory}
        self.limits |= {"gpu": self.gpus * self.share, "rdma": self.nics * self.nic_share}
        self.labels = rng.choice([LSE, LSR]) if self.pinned else LS
        self.notes = (
            numa(self.policy, "Preferred")
            | bind(self.bind)
            | hint(
                gpu={"requiredTopologyScope": self.scope},
                rdma={"vfSelector": {} if self.vf else None},
            )
        )
        if self.joint:
            self.notes |= joint("SamePCIe" if self.joint == "SamePCIe" else None)


class Oracle:
    """Says by trying everything whether a request can be met."""

    def __init__(self, node, ask):
        self.node = node
        self.ask = ask
        self.topology = node.host.topology
        held = list(node.ledger.values())
        self.free = {cpu.id for cpu in self.topology.cpus} - {c for a in held for c in a.cpus}
        self.used = Counter()
        for allocation in held:
            for zone, share in allocation.numa.items():
                self.used[zone, "memory"] += share.get("memory", 0)
                self.used[zone, "cpu"] += 0 if allocation.cpus else share.get("cpu", 0)
            for grant in allocation.devices:
                self.used[grant.id] += grant.resources.get(RATIO) or grant.resources[RDMA]
                self.used.update(list(grant.vfs))

    def usable(self, kind, share, nodes):
        devices = (d for d in self.node.inventory.devices if d.type == kind)
        needs_vf = kind == "rdma" and self.ask.vf
        return [
            d
            for d in devices
            if not d.fault
            and d.node in (*nodes, ANYWHERE)
            and self.used[d.id] + share <= 100
            and (not needs_vf or any(not self.used[vf.bus_id] for vf in d.vfs))
        ]

    def are_good_gpus(self, cards):
        inventory = self.node.inventory
        ask = self.ask
        groups = [set(partition.minors) for partition in inventory.partitions]
        if (
            inventory.honor_partitions
            and ask.share == 100
            and {c.minor for c in cards} not in groups
        ):
            return False
        return len({{"PCIe": c.switch, "NUMANode": c.node}.get(ask.scope) for c in cards}) == 1

    def gpu_sets(self, nodes):
        sets = combinations(self.usable("gpu", self.ask.share, nodes), self.ask.gpus)
        return [cards for cards in sets if not cards or self.are_good_gpus(cards)]

    def has_nics(self, nodes, switches=None):
        nics = self.usable("rdma", self.ask.nic_share, nodes)
        if switches is not None:
            nics = [nic for nic in nics if nic.switch in switches]
        return len(nics) >= self.ask.nics and (switches or set()) <= {nic.switch for nic in nics}

    def has_devices(self, nodes):
        same = self.ask.joint == "SamePCIe"
        sets = self.gpu_sets(nodes)
        return any(
            self.has_nics(nodes, {c.switch for c in cards} if same else None) for cards in sets
        )

    def cpus_on(self, zone):
        free = [cpu for cpu in self.topology.cpus if cpu.node == zone and cpu.id in self.free]
        spare = max(len(free) * 1000 - self.used[zone, "cpu"], 0) / 1000
        if not self.ask.pinned:
            return spare
        cores = Counter(cpu.core for cpu in free)
        threads = self.topology.threads_per_core
        if self.ask.bind == "FullPCPUs":
            return min(list(cores.values()).count(threads), spare // threads) * threads
        return min(len(cores) if self.ask.bind else len(free), int(spare))

    def has_cpus(self, nodes):
        return sum(map(self.cpus_on, nodes)) >= self.ask.cpus - 1e-9

    def has_memory(self, nodes):
        left = (self.topology.resources[n]["memory"] - self.used[n, "memory"] for n in nodes)
        return sum(left) >= self.ask.memory

    def width(self):
        """Of the sets of nodes that a strict policy may use."""
        if self.ask.policy == "SingleNUMANode":
            return 1
        alone = (self.has_cpus, self.has_memory, self.gpu_sets, self.has_nics)
        sets = list(subsets(self.topology.nodes))
        return max(min((len(s) for s in sets if fits(s)), default=99) for fits in alone)

    def fitting_sets(self, sizes=None):
        checks = (self.has_cpus, self.has_memory, self.has_devices)
        return [s for s in subsets(self.topology.nodes, sizes) if all(fits(s) for fits in checks)]

    def admits(self):
        ask = self.ask
        everywhere = set(self.topology.nodes)
        if ask.pinned and len(self.free) - ask.cpus < self.node.options.min_shared_cpus:
            return False
        if ask.policy in ("Restricted", "SingleNUMANode"):
            return bool(self.fitting_sets([self.width()]))
        return self.has_devices(everywhere) and (not ask.pinned or self.has_cpus(everywhere))


def check_policies_are_met(allocation, ask, oracle):
    topology = oracle.topology
    inventory = oracle.node.inventory
    cpus = [topology.by_id[cpu] for cpu in allocation.cpus]
    assert len(cpus) == ask.cpus * ask.pinned
    threads = set(Counter(cpu.core for cpu in cpus).values())
    assert not ask.bind or threads == {topology.threads_per_core if ask.bind == "FullPCPUs" else 1}

    devices = [inventory.find(g.type, g.id, g.minor) for g in allocation.devices]
    cards, nics = ([d for d in devices if d.type == kind] for kind in ("gpu", "rdma"))
    switches = {card.switch for card in cards}
    assert not any(device.fault for device in devices)
    assert len(cards) == ask.gpus
    assert not cards or oracle.are_good_gpus(cards)
    assert ask.nics <= len(nics) <= (max(ask.nics, len(switches)) if ask.joint else ask.nics)
    assert ask.joint != "SamePCIe" or {nic.switch for nic in nics} == switches
    assert all(len(g.vfs) == ask.vf for g in allocation.devices if g.type == "rdma")

    assert bool(allocation.numa) == bool(ask.policy and oracle.fitting_sets())
    if allocation.numa:
        nodes = {*allocation.numa, *(one.node for one in (*cpus, *devices))} - {ANYWHERE}
        assert len(nodes) <= min(map(len, oracle.fitting_sets()))
        totals = sum(map(Counter, allocation.numa.values()), Counter())
        assert totals["cpu"] == ask.cpus * 1000
        assert totals["memory"] == ask.memory


def check_nothing_is_given_twice(node, ask):
    cpus = [cpu for allocation in node.ledger.values() for cpu in allocation.cpus]
    assert len(cpus) == len(set(cpus))
    assert set(node.pools.shared) == set(node.host.topology.online) - set(cpus)
    assert len(node.pools.shared) >= node.options.min_shared_cpus
    used = Oracle(node, ask).used
    for device in node.inventory.devices:
        assert used[device.id] <= 100
        assert all(used[vf.bus_id] <= 1 for vf in device.vfs)
    for zone, own in node.host.topology.nodes.items():
        assert used[zone, "memory"] <= node.host.topology.resources[zone]["memory"]
        assert used[zone, "cpu"] <= 1000 * len(own & node.pools.shared)


def play(seed):
    """Returns how many pods were admitted and refused."""
    rng = random.Random(seed)
    outcomes = Counter()
    bookings = random_machine(rng)
    empty = bookings.node
    for step in range(25):
        if bookings.node.ledger and rng.random() < 0.3:
            bookings.release(rng.choice(sorted(bookings.node.ledger)))
        before = bookings.node
        ask = Ask(rng, empty.host.topology.threads_per_core)
        oracle = Oracle(before, ask)
        story = f"seed {seed}, step {step}: {vars(ask)}"
        try:
            allocation = bookings.admit(ask.limits, ask.notes, ask.labels, name=str(step))
        except RefusedError as refusal:
            outcomes["refused"] += 1
            message = f"{story}: {refusal}"
            assert not oracle.admits(), message
            continue
        outcomes["admitted"] += 1
        assert oracle.admits(), story
        if allocation:
            check_policies_are_met(allocation, ask, oracle)
        check_nothing_is_given_twice(bookings.node, ask)
        bookings.release(str(step))
        assert bookings.node == before
        assert bookings.admit(ask.limits, ask.notes, ask.labels, name=str(step)) == allocation

    for name in list(bookings.node.ledger):
        bookings.release(name)
    assert bookings.node == empty
    return outcomes


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_sequences(first_seed):
    outcomes = sum(map(play, range(first_seed, first_seed + 50)), Counter())
    assert min(outcomes["admitted"], outcomes["refused"]) > 200  # both sides are really tried


def test_the_search_finds_exactly_the_sets_that_cover():
    rng = random.Random(1)
    for count, columns, _ in product(range(8), (1, 2, 3), range(15)):
        rows = [[rng.choice([0, 1, 2, 5]) for _ in range(columns)] for _ in range(count)]
        need = [rng.randint(-1, 8) for _ in range(columns)]
        size = rng.randint(0, count)
        expected = [
            chosen
            for chosen in combinations(range(count), size)
            if all(sum(rows[r][c] for r in chosen) >= need[c] for c in range(columns))
        ]
        assert list(search.covers(rows, need, size, search.SearchBudget())) == expected


def test_opposed_resources_on_64_nodes_take_few_steps():
    rows = [(10 + n % 7, 0) if n % 2 else (0, 10 + n % 5) for n in range(64)]
    assert list(search.covers(rows, (200, 200), 24, search.SearchBudget(2000))) == []
