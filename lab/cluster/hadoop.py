"""A real, unmodified Hadoop YARN on loopback: two ResourceManagers and a NodeManager."""

import json
import shutil
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from lab.downloads import maven_jars
from lab.process import Daemon, UnavailableError, free_port, run

VERSION = "3.4.1"
_PARTS: tuple[str, ...] = (
    "common",
    "yarn-client",
    "yarn-server-resourcemanager",
    "yarn-server-nodemanager",
)
_PARTS += ("yarn-server-timelineservice",)  # the others load its classes, but do not ask for it
_YARN = "org.apache.hadoop.yarn"
_JVM = (
    "-Xmx256m",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",  # it would go to /tmp, whatever java.io.tmpdir says
    "-Djava.net.preferIPv4Stack=true",
)
_OPENS = "--add-opens=java.base/java.lang=ALL-UNNAMED"  # Guice needs it since Java 17
_ADDRESSES = ("", "scheduler.", "resource-tracker.", "admin.", "webapp.")
_LOGGING = """log4j.rootLogger=INFO,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""
_QUEUES = {"root.queues": "default", "root.default.capacity": 100, "maximum-am-resource-percent": 1}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Hadoop:
    def __enter__(self) -> Self:
        self._jars = maven_jars(
            f"hadoop-{VERSION}", *(f"org.apache.hadoop:hadoop-{part}:{VERSION}" for part in _PARTS)
        )
        if not (java := shutil.which("java")):
            raise UnavailableError("Hadoop needs Java")
        with ExitStack() as self._undo:
            self._root = Path(self._undo.enter_context(tempfile.TemporaryDirectory(prefix="lab-")))
            here = f"-Djava.io.tmpdir={self._root}", "-cp", f"{self._root}:{self._jars}/*"
            self._java = java, *_JVM, _OPENS, *here
            self.node_id = f"localhost:{free_port()}"
            self.urls = dict[str, str]()
            self._configure()
            self.managers = {
                name: self._spawn(name, "server.resourcemanager.ResourceManager")
                for name in self.urls
            }
            self._spawn("node", "server.nodemanager.NodeManager")
            for name, daemon in self.managers.items():
                daemon.wait_ready(lambda name=name: self.call("info", at=name))  # type: ignore[misc]
            self.activate("rm1")
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._undo.close()

    def activate(self, name: str) -> None:
        """Returns once the NodeManager has joined it."""
        self._active = name
        admin = f"{_YARN}.client.cli.RMAdminCLI", "-transitionToActive", "--forceactive", name
        run("env", "-i", *self._java, *admin)
        self.managers[name].wait_ready(self.node)

    def node(self) -> dict[str, Any]:
        nodes = self.call("nodes")["nodes"].get("node") or [{}]
        return dict(nodes[0])

    def submit(self, seconds: int, mib: int) -> str:
        """An application that is one sleeping container. Returns its id."""
        name = str(self.call("apps/new-application", "POST", {})["application-id"])
        container = {"commands": {"command": f"sleep {seconds}"}}
        size = {"memory": mib, "vCores": 1}
        about = {"application-id": name, "application-type": "YARN", "max-app-attempts": 1}
        self.call("apps", "POST", about | {"am-container-spec": container, "resource": size})
        return name

    def kill(self, application: str) -> None:
        self.call(f"apps/{application}/state", "PUT", {"state": "KILLED"})

    def call(self, path: str, method: str = "GET", body: object = None, at: str = "") -> Any:
        request = urllib.request.Request(
            f"{self.urls[at or self._active]}/ws/v1/cluster/{path}?user.name=yarn",
            None if body is None else json.dumps(body).encode(),
            {"Accept": "application/json", "Content-Type": "application/json"},
            method=method,
        )
        with _DIRECT.open(request, timeout=30) as reply:
            return json.loads(reply.read() or "{}")

    def _spawn(self, name: str, main: str) -> Daemon:
        argv = [*self._java, f"-Down.id={name}", f"{_YARN}.{main}"]
        home = {"HADOOP_HOME": str(self._root), "HADOOP_YARN_HOME": str(self._root)}
        daemon = Daemon(argv, self._root / f"{name}.log", home)
        grace_s = 10 if name == "node" else 0  # a NodeManager ends its containers
        self._undo.callback(daemon.stop, grace=grace_s)
        return daemon

    def _configure(self) -> None:
        """By default every one of these servers would listen on all interfaces."""
        managers: dict[str, object] = {
            "ha.enabled": "true",
            "ha.automatic-failover.enabled": "false",
            "ha.rm-ids": "rm1,rm2",
            "ha.id": "${own.id}",
            "cluster-id": "lab",
            "connect.retry-interval.ms": 500,
        }
        for name in ("rm1", "rm2"):
            managers[f"hostname.{name}"] = "127.0.0.1"
            managers |= {f"{key}address.{name}": f"127.0.0.1:{free_port()}" for key in _ADDRESSES}
            self.urls[name] = f"http://{managers[f'webapp.address.{name}']}"
        node = {
            "hostname": "127.0.0.1",
            "address": self.node_id,
            "localizer.address": f"127.0.0.1:{free_port()}",
            "webapp.address": f"127.0.0.1:{free_port()}",
            "local-dirs": self._root / "local",
            "log-dirs": self._root / "logs",
            "resource.memory-mb": 8192,
            "resource.cpu-vcores": 8,
            "disk-health-checker.enable": "false",
        }
        properties = {f"yarn.resourcemanager.{key}": value for key, value in managers.items()}
        properties |= {f"yarn.nodemanager.{key}": value for key, value in node.items()}
        # By default, every ResourceManager of a user shares one folder in /tmp.
        properties["yarn.node-attribute.fs-store.root-dir"] = f"file://{self._root}/${{own.id}}"
        self._write("yarn-site.xml", properties)
        self._write("core-site.xml", {"hadoop.tmp.dir": self._root / "tmp"})
        queues = {f"yarn.scheduler.capacity.{key}": value for key, value in _QUEUES.items()}
        self._write("capacity-scheduler.xml", queues)
        (self._root / "log4j.properties").write_text(_LOGGING)

    def _write(self, name: str, properties: dict[str, Any]) -> None:
        entries = (
            f"<property><name>{k}</name><value>{v}</value></property>"
            for k, v in properties.items()
        )
        (self._root / name).write_text(f"<configuration>{''.join(entries)}</configuration>")
