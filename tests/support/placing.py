"""Objects for the cluster role's tests, and a cluster that is only its books."""

import re
from datetime import UTC, datetime

from koordlet.cluster.extender import binding
from koordlet.cluster.placing import load, scores, sites, statuses
from koordlet.cluster.placing.books import Books
from koordlet.cluster.placing.config import parse_config
from koordlet.cluster.placing.fitting import Refusal
from koordlet.cluster.placing.pods import read_pod
from koordlet.cluster.placing.reservations import read_reservation
from koordlet.model.allocation import result_annotations
from lab import fleet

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
        {"namespace": "default", "name": name, "podUsage": usage(own)}
        for name, own in (pods or {}).items()
    ]
    node = {"nodeUsage": usage(cpu, memory), **more}
    return {"updateTime": stamp(at_s), "nodeMetric": node, "podsMetric": used}


class Paper:
    """What the extender and the keeper decide goes straight back in, as a watch would bring it."""

    def __init__(self, config="", **nodes):
        """Each node is (CPUs, GPUs), or its objects."""
        self.books = Books(parse_config(config.encode()), NOW_S)
        self.pods = {}
        self.reservations = {}
        self.objects = {
            name: fleet.node(name, *own) if isinstance(own, tuple) else own
            for name, own in nodes.items()
        }
        for name, objects in self.objects.items():
            for one in objects:
                self.books.set_object(one["kind"], name, sites.essence(one))

    def measure(self, node, *args, at_s=NOW_S, **more):
        status = metric_status(args[0], at_s, *args[1:], **more)
        self.books.set_metric(node, load.read_metric({"status": status}))

    def judge(self, whole):
        whole["metadata"].setdefault("uid", whole["metadata"]["name"])
        read = read_pod if whole["kind"] == "Pod" else read_reservation
        names = sorted(self.books.names())
        return dict(zip(names, self.books.verdicts(read(whole), names), strict=True))

    def scores(self, whole, plugin):
        return {name: one.scores[plugin] for name, one in self.judge(whole).items()}

    def refusal(self, whole):
        """On the only node; empty if there is none."""
        (verdict,) = self.judge(whole).values()
        return str(verdict) if isinstance(verdict, Refusal) else ""

    def _best(self, whole, demand, on):
        verdicts = self.judge(whole)
        rated = {
            n: v for n, v in verdicts.items() if not isinstance(v, Refusal) and on in (None, n)
        }
        assert rated, verdicts
        totals = scores.totals([*rated.values()], demand, self.books.config)
        name = [*rated][totals.index(max(totals))]
        return name, rated[name].fit

    def bind(self, whole, on=None, at_s=NOW_S):
        whole["metadata"].setdefault("uid", whole["metadata"]["name"])
        pod = read_pod(whole)
        node, fit = self._best(whole, pod.demand, on)
        whole["metadata"]["annotations"] |= binding(pod, node, fit)["metadata"]["annotations"]
        whole["spec"]["nodeName"] = node
        since = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(at_s)}
        whole["status"] = {"conditions": [since]}
        self.pods[pod.uid] = whole
        self.books.set_pod(pod.uid, read_pod(whole))
        return Placed(whole)

    def delete(self, name):
        del self.pods[name]
        self.books.set_pod(name, None)

    def reserve(self, whole, on=None):
        uid = whole["metadata"]["name"]
        whole["metadata"] |= {"uid": uid, "creationTimestamp": stamp(self.books.now_s)}
        self.reservations[uid] = whole
        read = read_reservation(whole)
        self.books.set_reservation(uid, read)
        node, fit = self._best(whole, read.pod.demand, on)
        self.books.reserve(read, node, fit)
        results = result_annotations(fit.allocation)
        whole["metadata"]["annotations"] |= {key: text for key, text in results.items() if text}
        return self.tend(uid)

    def tend(self, uid):
        books = self.books
        whole = self.reservations[uid]
        node = books.occupancy(books.home_of(uid))
        whole["status"] = statuses.status_of(read_reservation(whole), node, "", books.now_s)
        books.set_reservation(uid, read_reservation(whole))
        return whole["status"]


class Placed:
    """What a pod, or a reservation, was given."""

    def __init__(self, whole):
        self.whole = whole
        self.node = whole["spec"].get("nodeName") or whole.get("status", {}).get("nodeName")
        notes = whole["metadata"].get("annotations") or {}
        pod = read_pod(whole | {"spec": {"containers": []}}).demand.placed
        self.cpus = set(pod.placement.status.cpuset) if pod else set()
        self.zones = [one.node for one in pod.placement.status.numa_node_resources] if pod else []
        self.shares = {
            one.minor: one.resources["koordinator.sh/gpu-memory-ratio"]
            for one in (pod.placement.allocated.gpu if pod else ())
        }
        self.gpus = set(self.shares)
        used = re.search('"name":"(.*?)"', notes.get(f"{S}reservation-allocated", ""))
        self.reservation = used[1] if used else ""


def assert_nothing_is_given_twice(placed):
    cpus = [(one.node, cpu) for one in placed for cpu in one.cpus]
    assert len(cpus) == len(set(cpus))
    for card in {(one.node, minor) for one in placed for minor in one.gpus}:
        assert sum(one.shares.get(card[1], 0) for one in placed if one.node == card[0]) <= 100
