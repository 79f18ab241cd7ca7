"""One node of a real cluster: the real daemon, on a machine made of plain directories."""

import json

from koordlet.api.quantity import parse_quantity
from tests.support.fakes.fake_counters import put_machine, put_usage
from tests.support.fakes.fake_runtime import adjusted, container, sandbox
from tests.support.waiting import becomes

NAMESPACE = "koordinator-system"
PODS = "/api/v1/namespaces/default/pods"
CONFIG_MAP = f"/api/v1/namespaces/{NAMESPACE}/configmaps/slo-controller-config"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
PATHS = {
    "Node": "/api/v1/nodes",
    "NodeSLO": "/apis/slo.koordinator.sh/v1alpha1/nodeslos",
    "NodeMetric": "/apis/slo.koordinator.sh/v1alpha1/nodemetrics",
    "Device": "/apis/scheduling.koordinator.sh/v1alpha1/devices",
    "NodeResourceTopology": "/apis/topology.node.k8s.io/v1alpha1/noderesourcetopologies",
}
COLOCATION = {"enable": True, "metricReportIntervalSeconds": 1, "metricAggregateDurationSeconds": 2}
BATCH_CPU = "kubernetes.io/batch-cpu"
BATCH_MEMORY = "kubernetes.io/batch-memory"


def configure(api, **keys):
    """Underscores in a key stand for dashes. Text goes in as it is."""
    texts = {
        key.replace("_", "-"): v if isinstance(v, str) else json.dumps(v) for key, v in keys.items()
    }
    old = api.request("GET", CONFIG_MAP)["data"]
    api.request("PATCH", CONFIG_MAP, {"data": dict.fromkeys(old) | texts})


class ClusterNode:
    """8 CPUs and 16 GiB, of which 4 GiB and no CPU are in use."""

    def __init__(self, api, name, daemon, runtime, cgroups):
        self.api = api
        self.name = name
        self.daemon = daemon
        self.runtime = runtime
        self.cgroups = cgroups
        self.running = {}  # by name: a sandbox and its container
        api.add_node(name, {"cpu": "8", "memory": "16Gi"})
        self.patch("Node", {"metadata": {"labels": {"name": name}}})
        put_machine(daemon.home / "proc")
        self.kubeconfig = api.kubeconfig_for("koordlet", NAMESPACE, name)
        daemon.flags += [f"--kubeconfig={self.kubeconfig}", f"--node-name={name}"]
        daemon.flags += ["--sample-interval=100ms", "--detail-interval=200ms"]

    def start(self, *flags, ready=True):
        self.daemon.start(*flags, ready=False)
        self.runtime.accept()
        self.runtime.synchronize(*zip(*self.running.values(), strict=True))
        if ready:
            becomes(lambda: self.daemon.get("/readyz"), (200, "ok\n"))
        return self

    # --- The API server ---

    def get(self, kind):
        found = self.api.request("GET", f"{PATHS[kind]}/{self.name}")
        return None if found.get("code") == 404 else found

    def patch(self, kind, patch, manager="an-operator"):
        done = self.api.request("PATCH", f"{PATHS[kind]}/{self.name}?fieldManager={manager}", patch)
        assert done["kind"] == kind, done

    def create(self, kind, manager="an-operator", **content):
        version = "/".join(PATHS[kind].split("/")[2:4])
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": self.name}, **content}
        self.api.create(f"{PATHS[kind]}?fieldManager={manager}", body)

    def offered(self, name):
        amount = self.get("Node")["status"]["allocatable"].get(name)
        return amount and parse_quantity(amount)

    def add_pod(self, name, requests, labels=None, bound=True, **metadata):
        resources = {"requests": requests, "limits": requests}
        spec = {"containers": [{"name": "main", "image": "none", "resources": resources}]}
        spec |= {"nodeName": self.name} if bound else {"nodeSelector": {"name": self.name}}
        metadata |= {"name": name, "labels": labels or {}}
        return self.api.create(PODS, {"metadata": metadata, "spec": spec})

    def pod(self, name):
        return self.api.request("GET", f"{PODS}/{name}")

    def events(self, about):
        listed = self.api.request(
            "GET", f"/api/v1/events?fieldSelector=involvedObject.name={about}"
        )
        return {event["reason"]: event["message"] for event in listed["items"]}

    def requests(self):
        """The daemon's own."""
        key = "authentication.kubernetes.io/node-name"
        everyones = self.api.requests_by_service_accounts()
        return [one for one in everyones if one["user"].get("extra", {}).get(key) == [self.name]]

    # --- The runtime ---

    def run(self, pod, tier="besteffort", mib=0):
        """As a kubelet would. Returns the reply to its container's creation, or the refusal."""
        name = pod["metadata"]["name"]
        uid = pod["metadata"]["uid"]
        parent = f"/kubepods/{tier}/pod{uid}".replace("//", "/")
        own = sandbox(
            name, pod["metadata"].get("labels"), pod["metadata"].get("annotations"), parent
        )
        own.uid = uid
        main = container(own)
        put_usage(self.cgroups, self.cgroups.make(parent), anonymous=mib)
        self.runtime.notify("RunPodSandbox", own)
        reply = self.runtime.create(own, main)
        if not isinstance(reply, str):
            self.cgroups.make(main.linux.cgroups_path)
            self.running[name] = own, adjusted(main, reply)
            self.runtime.notify("StartContainer", *self.running[name])
        return reply

    def setting(self, name, file):
        return self.cgroups.get(self.running[name][1].linux.cgroups_path, file)
