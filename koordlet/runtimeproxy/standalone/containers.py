"""Containers that never pass through CRI. Each with a label of Koordinator's is a pod."""

import logging
import os
import posixpath
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from koordlet.api import keys
from koordlet.model.pod import Container, Pod, Sandbox
from koordlet.node.hooks import intake
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state.events import SandboxRemoved, SandboxStarted
from koordlet.runtimeproxy.runtime_socket import UnreachableError

log = logging.getLogger(__name__)

_KUBELETS = "io.kubernetes.pod.uid"
_REVISITS = 2  # a look; nothing else would tell of an update


@dataclass(frozen=True, slots=True)
class Found:
    namespace: str
    labels: Mapping[str, str]
    container: Container
    pid: int
    has_network: bool


class Finder(Protocol):
    """Lists one daemon's containers. Its methods raise UnreachableError."""

    async def running(self) -> Mapping[str, object]:
        """Return, by id, a value that changes when a container restarts."""

    async def inspect(self, own_id: str) -> Found | None:
        """Inspect a container. None if it has gone."""


def is_wanted(labels: Mapping[str, str]) -> bool:
    return _KUBELETS not in labels and any(keys.DOMAIN in key for key in labels)


def to_pod(found: Found) -> Pod:
    """Make a pod of one container. It has only labels, so they serve as annotations too."""
    container = found.container
    labels = found.labels
    identity = (container.id, found.namespace, container.name)
    parent = posixpath.dirname(container.cgroup or "")
    pod = intake.pod_of(
        container.id, identity, labels, labels, parent, container.requested, overhead={}
    )
    if len(pod.specs) == 1:  # whatever name it was listed under
        pod = replace(pod, specs=(replace(pod.specs[0], name=container.name),))
    sandbox = Sandbox(container.id, None, has_network=found.has_network, pid=found.pid)
    return replace(
        pod,
        sandboxes={container.id: sandbox},
        containers={container.id: container},
        is_standalone=True,
    )


class Standalone:
    def __init__(self, hooks: RuntimeHooks, finder: Finder, proc_root: Path) -> None:
        self._hooks = hooks
        self._finder = finder
        self._proc_root = proc_root
        self._seen: dict[str, object] = {}
        self._pods: dict[str, Pod] = {}  # as they were found
        self._to_revisit: deque[str] = deque()
        self.problem = ""

    @property
    def has_pods(self) -> bool:
        return bool(self._pods)

    async def look(self) -> None:
        try:
            running = await self._finder.running()
            for own_id in self._seen.keys() - running.keys():
                del self._seen[own_id]
                self._put(own_id, None)
            queue = self._to_revisit = self._to_revisit or deque(self._pods)
            due = {queue.popleft() for _ in range(min(len(queue), _REVISITS))}
            for own_id, version in running.items():
                if own_id in due or self._seen.get(own_id) != version:
                    found = await self._finder.inspect(own_id)
                    self._put(own_id, to_pod(found) if found and is_wanted(found.labels) else None)
                    if found:
                        self._seen[own_id] = version
            self.problem = ""
        except UnreachableError as error:
            if self._pods and self.problem != str(error):
                log.warning("%s; will keep trying", error)
            self.problem = str(error)
            self.drop_exited()

    def drop_exited(self) -> None:
        """Drop containers whose process has gone, while their daemon cannot be asked."""
        for own_id, pod in list(self._pods.items()):
            if not os.path.exists(f"{self._proc_root}/{pod.sandboxes[own_id].pid}"):
                del self._seen[own_id]
                self._put(own_id, None)

    def _put(self, own_id: str, pod: Pod | None) -> None:
        if pod == self._pods.get(own_id):
            return
        if pod:
            self._pods[own_id] = pod
            self._hooks.notify(SandboxStarted(pod))
            return
        del self._pods[own_id]
        if known := self._hooks.state.pods.get(own_id):
            self._hooks.notify(SandboxRemoved(known.uid, own_id))
