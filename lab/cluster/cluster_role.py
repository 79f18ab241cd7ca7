"""The chart's cluster role and scheduler, as processes on loopback with the chart's own rights."""

import base64
import json
import os
import signal
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import yaml

from lab.cluster.kube_api import Json, KubeApi
from lab.koordlet import COMMAND, Scrape, http_get
from lab.process import Daemon, LabError, free_port
from lab.release.manifests import CHART, NAMESPACE

NAME = "koordlet-cluster"
_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations/" + NAME
_OWN = f"/api/v1/namespaces/{NAMESPACE}"
# 127.0.0.1, spelt so that the product does not take it for loopback, and asks for mutual TLS.
SEEMINGLY_REMOTE = "127.1"


def install(api: KubeApi, **role: Any) -> None:
    """Or upgrade. `role` has values under clusterRole."""
    values = api.root / "values.json"
    values.write_text(json.dumps({"clusterRole": {"enabled": True, **role}}))
    where = f"--namespace={NAMESPACE}", "--create-namespace"
    api.helm("upgrade", "--install", "koordlet", CHART, *where, f"--values={values}")


def send_webhooks_to(api: KubeApi, port: int) -> None:
    """No Service leads anywhere here."""
    for path in map(_WEBHOOKS.format, ("mutating", "validating")):
        hooks = api.request("GET", path)["webhooks"]
        for hook in hooks:
            url = f"https://127.0.0.1:{port}/{hook['name'].partition('.')[0]}"
            hook["clientConfig"] = {"url": url, "caBundle": hook["clientConfig"].get("caBundle")}
        api.request("PATCH", path, {"webhooks": hooks})


def save_client_files(api: KubeApi, home: Path) -> dict[str, str]:
    """What the scheduler's pod would have mounted, as its `tlsConfig`."""
    data = api.request("GET", f"{_OWN}/secrets/{NAME}")["data"]
    names = {"caFile": "ca.crt", "certFile": "client.crt", "keyFile": "client.key"}
    for name in names.values():
        (home / name).write_bytes(base64.b64decode(data[name]))
    return {key: str(home / name) for key, name in names.items()}


def scheduler_config(api: KubeApi, port: int) -> Json:
    """The chart's, for an extender on that port."""
    text = api.request("GET", f"{_OWN}/configmaps/koordlet-scheduler")["data"]["config.yaml"]
    config: Json = yaml.safe_load(text)
    reach = {
        "urlPrefix": f"https://127.0.0.1:{port}",
        "tlsConfig": save_client_files(api, api.root),
    }
    config["extenders"] = [extender | reach for extender in config["extenders"]]
    account = api.kubeconfig_for("koordlet-scheduler", NAMESPACE)
    return config | {"clientConnection": {"kubeconfig": str(account)}}


class Replica:
    def __init__(
        self, api: KubeApi, port: int, *flags: str, environment: Mapping[str, str] | None = None
    ) -> None:
        """Replicas may share the extender's `port`, since only the leader listens."""
        self.addr_port = free_port()
        self._log = api.root / f"replica-{self.addr_port}.log"
        self._environment = {k: v for k, v in os.environ.items() if k.startswith("PYTHON")}
        self._environment |= environment or {}
        self._argv = [
            *COMMAND,
            "run",
            "--cluster-role",
            f"--config={os.devnull}",
            f"--kubeconfig={api.kubeconfig_for(NAME, NAMESPACE)}",
            f"--addr=127.0.0.1:{self.addr_port}",
            f"--extender-addr={SEEMINGLY_REMOTE}:{port}",
            *flags,
        ]

    def __enter__(self) -> Self:
        self._daemon = Daemon(self._argv, self._log, self._environment)
        self.process = self._daemon.process
        with ExitStack() as undo:
            undo.callback(self.kill)
            self._daemon.wait_ready(lambda: self.get("/readyz")[0] == 200)
            undo.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        try:
            if self.process.poll() is None:
                self.stop()
        finally:
            self.kill()

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        if status := self.process.wait(30):
            raise LabError(f"the cluster role exited {status}:\n{self.log()[-3000:]}")

    def kill(self) -> None:
        self._daemon.stop(grace=0)

    def log(self) -> str:
        return self._log.read_text()

    def get(self, route: str) -> tuple[int, str]:
        return http_get(self.addr_port, route)

    def scrape(self) -> Scrape:
        return Scrape(self.get("/metrics")[1])

    def leads(self) -> bool:
        return self.scrape().get("koordlet_cluster_leader") == 1
