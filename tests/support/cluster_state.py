"""A cluster in memory for quotas, gangs and descheduling. The test plays the scheduler."""

from dataclasses import replace
from types import SimpleNamespace

from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.pod_records import read_record
from koordlet.cluster.config import parse_config
from koordlet.cluster.context import LeaderContext
from koordlet.cluster.gang.spec import read_pod_group
from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.quota.quota import read_quota
from koordlet.cluster.scheduler.scores import NodeScore
from koordlet.cluster.state import ClusterState
from lab.cluster import fleet
from tests.support.fakes.fake_clock import FakeClock
from tests.support.placing import NOW_S, stamp


def record_of(obj, node="", at_s=NOW_S, owner=None, **status):
    meta = {"uid": obj["metadata"]["name"], "creationTimestamp": stamp(at_s)}
    if owner:
        kind, name = owner
        meta["ownerReferences"] = [{"kind": kind, "name": name, "uid": name, "controller": True}]
    spec = obj["spec"] | {"nodeName": node}
    return read_record({"metadata": obj["metadata"] | meta, "spec": spec, "status": status})


class InMemoryCluster(ClusterState):
    def __init__(self, config="", **cpus):
        super().__init__(parse_config(config.encode()), NOW_S)
        for name, count in cpus.items():
            status = {"allocatable": {"cpu": count, "memory": f"{4 * count}Gi", "pods": 110}}
            node = {"metadata": {"labels": {"name": name}}, "status": status}
            self.set_object("Node", name, node_properties.slim_object(node))

    def add(self, *objects):
        for obj in objects:
            name = obj["metadata"]["name"]
            if obj["kind"] == "ElasticQuota":
                self.quota_manager.set_quota(name, read_quota(obj))
            elif obj["kind"] == "PodGroup":
                self.gang_cache.set_pod_group(f"default/{name}", read_pod_group(obj))
            else:
                self.set_pod(name, record_of(obj, at_s=self.cache.now_s))

    def pod(self, name, cpus, labels=None, notes=None, **spec):
        self.add(fleet.pod(name, {"cpu": cpus}, labels, notes, **spec))

    def schedule(self, name):
        """As the extender does. Returns whether it has a place, held or bound."""
        record = self.records[name]
        cache = self.cache
        if self.objection(record):
            return False
        for node in cache.names():
            if isinstance(verdict := self.evaluator.verdicts(record.pod, [node])[0], NodeScore):
                cache.assume(record.pod, node, verdict.fit)
                attempt = self.gang_queue.hold(record)
                admitted = [name]
                if attempt:
                    admitted = list(attempt.held) if attempt.is_over else []
                for uid in admitted:
                    self.land(uid, cache.node_of(uid))
                return True
        self.gang_queue.refuse(record, "no room")
        return False

    def land(self, name, node):
        record = self.records[name]
        self.set_pod(name, replace(record, pod=replace(record.pod, node=node), is_ready=True))

    def waiting(self):
        return [name for name, record in self.records.items() if record.is_waiting]

    def bound(self):
        return {name for name, record in self.records.items() if record.pod.node}

    def wait(self, seconds=1.5):
        self.advance(self.cache.now_s + seconds)
        self.gang_queue.advance()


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


class RecordingClient:
    """Plays the API server. It keeps each write, and raises the error set for its verb."""

    def __init__(self, clock):
        self._clock = clock
        self.errors = {}
        self.writes = []
        self.while_queued = lambda: None

    async def call(self, verb, resource, name="", body=None, *, precondition=None, **options):
        self.while_queued()
        if precondition:
            precondition()
        at_s = self._clock.now_s() - NOW_S
        self.writes.append(SimpleNamespace(verb=verb, name=name, body=body, at_s=at_s))
        if verb in self.errors:
            raise self.errors[verb]
        return body
