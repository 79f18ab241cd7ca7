"""A cluster on paper for quotas, gangs and descheduling. The test plays the scheduler."""

from dataclasses import replace
from types import SimpleNamespace

from koordlet.cluster.census import Census
from koordlet.cluster.context import LeaderContext
from koordlet.cluster.gangs.gang import read_pod_group
from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.placing import sites
from koordlet.cluster.placing.config import parse_config
from koordlet.cluster.placing.records import read_record
from koordlet.cluster.placing.scores import Rating
from koordlet.cluster.quotas.quota import read_quota
from lab import fleet
from tests.support.fake_clock import FakeClock
from tests.support.placing import NOW_S, stamp


def record_of(whole, node="", at_s=NOW_S, owner=None, **status):
    meta = {"uid": whole["metadata"]["name"], "creationTimestamp": stamp(at_s)}
    if owner:
        kind, name = owner
        meta["ownerReferences"] = [{"kind": kind, "name": name, "uid": name, "controller": True}]
    spec = whole["spec"] | {"nodeName": node}
    return read_record({"metadata": whole["metadata"] | meta, "spec": spec, "status": status})


class Town(Census):
    def __init__(self, config="", **cpus):
        super().__init__(parse_config(config.encode()), NOW_S)
        for name, count in cpus.items():
            status = {"allocatable": {"cpu": count, "memory": f"{4 * count}Gi", "pods": 110}}
            node = {"metadata": {"labels": {"name": name}}, "status": status}
            self.set_object("Node", name, sites.essence(node))

    def add(self, *objects):
        for whole in objects:
            name = whole["metadata"]["name"]
            if whole["kind"] == "ElasticQuota":
                self.accounts.set_quota(name, read_quota(whole))
            elif whole["kind"] == "PodGroup":
                self.roll.set_pod_group(f"default/{name}", read_pod_group(whole))
            else:
                self.set_pod(name, record_of(whole, at_s=self.books.now_s))

    def pod(self, name, cpus, labels=None, notes=None, **spec):
        self.add(fleet.pod(name, {"cpu": cpus}, labels, notes, **spec))

    def schedule(self, name):
        """As the extender does. Returns whether it has a place, held or bound."""
        record = self.records[name]
        books = self.books
        if self.objection(record):
            return False
        for node in books.names():
            if isinstance(verdict := books.verdicts(record.pod, [node])[0], Rating):
                books.promise(record.pod, node, verdict.fit)
                turn = self.turns.hold(record)
                for uid in [name] if not turn else list(turn.held) * turn.is_over:
                    self.land(uid, books.home_of(uid))
                return True
        self.turns.refuse(record, "no room")
        return False

    def land(self, name, node):
        record = self.records[name]
        self.set_pod(name, replace(record, pod=replace(record.pod, node=node), is_ready=True))

    def waiting(self):
        return [name for name, one in self.records.items() if one.is_waiting]

    def bound(self):
        return {name for name, one in self.records.items() if one.pod.node}

    def wait(self, seconds=1.5):
        self.advance(self.books.now_s + seconds)
        self.turns.advance()


def leader_context(client, clock=None, *, is_held=True):
    """For a controller under test. The Events that it records are in `recorder.events`."""
    events = []
    recorder = SimpleNamespace(record=events.append, events=events)
    election = SimpleNamespace(is_held=is_held, margin_s=5)
    return LeaderContext(client, clock or fake_clock(), "own", election, recorder, ClusterMetrics())


def fake_clock():
    clock = FakeClock()
    clock.time_s = NOW_S
    return clock
