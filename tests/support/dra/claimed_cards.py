"""Play the scheduler and the kubelet for pods that each claim one GPU."""

import time

import grpc

from lab.cluster.dra_kubelet import DriverClient
from lab.cluster.kubelet import NODE
from tests.support.cluster import PODS
from tests.support.dra.claims import CLAIMS, GPU, claim, request

_PATIENCE_S = 60


class ClaimedCards:
    def __init__(self, api, daemon, count, revive):
        """`revive` is called before each try, in case the daemon has been killed."""
        self._api = api
        self._daemon = daemon
        self._revive = revive
        self._free = [f"gpu-{number}" for number in range(count)]
        self._held = {}  # each pod's claim and card, by its name

    def bind(self, workload):
        """Return the new pod's metadata."""
        name = workload.name
        pod = workload.manifest()
        pod["spec"]["resourceClaims"] = [{"name": "card", "resourceClaimName": name}]
        pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "card"}]
        self._api.create(CLAIMS, claim(name, request(GPU)))
        return self._api.create(PODS, pod)["metadata"]

    def prepare(self, about):
        """Allocate a free card to a pod. Return its CDI names."""
        name = about["name"]
        card = self._free.pop(0)
        result = {"request": "gpu", "driver": GPU, "pool": NODE, "device": card}
        status = {
            "allocation": {"devices": {"results": [result]}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": about["uid"]}],
        }
        allocated = self._api.request("PATCH", f"{CLAIMS}/{name}/status", {"status": status})
        self._held[name] = allocated, card
        devices = []

        def attempt(driver):
            (outcome,) = driver.prepare(allocated)
            devices[:] = outcome.devices
            return outcome.error

        self._until_done(attempt)
        return [cdi_name for device in devices for cdi_name in device.cdi_names]

    def release(self, name):
        """Unprepare and delete a pod's claim."""
        if name in self._held:
            allocated, card = self._held.pop(name)
            self._until_done(lambda driver: driver.unprepare(allocated)[0])
            self._free.append(card)
        self._api.request("DELETE", f"{CLAIMS}/{name}")

    def _until_done(self, attempt):
        """Repeat a call until it returns no error, as the kubelet does."""
        deadline_s = time.monotonic() + _PATIENCE_S
        while True:
            self._revive()
            try:
                with DriverClient(self._daemon.kubelet_dir, GPU, timeout_s=5) as driver:
                    error = attempt(driver)
            except grpc.RpcError as failure:
                error = failure
            if not error:
                return
            assert time.monotonic() < deadline_s, error
            time.sleep(0.1)
