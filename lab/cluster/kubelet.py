"""Plays the kubelet between a real API server and a real containerd.

A real one would take over this machine's cgroups, and in the guest it is too slow to time.
"""

import json
import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from koordlet.api import keys
from lab.cluster.kube_api import Json, KubeApi
from lab.containerd import IDLE, Container, Containerd, Qos, Resources
from lab.release.manifests import DEPLOY

NODE = "lab"
_PODS = "/api/v1/namespaces/default/pods"
_SLO = "slo.koordinator.sh/v1alpha1"
_CONFIG = {"kubeletconfig": {"cgroupDriver": "cgroupfs", "cpuManagerPolicy": "none"}}


@dataclass(frozen=True)
class Workload:
    """A pod. `resources` and `extended` are each container's."""

    name: str
    qos_label: str
    resources: Resources = Resources()
    extended: Mapping[str, str] = field(default_factory=dict)
    commands: Mapping[str, Sequence[str]] = field(default_factory=lambda: {"main": IDLE})
    annotations: Mapping[str, str] = field(default_factory=dict)
    host_network: bool = True

    @property
    def kube_qos(self) -> Qos:
        own = self.resources
        if own.cpu_request == own.cpu_limit != 0 and own.memory_limit:
            return "Guaranteed"
        return "Burstable" if own.cpu_request else "BestEffort"

    def manifest(self) -> Json:
        """As Koordinator's webhook leaves it, with its extended resources in an annotation too."""
        own = self.resources
        notes = dict(self.annotations)
        requests = {"cpu": f"{own.cpu_request}m"} if own.cpu_request else {}
        limits = {"cpu": f"{own.cpu_limit}m"} if own.cpu_limit else {}
        limits |= {"memory": str(own.memory_limit)} if own.memory_limit else {}
        if self.extended:
            each = {"requests": self.extended, "limits": self.extended}
            spec = {"containers": dict.fromkeys(self.commands, each)}
            notes[keys.EXTENDED_RESOURCE_SPEC] = json.dumps(spec)
        resources = {
            "requests": {**requests, **self.extended},
            "limits": {**limits, **self.extended},
        }
        containers = [{"name": n, "image": "none", "resources": resources} for n in self.commands]
        labels = {keys.QOS_CLASS: self.qos_label} if self.qos_label else {}
        return {
            "metadata": {"name": self.name, "labels": labels, "annotations": notes},
            "spec": {"nodeName": NODE, "containers": containers, "hostNetwork": self.host_network},
        }


class StandaloneKubelet:
    """With no API server."""

    def __init__(self, node: Containerd) -> None:
        self.node = node
        self._burstable: dict[str, int] = {}  # those pods' CPU requests, by name
        for tier in ("burstable", "besteffort"):
            node.cgroups.create(f"{node.cgroups.root}/kubepods/{tier}", accounting=True)
        self.set_tiers()

    def set_tiers(self, memory_limit: int = 0) -> None:
        """The kubelet's own values."""
        cgroups = self.node.cgroups
        kubepods = f"{self.node.cgroups.root}/kubepods"
        cgroups.limit(kubepods, 1024 * (os.cpu_count() or 1), 0, memory_limit)
        for tier in ("burstable", "besteffort"):
            cgroups.set_quota_us(f"{kubepods}/{tier}", None)
        self.weigh_tiers()

    def weigh_tiers(self) -> None:
        """These weights are what protects services from BestEffort pods."""
        cgroups = self.node.cgroups
        name = self.node.cgroups.pick("cpu.shares", "cpu.weight")
        burstable = min(max(sum(self._burstable.values()) * 1024 // 1000, 2), 262144)
        for tier, shares in (("burstable", burstable), ("besteffort", 2)):
            cgroups.write(f"{cgroups.root}/kubepods/{tier}", name, cgroups.kubelet_weight(shares))

    def run(self, workload: Workload) -> list[Container]:
        return self.start(workload, workload.manifest()["metadata"] | {"uid": str(uuid.uuid4())})

    def start(
        self, workload: Workload, about: Json, cdi_devices: Sequence[str] = ()
    ) -> list[Container]:
        node = self.node
        own = workload.resources
        count = len(workload.commands)
        if workload.kube_qos == "Burstable":
            self._burstable[workload.name] = own.cpu_request * count
        self.weigh_tiers()
        pod = node.run_pod(
            workload.name,
            about["labels"],
            about.get("annotations"),
            workload.kube_qos,
            resources=Resources(
                own.cpu_request * count, own.cpu_limit * count, own.memory_limit * count
            ),
            uid=about["uid"],
            host_network=workload.host_network,
        )
        return [
            node.run_container(pod, name, command, own, cdi_devices=cdi_devices)
            for name, command in workload.commands.items()
        ]

    def remove(self, container: Container) -> None:
        """Its whole pod."""
        self.node.remove(container.pod)
        self.forget(container.pod.name)

    def forget(self, name: str) -> None:
        self._burstable.pop(name, None)


class Kubelet(StandaloneKubelet):
    """It also serves the read-only routes that the Go koordlet needs, on loopback."""

    def __init__(self, api: KubeApi, node: Containerd) -> None:
        super().__init__(node)
        self.api = api
        self._listed: dict[str, str] = {}  # each pod's JSON, by name

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            server = undo.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), self._handler()))
            threading.Thread(target=server.serve_forever).start()
            undo.callback(server.shutdown)
            self.port = server.server_port
            self._register()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._undo.close()

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        listed = self._listed

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                pods = f'{{"items": [{",".join(list(listed.values()))}]}}'
                body = json.dumps(_CONFIG) if self.path == "/configz" else pods
                self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{body}".encode())

        return Handler

    def _register(self) -> None:
        api = self.api
        api.kubectl("create", "-f", str(DEPLOY / "crds"))
        api.kubectl("wait", "--for=condition=established", "crd", "--all")
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        api.add_node(NODE, {"cpu": str(os.cpu_count()), "memory": str(memory), "pods": "500"})
        addresses = [{"type": "InternalIP", "address": "127.0.0.1"}]
        api.request("PATCH", f"/api/v1/nodes/{NODE}/status", {"status": {"addresses": addresses}})
        for kind in ("NodeSLO", "NodeMetric"):  # as koord-manager would
            body = {"apiVersion": _SLO, "kind": kind, "metadata": {"name": NODE}, "spec": {}}
            api.create(f"/apis/{_SLO}/{kind.lower()}s", body)

    def set_policy(self, spec: Json) -> None:
        path = f"/apis/{_SLO}/nodeslos/{NODE}"
        self.api.request("PUT", path, self.api.request("GET", path) | {"spec": spec})

    def run(self, workload: Workload) -> list[Container]:
        containers = self.start(workload, self.bind(workload))
        self._report(containers)
        return containers

    def bind(self, workload: Workload) -> Json:
        """Returns the new pod's metadata."""
        return dict(self.api.create(_PODS, workload.manifest())["metadata"])

    def _report(self, containers: list[Container]) -> None:
        name = containers[0].pod.name
        running = {"state": {"running": {}}, "ready": True, "image": "none"}
        statuses = [
            {"name": one.name, "containerID": f"containerd://{one.id}", **running}
            for one in containers
        ]
        status = {"status": {"phase": "Running", "containerStatuses": statuses}}
        listed = self.api.request("PATCH", f"{_PODS}/{name}/status", status)
        self._listed[name] = json.dumps(listed)

    def forget(self, name: str) -> None:
        super().forget(name)
        self._listed.pop(name, None)
        self.api.request("DELETE", f"{_PODS}/{name}?gracePeriodSeconds=0")
