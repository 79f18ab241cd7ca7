"""A cluster's node whose daemon is its DRA drivers. The test plays the kubelet."""

import json
import os
from contextlib import contextmanager

from koordlet.api.dra import Driver
from lab.cluster.dra_kubelet import DriverClient
from lab.cluster.kube_api import KubeApi
from lab.koordlet import COMMAND
from lab.process import UnavailableError, run
from lab.release.manifests import CHART
from tests.support.cluster import NAMESPACE, PODS, ClusterNode
from tests.support.dra.claims import CLAIMS, SLICES
from tests.support.fakes.fake_gpus import FakeCard, FakeDriver, bus_of, put_cdi_spec
from tests.support.sysfs import put, write_cpus, write_pci, write_rdma, write_vf
from tests.support.waiting import becomes


@contextmanager
def control_plane(gates=""):
    if os.geteuid() != 0:
        raise UnavailableError("fetching etcd needs root")
    with KubeApi(gates=gates) as api:
        api.start_scheduler({"podMaxBackoffSeconds": 1})
        where = f"--namespace={NAMESPACE}", "--create-namespace"
        api.helm("install", "koordlet", CHART, *where, "--set=dra.enabled=true")
        yield api


class DraNode(ClusterNode):
    """Two NUMA nodes, each with 4 cores of 2 threads, and 2 GPUs under one PCIe root.

    The only NIC, which has 2 VFs, is under the root of GPUs 2 and 3.
    """

    def __init__(self, api, name, daemon, runtime, cgroups):
        super().__init__(api, name, daemon, runtime, cgroups)
        home = daemon.home
        self.sys = home / "sys"
        self.set_cpus(nodes=2, cores=4)
        amounts = {"cpu": "16"}
        api.request("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"allocatable": amounts}})
        self.driver = FakeDriver(home / "driver").install(4)
        for n in range(4):
            write_pci(self.sys, f"pci0000:1{n // 2}/{bus_of(n)[4:].lower()}", node=n // 2)
        self.nic = write_pci(self.sys, "pci0000:11/0000:3b:00.0", node=1)
        write_rdma(self.sys, self.nic, "mlx5_0", 0)
        for number in (0, 1):
            write_vf(self.sys, self.nic, number, f"mlx5_{number + 1}", number + 1)
        put(home / "hami/libvgpu.so", "")
        self.install_libraries("libcuda.so.1")
        daemon.flags.append("--reconcile-interval=300ms")

    def set_cpus(self, nodes, cores):
        write_cpus(self.sys, nodes=nodes, cores=cores)
        self.cgroups.cpus = f"0-{2 * nodes * cores - 1}"
        self.cgroups.set("/", "cpuset.cpus.effective", self.cgroups.cpus)

    def enlarge(self):
        """To 8 NUMA nodes, 768 CPUs and 16 GPUs."""
        self.set_cpus(nodes=8, cores=48)
        for n in range(4, 16):
            self.driver.cards.append(FakeCard(f"GPU-{n}", n, bus_of(n)))
            write_pci(self.sys, f"pci0000:1{n // 2}/{bus_of(n)[4:].lower()}", node=n // 2)
        self.driver.save()

    def install_libraries(self, name):
        put(library := self.daemon.home / "driver" / name, "")
        files = {f"GPU-{n}": [f"/dev/nvidia{n}"] for n in range(4)}
        put_cdi_spec(self.daemon.home / "cdi", "nvidia.com/gpu", library, files)

    def start_with_dra(self, cards=4):
        self.start("--dra=on")
        becomes(lambda: len(self.published(Driver.GPU)), cards)
        becomes(lambda: all(map(self.published, Driver)), True)

    # --- The API server ---

    def slices(self):
        return self.api.request("GET", f"{SLICES}?fieldSelector=spec.nodeName={self.name}")["items"]

    def published(self, driver):
        specs = (one["spec"] for one in self.slices() if one["spec"]["driver"] == driver)
        return {device["name"]: device for spec in specs for device in spec["devices"]}

    def submit(self, claim, pod):
        self.api.create(CLAIMS, claim)
        self.api.create(PODS, pod)

    def schedule(self, claim, pod):
        """Return the claim, as the scheduler has allocated it."""
        self.submit(claim, pod)
        assert self.api.wait_bound(pod["metadata"]["name"]) == self.name
        return self.api.request("GET", f"{CLAIMS}/{claim['metadata']['name']}")

    def delete(self, name):
        """Delete a pod and its claim by force."""
        self.api.request("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
        self.api.request("PATCH", f"{CLAIMS}/{name}", {"metadata": {"finalizers": None}})
        self.api.request("DELETE", f"{CLAIMS}/{name}")

    # --- The kubelet ---

    def plugin(self, driver):
        return DriverClient(self.daemon.kubelet_dir, driver)

    def prepare(self, claim):
        """Return the CDI names of its devices, or the error."""
        names = []
        for driver in _drivers_of(claim):
            with self.plugin(driver) as plugin:
                (outcome,) = plugin.prepare(claim)
            if outcome.error:
                return outcome.error
            names += (name for device in outcome.devices for name in device.cdi_names)
        return names

    def unprepare(self, claim):
        for driver in _drivers_of(claim):
            with self.plugin(driver) as plugin:
                assert plugin.unprepare(claim) == [""]

    def launch(self, claim, pod):
        """Schedule, prepare and run. Return the claim."""
        allocated = self.schedule(claim, pod)
        assert isinstance(outcome := self.prepare(allocated), list), outcome
        reply = self.run(self.pod(pod["metadata"]["name"]), tier="burstable")
        assert not isinstance(reply, str), reply
        return allocated

    def stop_pod(self, name):
        self.runtime.notify("StopPodSandbox", self.running.pop(name)[0])

    def cpus_of(self, name):
        """Return the cpuset that its container was created with."""
        return self.running[name][1].linux.resources.cpu.cpus

    def specs(self):
        return [json.loads(path.read_text()) for path in self.daemon.home.glob("cdi/k8s.*.json")]

    def edits(self, cdi_names):
        """Return what the runtime would add to a container, as sets."""
        by_name = {
            f"{spec['kind']}={device['name']}": device["containerEdits"]
            for spec in self.specs()
            for device in spec["devices"]
        }
        edits = [by_name[name] for name in cdi_names]
        return {
            "env": {variable for one in edits for variable in one["env"]},
            "files": {node["path"] for one in edits for node in one["deviceNodes"]},
            "mounts": {mount["containerPath"] for one in edits for mount in one["mounts"]},
        }

    def from_a_laptop(self, *words):
        flags = f"--kubeconfig={self.api.kubeconfig}", f"--state-dir={self.daemon.home}/none"
        return json.loads(run(*COMMAND, *words, *flags, "--config=/dev/null", "-o", "json"))

    def gpu_holders(self):
        (shown,) = self.from_a_laptop("status")["nodes"]
        return [[(one["pod"], one["percent"]) for one in card["holders"]] for card in shown["gpus"]]

    def feature(self, name):
        return next(
            row for row in self.daemon.report("doctor")["features"] if row["feature"] == name
        )


def _drivers_of(claim):
    return sorted({one["driver"] for one in claim["status"]["allocation"]["devices"]["results"]})
