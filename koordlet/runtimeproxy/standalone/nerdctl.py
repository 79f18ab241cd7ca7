"""The containers of nerdctl and ctr, from containerd's own API."""

from collections.abc import Mapping

import msgspec

from koordlet.runtimeproxy import oci
from koordlet.runtimeproxy.cri_client import CriClient
from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from koordlet.runtimeproxy.standalone.containers import Found

_SERVICES = "/containerd.services."
_OTHERS = "k8s.io", "moby"  # the namespaces of CRI and of Docker
_ALIVE = 2, 4, 5  # running, paused, pausing


class Nerdctl:
    def __init__(self, calls: CriClient) -> None:
        self._calls = calls
        self._tasks: dict[str, tuple[str, int]] = {}  # namespace and pid, by id

    async def running(self) -> Mapping[str, object]:
        ask = self._calls.ask
        found = dict[str, tuple[str, int]]()
        namespaces = await ask(f"{_SERVICES}namespaces.v1.Namespaces/List", cri.Namespaces)
        for name in (item.name for item in namespaces.items if item.name not in _OTHERS):
            tasks = await ask(f"{_SERVICES}tasks.v1.Tasks/List", cri.Tasks, None, _within(name))
            found |= {item.id: (name, item.pid) for item in tasks.items if item.status in _ALIVE}
        self._tasks = found
        return found

    async def inspect(self, own_id: str) -> Found | None:
        namespace, pid = self._tasks[own_id]
        method = f"{_SERVICES}containers.v1.Containers/Get"
        try:
            found = await self._calls.ask(
                method, cri.StoredContainer, cri.Id(id=own_id), _within(namespace)
            )
            spec = msgspec.json.decode(found.item.spec.json, type=oci.OciSpec)
        except (LookupError, msgspec.DecodeError):
            return None
        labels = dict(found.item.labels)
        container = oci.to_container(own_id, labels.get("nerdctl/name") or own_id, spec, {}, {})
        is_joined = any(entry.type == "network" and entry.path for entry in spec.linux.namespaces)
        return Found(namespace, labels, container, pid, spec.has_network and not is_joined)


def _within(namespace: str) -> list[tuple[str, str]]:
    return [("containerd-namespace", namespace)]
