"""A real control plane with the chart's cluster role and scheduler, and invented nodes."""

import json
import os
import time
from contextlib import ExitStack

from lab.cluster import cluster_role, fleet
from lab.cluster.cluster_role import Replica
from lab.process import eventually, free_port
from tests.support.cluster import LEASES, NAMESPACE, PATHS, PODS
from tests.support.placing import Placed, metric_status
from tests.support.waiting import becomes

RESERVATIONS = "/apis/scheduling.koordinator.sh/v1alpha1/reservations"
PROFILES = "/apis/config.koordinator.sh/v1alpha1/clustercolocationprofiles"
QUOTAS = "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/default/elasticquotas"
POD_GROUPS = QUOTAS.replace("elasticquotas", "podgroups")
QUOTA_PROFILES = "/apis/quota.koordinator.sh/v1alpha1/namespaces/default/elasticquotaprofiles"
MIGRATIONS = RESERVATIONS.replace("reservations", "podmigrationjobs")
NETWORKS = RESERVATIONS.replace("reservations", "clusternetworktopologies")
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
OWN_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
PATIENT_S = 40  # kube-scheduler backs off for up to 10 s between tries


class Fleet:
    def __init__(self, api):
        self.api = api
        self.port = free_port()
        self.webhook_port = free_port()
        self.replica = self._config = self._controllers = None
        self._running = ExitStack()
        self.configure("")
        cluster_role.send_webhooks_to(api, self.webhook_port)
        config = cluster_role.scheduler_config(api, self.port)
        self.scheduler = api.start_scheduler(config | {"podMaxBackoffSeconds": 1})

    def configure(self, scoring="", descheduling="", *more):
        """Have a leader with these two configurations, and these flags."""
        if (scoring, descheduling, *more) != self._config:
            self.close()
            flags = [f"--webhook-addr=127.0.0.1:{self.webhook_port}", *more]
            for flag, text in (("scheduler-config", scoring), ("descheduler-config", descheduling)):
                (path := self.api.root / f"{flag}.yaml").write_text(text)
                if text:
                    flags.append(f"--{flag}={path}")
            self.replica = self._running.enter_context(Replica(self.api, self.port, *flags))
            self._config = scoring, descheduling, *more
            eventually(self.replica.leads, PATIENT_S)

    def change_leader(self):
        self.configure(*self.stand_down())

    def stand_down(self):
        """The leader is killed, and its Lease cleared to save waiting. Returns what it had."""
        config = self._config
        self.replica.kill()
        lease = f"{LEASES}/koord-scheduler"
        self.api.request("PATCH", lease, {"spec": {"holderIdentity": None}})
        self.close()
        return config

    def close(self):
        if self.replica:
            assert "internal fault" not in self.replica.log()
        self.replica = self._config = None
        self._running.close()

    def start_controllers(self):
        """Those of Deployments, for the rest of the test."""
        if not self._controllers:
            self._controllers = self.api.start_controllers("deployment", "replicaset")

    def clear(self):
        if self._controllers:  # one that is yet to hear of a workload's end makes its pods again
            self._controllers.stop(grace=0)
            self._controllers = None
        budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
        events = "/api/v1/namespaces/default/events"
        workloads = DEPLOYMENTS, DEPLOYMENTS.replace("deployments", "replicasets")
        first = *PATHS.values(), MIGRATIONS, *workloads, QUOTA_PROFILES, POD_GROUPS, NETWORKS
        for path in (*first, RESERVATIONS, PROFILES, budgets, PODS, OWN_PODS, events):
            self.api.request("DELETE", f"{path}?gracePeriodSeconds=0&propagationPolicy=Background")
        for _ in range(3):  # a parent can go only after its children
            names = [
                quota["metadata"]["name"] for quota in self.api.request("GET", QUOTAS)["items"]
            ]
            self.api.requests(("DELETE", f"{QUOTAS}/{name}", None) for name in names)

    # --- Objects ---

    def create(self, *objects):
        for obj in objects:
            self.wait_for_watches()
            if obj["kind"] == "Node":
                created = self._create_node(obj)
            else:
                created = self.api.create(fleet.path_of(obj), obj)
        return created

    def _create_node(self, node):
        """Returns once kube-scheduler has it, lest the next pod be placed without it."""
        sign = f'"Add event for node" node="{node["metadata"]["name"]}"'.encode()
        with self.scheduler.log.open("rb") as log:
            start = log.seek(0, os.SEEK_END)
            created = self.api.create(fleet.path_of(node), node)
            eventually(lambda: sign in os.pread(log.fileno(), 1 << 24, start), PATIENT_S, sign)
        return created

    def add_nodes(self, **nodes):
        """Each is (CPUs, GPUs), or its objects."""
        for name, shape in nodes.items():
            self.create(*(fleet.node(name, *shape) if isinstance(shape, tuple) else shape))

    def measure(self, node, cpu, age_s=0, **more):
        self.wait_for_watches()
        about = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeMetric"}
        self.api.request("POST", PATHS["NodeMetric"], about | {"metadata": {"name": node}})
        status = {"status": metric_status(cpu, time.time() - age_s, **more)}
        done = self.api.request("PATCH", f"{PATHS['NodeMetric']}/{node}/status", status)
        assert done["kind"] == "NodeMetric", done

    def pod(self, name):
        return self.api.request("GET", f"{PODS}/{name}")

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.api.request("GET", PODS)["items"]}

    def running(self):
        """The names of those that have a node, and are not on their way out."""
        return {
            name
            for name, pod in self.pods().items()
            if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        }

    def start(self, *names):
        """As a kubelet would. A disruption budget guards only pods that are ready."""
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.api.requests(("PATCH", f"{PODS}/{name}/status", {"status": status}) for name in names)

    def guard(self, labels, allowed):
        """A disruption budget, with the status that its controller would write."""
        spec = {"selector": {"matchLabels": labels}, "maxUnavailable": allowed}
        about = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
        path = fleet.path_of(obj := about | {"metadata": {"name": "guard"}, "spec": spec})
        self.api.request("POST", path, obj)
        counts = {"currentHealthy": 9, "desiredHealthy": 9 - allowed, "expectedPods": 9}
        status = counts | {"observedGeneration": 1, "disruptionsAllowed": allowed}
        self.api.request("PATCH", f"{path}/guard/status", {"status": status})

    def evictions(self):
        """The pods that the cluster role has had evicted, by the audit log. Trials count too."""
        return [
            request["objectRef"]["name"]
            for request in self.api.requests_by_service_accounts()
            if request.get("objectRef", {}).get("subresource") == "eviction"
            and request["responseStatus"]["code"] == 201
        ]

    def delete(self, name):
        self.api.request("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")

    def events(self, about):
        path = f"/api/v1/events?fieldSelector=involvedObject.name={about}"
        return {
            event["reason"]: event["message"] for event in self.api.request("GET", path)["items"]
        }

    # --- Waiting ---

    def wait_for_watches(self):
        """Wait until the leader has seen every object that the test has written or read.

        Each kind has its own watch, so a new pod could otherwise overtake its node or its quota.
        """
        wanted = dict(self.api.newest_versions)

        def lagging():
            name = "koordlet_cluster_watch_resource_version"
            seen = self.replica.scrape().by("kind", name, watched_namespace="")
            return {kind for kind, version in seen.items() if version < wanted.get(kind, 0)}

        if self.replica:
            becomes(lagging, set(), PATIENT_S)

    def bound(self, name):
        self.api.wait_bound(name, PATIENT_S)
        return Placed(self.pod(name))

    def place(self, *args, **more):
        return self.bound(self.create(fleet.pod(*args, **more))["metadata"]["name"])

    def pending(self, name, words):
        """The pod's reason for waiting, once it has these words."""
        deadline = time.monotonic() + PATIENT_S
        while words not in (reason := self._reason(name)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert words in reason
        return reason

    def refuse(self, words, *args, **more):
        return self.pending(self.create(fleet.pod(*args, **more))["metadata"]["name"], words)

    def _reason(self, name):
        pod = self.pod(name)
        assert "nodeName" not in pod["spec"], pod["metadata"]
        return "".join(
            condition.get("message", "") for condition in pod["status"].get("conditions", ())
        )

    def reservation(self, name, *words):
        """Once its status has all these words."""
        deadline = time.monotonic() + PATIENT_S
        while True:
            obj = self.api.request("GET", f"{RESERVATIONS}/{name}")
            status = json.dumps(obj.get("status"))
            if all(word in status for word in words):
                return obj
            assert time.monotonic() < deadline, status
            time.sleep(0.05)

    def reserve(self, obj):
        name = self.create(obj)["metadata"]["name"]
        return Placed(self.reservation(name, '"phase": "Available"'))
