"""Objects for the cluster role's tests, and a cluster that is only its scheduler cache."""

import re
from datetime import UTC, datetime

from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.node_metric import read_metric
from koordlet.cluster.cache.pods import read_pod
from koordlet.cluster.cache.reservations import read_reservation
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.config import parse_config
from koordlet.cluster.reservation import statuses
from koordlet.cluster.scheduler import scores
from koordlet.cluster.scheduler.evaluator import NodeEvaluator
from koordlet.cluster.scheduler.filters import Refusal
from koordlet.cluster.scheduler.protocol import binding
from koordlet.model.allocation import result_annotations
from lab.cluster import fleet

S = "scheduling.koordinator.sh/"
GPU = "koordinator.sh/gpu"
CARDS = "nvidia.com/gpu"
AFFINITY = f"{S}reservation-affinity"
EXACT = f"{S}exact-match-reservation"
OWNER = {"app": "owner"}
NOW_S = 1_900_000_000

# As the 1.4 and 1.6 release posts configure the scheduler, quirks included.
FIT_PLUS = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: koord-scheduler
  plugins: {score: {enabled: [{name: NodeResourcesFitPlus, weight: 2}]}}
  pluginConfig:
  - name: NodeResourcesFitPlus
    args:
      apiVersion: kubescheduler.config.k8s.io/v1
      kind: NodeResourcesFitPlusArgs
      resources:
        nvidia.com/gpu: {type: MostAllocated, weight: 2}
        cpu: {type: LeastAllocated, weight: 1}
        memory: {type: LeastAllocated, weight: 1}
"""
SCARCE = """
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: koord-scheduler
  plugins:
    score:
      enabled: [{name: NodeResourcesFitPlus, weight: 2}, {name: ScarceResourceAvoidance, weight: 2}]
      disabled: [{name: "*"}]
  pluginConfig:
  - name: ScarceResourceAvoidance
    args: {kind: ScarceResourceAvoidanceArgs, resources: [nvidia.com/gpu]}
"""
NUMA_MOST = """
kind: KubeSchedulerConfiguration
profiles:
- pluginConfig:
  - name: NodeNUMAResource
    args:
      kind: NodeNUMAResourceArgs
      scoringStrategy: &most
        type: MostAllocated
        resources:
        - {name: cpu, weight: 1}
        - {name: memory, weight: 1}
        - {name: kubernetes.io/batch-cpu, weight: 1}
        - {name: kubernetes.io/batch-memory, weight: 1}
      numaScoringStrategy: *most
"""
PREEMPTION = """
apiVersion: kubescheduler.config.k8s.io/v1beta3
kind: KubeSchedulerConfiguration
profiles:
- pluginConfigs:
  - name: Reservation
    args:
      apiVersion: kubescheduler.config.k8s.io/v1beta3
      kind: ReservationArgs
      enablePreemption: true
  plugins:
    postFilter:
    - disabled: [{name: DefaultPreemption}]
    - enabled: [{name: Reservation}]
"""


def plugin(name, args):
    entry = f"{{name: {name}, args: {args}}}"
    return f"kind: KubeSchedulerConfiguration\nprofiles: [pluginConfig: [{entry}]]"


def stamp(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def reservation(name, requests, labels=None, notes=None, *, on=None, pods=None, **spec):
    """For pods labelled OWNER. `pods` has the template's labels."""
    template = fleet.pod(name, requests, pods, **({"nodeName": on} if on else {}))
    return {
        "apiVersion": f"{S}v1alpha1",
        "kind": "Reservation",
        "metadata": fleet.pod(name, {}, labels, notes)["metadata"],
        "spec": {
            "template": {key: template[key] for key in ("metadata", "spec")},
            "owners": [{"labelSelector": {"matchLabels": OWNER}}],
            **spec,
        },
    }


def usage(cpu, memory="0"):
    return {"resources": {"cpu": str(cpu), "memory": memory}}


def metric_status(cpu, at_s, pods=None, memory="0", **more):
    used = [
        {"namespace": "default", "name": name, "podUsage": usage(used_cpus)}
        for name, used_cpus in (pods or {}).items()
    ]
    node = {"nodeUsage": usage(cpu, memory), **more}
    return {"updateTime": stamp(at_s), "nodeMetric": node, "podsMetric": used}


