"""Real etcd, kube-apiserver and (optionally) kube-scheduler on loopback. No kubelet."""

import http.client
import json
import secrets
import shutil
import socket
import ssl
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from lab.downloads import conda_bin, debian_package
from lab.process import Daemon, LabError, free_port, run

Json = dict[str, Any]


def helm(*args: str | Path, home: Path) -> str:
    program = conda_bin("helm-4", "kubernetes-helm=4") / "helm"
    return run("env", "-i", f"HOME={home}", program, *args)


def _accepts(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port)):
        return True


class KubeApi:
    """A control plane with token authentication and RBAC.

    `kubeconfig` is an administrator's. To test a role, use `kubeconfig_for(service_account)`.
    """

    def __init__(self, *, scheduler: bool = False, gates: str = "") -> None:
        self.gates = gates  # feature gates, for the API server and the scheduler as they start
        self._scheduler = scheduler
        self.newest_versions: dict[str, int] = {}  # by kind, of the objects in any answer so far

    def __enter__(self) -> Self:
        self.bin = conda_bin("kube-1.34", "kubernetes-server=1.34", "kubernetes-client=1.34")
        # Not conda-forge's etcd 3.4.16: with it, a watch without a resourceVersion fails.
        self._etcd = debian_package("etcd-server", "trixie") / "usr/bin/etcd"
        with ExitStack() as self._undo:
            self.root = Path(tempfile.mkdtemp(prefix="lab-"))
            self._undo.callback(shutil.rmtree, self.root)
            self.port = free_port()
            self.url = f"https://127.0.0.1:{self.port}"
            self.ca_file = self.root / "tls.crt"
            self.token = secrets.token_hex(16)
            self._write_credentials()
            self._tls = ssl.create_default_context(cafile=self.ca_file)
            self.kubeconfig = self._write_kubeconfig("admin", self.token)
            self._start_etcd()
            self.start()
            if self._scheduler:
                self.start_scheduler()
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._undo.close()

    # --- Talking to it -------------------------------------------------------------------

    def request(self, method: str, path: str, body: Any = None, *, token: str = "") -> Json:
        """One API call. A refusal is returned, not raised: a Status object with a "code"."""
        return self.requests([(method, path, body)], token=token)[0]

    def requests(self, calls: Iterable[tuple[str, str, Any]], *, token: str = "") -> list[Json]:
        """Many, on one connection."""
        answers = []
        link = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, timeout=60)
        with closing(link):
            for method, path, body in calls:
                kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
                headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": kind}
                link.request(method, path, None if body is None else json.dumps(body), headers)
                reply = link.getresponse()
                text = reply.read().decode()
                is_json = "json" in reply.getheader("Content-Type", "")
                answers.append(
                    json.loads(text) if is_json else {"code": reply.status, "message": text}
                )
                if "dryRun" not in path:
                    self._note_versions(answers[-1])
        return answers

    def _note_versions(self, answer: Json) -> None:
        kind = answer.get("kind", "")
        objects = answer.get("items") or [] if kind.endswith("List") else [answer]
        kind = kind.removesuffix("List")
        for whole in objects:
            version = int(whole.get("metadata", {}).get("resourceVersion", 0))
            self.newest_versions[kind] = max(version, self.newest_versions.get(kind, 0))

    def create(self, path: str, body: Json) -> Json:
        created = self.request("POST", path, body)
        if created.get("kind") == "Status" and created.get("status") == "Failure":
            raise LabError(f"POST {path}: {created['message']}")
        return created

    def kubectl(self, *args: str, stdin: str = "") -> str:
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.root}/kubectl"]
        return run(self.bin / "kubectl", *flags, *args, stdin=stdin)

    def helm(self, *args: str | Path) -> str:
        return helm(f"--kubeconfig={self.kubeconfig}", *args, home=self.root)

    def requests_by_service_accounts(self) -> list[Json]:
        """From the audit log. A watch is listed as soon as it has begun."""
        lines = (self.root / "audit.log").read_text().split("\n")[:-1]
        last = {True: "ResponseStarted", False: "ResponseComplete"}
        return [e for e in map(json.loads, lines) if e["stage"] == last[e["verb"] == "watch"]]

    def token_for(self, service_account: str, namespace: str = "default", node: str = "") -> str:
        """For a service account, which is made if it is missing. As a pod's, it can name a node."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self.request("POST", accounts, {"metadata": {"name": service_account}})
        spec = (
            {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}} if node else {}
        )
        issued = self.create(f"{accounts}/{service_account}/token", {"spec": spec})
        return str(issued["status"]["token"])

    def kubeconfig_for(
        self, service_account: str, namespace: str = "default", node: str = ""
    ) -> Path:
        token = self.token_for(service_account, namespace, node)
        return self._write_kubeconfig(f"{namespace}.{service_account}.{node}", token)

    def add_node(self, name: str, capacity: Mapping[str, str] | None = None) -> Json:
        """A Ready, untainted Node object with nothing behind it."""
        amounts = {"cpu": "4", "memory": "8Gi", "pods": "110", **(capacity or {})}
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": amounts, "allocatable": amounts, "conditions": ready}
        return self.create("/api/v1/nodes", {"metadata": {"name": name}, "status": status})

    def add_pod(self, name: str, requests: Mapping[str, str] | None = None, **spec: Any) -> Json:
        """A one-container Pod in the default namespace, with limits equal to its requests."""
        resources = {"requests": requests or {}, "limits": requests or {}}
        containers = [{"name": "main", "image": "localhost/none", "resources": resources}]
        pod = {"metadata": {"name": name}, "spec": {"containers": containers, **spec}}
        return self.create("/api/v1/namespaces/default/pods", pod)

    def signal(self, number: int) -> None:
        """SIGSTOP makes a server that takes connections and never answers."""
        self._apiserver.process.send_signal(number)

    def wait_bound(self, name: str, timeout: float = 30) -> str:
        """Wait until a pod of the default namespace is scheduled; return its node."""
        deadline = time.monotonic() + timeout
        while True:
            pod = self.request("GET", f"/api/v1/namespaces/default/pods/{name}")
            if node := pod.get("spec", {}).get("nodeName"):
                return str(node)
            if time.monotonic() > deadline:
                raise TimeoutError(f"pod {name} is not bound: {pod['status']}")
            time.sleep(0.05)

    # --- Processes -----------------------------------------------------------------------

    def start(self) -> None:
        """Start the API server again after `kill()`, with the same port and data."""
        self._apiserver = self._spawn(
            self.bin / "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self.port}",
            # Nothing runs in this cluster, so the "kubernetes" Service needs no endpoints.
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.ca_file}",
            f"--tls-private-key-file={self.root}/tls.key",
            f"--client-ca-file={self.ca_file}",
            f"--token-auth-file={self.root}/tokens.csv",
            f"--audit-policy-file={self.root}/audit.json",
            f"--audit-log-path={self.root}/audit.log",
            f"--feature-gates={self.gates}",
            "--allow-privileged",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self.root}/tls.key",
            f"--service-account-signing-key-file={self.root}/tls.key",
            "--service-cluster-ip-range=10.96.0.0/24",
            # Both wait for a controller manager: one for each namespace's default account,
            # the other to lift the not-ready taint that it puts on every new node.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        self._apiserver.wait_ready(
            lambda: (
                self.request("GET", "/readyz").get("code") == 200
                and self.request("GET", "/api/v1/namespaces/default")["kind"] == "Namespace"
            )
        )

    def kill(self) -> None:
        """End the API server abruptly, to test an outage. etcd keeps the data."""
        self._apiserver.stop(grace=0)

    def _spawn(self, program: Path, *flags: str) -> Daemon:
        daemon = Daemon([str(program), *flags], self.root / f"{program.name}.log")
        self._undo.callback(daemon.stop, grace=0)
        return daemon

    def _start_etcd(self) -> None:
        port = free_port()
        self._etcd_url = f"http://127.0.0.1:{port}"
        peer = f"http://127.0.0.1:{free_port()}"
        self._spawn(
            self._etcd,
            f"--data-dir={self.root}/etcd",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ).wait_ready(lambda: _accepts(port))

    def start_scheduler(self, said: Json | None = None, *, verbosity: int = 3) -> Daemon:
        """`said` has any keys of a KubeSchedulerConfiguration."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig)},
            "leaderElection": {"leaderElect": False},
            **(said or {}),
        }
        (self.root / "scheduler.json").write_text(json.dumps(config))
        (self.root / "kube-scheduler.log").unlink(missing_ok=True)
        # Port 0 turns off its HTTPS endpoint, which would listen on every interface.
        flags = [f"--config={self.root}/scheduler.json", "--secure-port=0", f"-v={verbosity}"]
        flags.append(f"--feature-gates={self.gates}")
        scheduler = self._spawn(self.bin / "kube-scheduler", *flags)
        sign = "Handlers synced" if verbosity >= 3 else "Starting Kubernetes Scheduler"
        scheduler.wait_ready(lambda: sign in scheduler.log.read_text())
        return scheduler

    def start_controllers(self, *names: str) -> Daemon:
        """Those of kube-controller-manager, such as "deployment"."""
        flags = f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"
        program = self.bin / "kube-controller-manager"
        return self._spawn(program, *flags, f"--controllers={','.join(names)}")

    def _write_credentials(self) -> None:
        # One throwaway key serves TLS, signs service account tokens and is a client's key too.
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "7"),
            *("-subj", "/CN=koordlet-lab", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", self.root / "tls.key", "-out", self.ca_file),
        )
        (self.root / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        rules = [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]
        audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
        (self.root / "audit.json").write_text(json.dumps(audit))

    def _write_kubeconfig(self, name: str, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "current-context": "lab",
        }
        path = self.root / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path
