"""A cluster in memory for quotas, gangs and descheduling. The test plays the scheduler."""

from dataclasses import replace
from types import SimpleNamespace

from koordlet.api import keys
from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.pod_records import read_record
from koordlet.cluster.config import parse_config
from koordlet.cluster.context import LeaderContext
from koordlet.cluster.gang.spec import read_pod_group
from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.network.topology import read_network_topology
from koordlet.cluster.quota.quota import read_quota
from koordlet.cluster.scheduler.choice import NodeChooser
from koordlet.cluster.scheduler.stock_filters import stock_refusal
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

    def add_node(self, name, cpus=64, gpus=8, **labels):
        self.add(*fleet.node(name, cpus, gpus, labels=labels))

    def add(self, *objects):
        for obj in objects:
            name = obj["metadata"]["name"]
            if obj["kind"] in ("Node", "Device", "NodeResourceTopology"):
                self.set_object(obj["kind"], name, node_properties.slim_object(obj))
            elif obj["kind"] == "ElasticQuota":
                self.quota_manager.set_quota(name, read_quota(obj))
            elif obj["kind"] == "PodGroup":
                self.gang_cache.set_pod_group(f"default/{name}", read_pod_group(obj))
            elif obj["kind"] == "ClusterNetworkTopology":
                self.line.set_topology(read_network_topology(obj))
            else:
                self.set_pod(name, record_of(obj, at_s=self.cache.now_s))

    def pod(self, name, cpus, labels=None, notes=None, **spec):
        self.add(fleet.pod(name, {"cpu": cpus}, labels, notes, **spec))

    def run(self, name, node, requests, labels=None, notes=None, **spec):
        """Start a pod on a node, wherever the scheduler would have put it."""
        obj = fleet.pod(name, requests, labels, notes, **spec)
        record = record_of(obj, at_s=self.cache.now_s, owner=("ReplicaSet", f"of-{name}"))
        self.set_pod(name, record)
        fit = self.evaluator.try_node(record.pod, self.cache.node_info(node))
        self.cache.assume(record.pod, node, fit)
        self.land(name, node)

    def ask(self, name, requests, labels=None, notes=None, **spec):
        """Create a pod, and try it once. Returns its node, or ""."""
        self.add(fleet.pod(name, requests, labels, notes, **spec))
        self.schedule(name)
        return self.cache.node_of(name)

    def gang(self, name, count, requests, notes=None, labels=None, **spec):
        notes = {keys.GANG_NAME: name, keys.GANG_MINIMUM: str(count)} | (notes or {})
        self.add(*(fleet.pod(f"{name}.{n}", requests, labels, notes, **spec) for n in range(count)))

    def settle(self):
        """Try every waiting pod, the newest first, before and after each of a few reviews."""
        for _ in range(3):
            for name in reversed(self.waiting()):
                if self.records[name].is_waiting and not self.cache.node_of(name):
                    self.schedule(name)
            self.wait()

    def nodes_of(self, gang):
        pods = (
            self.records[name].pod for name in sorted(self.records) if name.startswith(f"{gang}.")
        )
        return [pod.node for pod in pods if pod.node]

    def schedule(self, name):
        """As the extender does. Returns whether it has a place, held or bound."""
        record = self.records[name]
        cache = self.cache
        chooser = NodeChooser(self)
        blocker = self.objection(record)
        offered = [
            name
            for name in cache.names()
            if not stock_refusal(cache.node_info(name), record.constraints, {})
        ]
        passed = [] if blocker else chooser.choose(record, record.pod, offered).passed
        if not passed:
            if not blocker:
                self.gang_attempts.refuse(record, "no room")
            if self.gang_attempts.is_free(record):
                self.set_pod(name, replace(record, refusal="no room"))
            return False
        cache.assume(record.pod, passed[0], chooser.verdict(record, record.pod, passed[0]).fit)
        admitted = [name]
        if attempt := self.gang_attempts.hold(record):
            admitted = list(attempt.held) if attempt.is_over else []
        for uid in admitted:
            self.land(uid, cache.node_of(uid))
        return True

    def land(self, name, node):
        record = self.records[name]
        assumed = self.cache.pods_on(node).get(name)
        pod = replace(record.pod, node=node, scheduled_s=self.cache.now_s if assumed else 0)
        self.set_pod(name, replace(record, pod=pod, is_ready=True), assumed and assumed.allocation)

    def waiting(self):
        return [name for name, record in self.records.items() if record.is_waiting]

    def bound(self):
        return {name for name, record in self.records.items() if record.pod.node}

    def wait(self, seconds=1.5):
        self.advance(self.cache.now_s + seconds)
        self.line.advance()


def gpu_cluster(names, config=""):
    """Each node has 64 CPUs and 8 GPUs."""
    cluster = InMemoryCluster(config)
    for name in names:
        cluster.add_node(name)
    return cluster


def gpus(count):
    return {keys.GPU: round(100 * count)}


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