class InMemoryScheduler:
    """What is decided goes straight back into the cache, as an informer would bring it."""

    def __init__(self, config="", **nodes):
        """Each node is (CPUs, GPUs), or its objects."""
        self.cache = SchedulerCache(parse_config(config.encode()), NOW_S)
        self.evaluator = NodeEvaluator(self.cache)
        self.pods = {}
        self.reservations = {}
        self.objects = {
            name: fleet.node(name, *shape) if isinstance(shape, tuple) else shape
            for name, shape in nodes.items()
        }
        for name, objects in self.objects.items():
            for obj in objects:
                self.cache.set_object(obj["kind"], name, node_properties.slim_object(obj))

    def advance(self, now_s):
        self.cache.advance(now_s)
        self.evaluator.expire_loads()

    def measure(self, node, *args, at_s=NOW_S, **more):
        status = metric_status(args[0], at_s, *args[1:], **more)
        self.cache.set_metric(node, read_metric({"status": status}))

    def judge(self, obj):
        obj["metadata"].setdefault("uid", obj["metadata"]["name"])
        read = read_pod if obj["kind"] == "Pod" else read_reservation
        names = sorted(self.cache.names())
        return dict(zip(names, self.evaluator.verdicts(read(obj), names), strict=True))

    def scores(self, obj, plugin):
        return {name: verdict.scores[plugin] for name, verdict in self.judge(obj).items()}

    def refusal(self, obj):
        """On the only node; empty if there is none."""
        (verdict,) = self.judge(obj).values()
        return str(verdict) if isinstance(verdict, Refusal) else ""

    def _best(self, obj, requirements, on):
        verdicts = self.judge(obj)
        rated = {
            n: v for n, v in verdicts.items() if not isinstance(v, Refusal) and on in (None, n)
        }
        assert rated, verdicts
        totals = scores.totals([*rated.values()], requirements, self.cache.config)
        name = [*rated][totals.index(max(totals))]
        return name, rated[name].fit

    def bind(self, obj, on=None, at_s=NOW_S):
        obj["metadata"].setdefault("uid", obj["metadata"]["name"])
        pod = read_pod(obj)
        node, fit = self._best(obj, pod.requirements, on)
        obj["metadata"]["annotations"] |= binding(pod, node, fit)["metadata"]["annotations"]
        obj["spec"]["nodeName"] = node
        since = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(at_s)}
        obj["status"] = {"conditions": [since]}
        self.pods[pod.uid] = obj
        self.cache.set_pod(pod.uid, read_pod(obj))
        return Placed(obj)

    def delete(self, name):
        del self.pods[name]
        self.cache.set_pod(name, None)

    def reserve(self, obj, on=None):
        uid = obj["metadata"]["name"]
        obj["metadata"] |= {"uid": uid, "creationTimestamp": stamp(self.cache.now_s)}
        self.reservations[uid] = obj
        read = read_reservation(obj)
        self.cache.set_reservation(uid, read)
        node, fit = self._best(obj, read.pod.requirements, on)
        self.cache.reserve(read, node, fit)
        results = result_annotations(fit.allocation) | {f"{S}adopted-pod": fit.adopted}
        obj["metadata"]["annotations"] |= {key: text for key, text in results.items() if text}
        return self.tend(uid)

    def tend(self, uid):
        cache = self.cache
        obj = self.reservations[uid]
        node = cache.node_info(cache.node_of(uid))
        obj["status"] = statuses.status_of(read_reservation(obj), node, "", cache.now_s)
        cache.set_reservation(uid, read_reservation(obj))
        return obj["status"]


class Placed:
    """What a pod, or a reservation, was given."""

    def __init__(self, obj):
        self.obj = obj
        self.node = obj["spec"].get("nodeName") or obj.get("status", {}).get("nodeName")
        notes = obj["metadata"].get("annotations") or {}
        pod = read_pod(obj | {"spec": {"containers": []}}).requirements.placed
        self.cpus = set(pod.placement.status.cpuset) if pod else set()
        self.zones = [zone.node for zone in pod.placement.status.numa_node_resources] if pod else []
        self.shares = {
            grant.minor: grant.resources["koordinator.sh/gpu-memory-ratio"]
            for grant in (pod.placement.allocated.gpu if pod else ())
        }
        self.gpus = set(self.shares)
        used = re.search('"name":"(.*?)"', notes.get(f"{S}reservation-allocated", ""))
        self.reservation = used[1] if used else ""


def assert_nothing_is_given_twice(placed):
    cpus = [(pod.node, cpu) for pod in placed for cpu in pod.cpus]
    assert len(cpus) == len(set(cpus))
    for card in {(pod.node, minor) for pod in placed for minor in pod.gpus}:
        assert sum(pod.shares.get(card[1], 0) for pod in placed if pod.node == card[0]) <= 100
