"""Docker's containers, from its HTTP API."""

from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import msgspec

from koordlet.control.worker import Worker
from koordlet.host import unix_http
from koordlet.host.files import read_whole
from koordlet.model.controls import PERIOD_US
from koordlet.model.pod import Container
from koordlet.node.hooks import intake
from koordlet.runtimeproxy.runtime_socket import UnreachableError
from koordlet.runtimeproxy.standalone.containers import Found, is_wanted

T = TypeVar("T")
_TIMEOUT_S = 5


class _Pascal(msgspec.Struct, frozen=True, rename="pascal"):
    pass


class _Listed(_Pascal, frozen=True):
    id: str
    labels: dict[str, str] | None = None


class _HostConfig(_Pascal, frozen=True):
    cpu_shares: int = 0
    cpu_quota: int = 0
    cpu_period: int = 0
    nano_cpus: int = 0
    memory: int = 0
    cpuset_cpus: str = ""
    cpuset_mems: str = ""
    network_mode: str = ""


class _Config(_Pascal, frozen=True):
    labels: dict[str, str] | None = None


class _State(_Pascal, frozen=True):
    pid: int = 0


class _Inspected(_Pascal, frozen=True):
    name: str
    state: _State
    config: _Config = _Config()
    host_config: _HostConfig = _HostConfig()


class Docker:
    def __init__(self, path: Path, proc_root: Path, worker: Worker) -> None:
        self._path = path
        self._proc_root = proc_root
        self._worker = worker
        self._pids: dict[str, int] = {}

    async def running(self) -> Mapping[str, object]:
        return await self._worker.run(self._running)

    async def inspect(self, own_id: str) -> Found | None:
        return await self._worker.run(self._inspect, own_id)

    def _running(self) -> dict[str, bool]:
        """List containers.

        The list has no pids, but one that has restarted has lost its process.
        """
        listed = self._get("/containers/json", list[_Listed]) or ()
        self._pids = {
            container.id: self._pids.get(container.id, 0)
            for container in listed
            if is_wanted(container.labels or {})
        }
        return {id_: bool(self._cgroup(id_, pid)) for id_, pid in self._pids.items()}

    def _inspect(self, own_id: str) -> Found | None:
        found = self._get(f"/containers/{quote(own_id, safe='')}/json", _Inspected)
        if not (found and (cgroup := self._cgroup(own_id, found.state.pid))):
            return None
        asked = found.host_config
        self._pids[own_id] = found.state.pid
        period_us = asked.cpu_period or PERIOD_US
        quota = asked.cpu_quota or asked.nano_cpus * period_us // 10**9
        values = intake.values_of(
            asked.cpu_shares, quota, period_us, asked.memory, asked.cpuset_cpus, asked.cpuset_mems
        )
        container = Container(own_id, found.name.lstrip("/"), cgroup, values, values, period_us)
        # Limits on a namespace that it has only joined would hold its owner back too.
        has_network = asked.network_mode.partition(":")[0] not in ("host", "container")
        return Found("docker", found.config.labels or {}, container, found.state.pid, has_network)

    def _cgroup(self, own_id: str, pid: int) -> str | None:
        """Find a container's cgroup from its process, which may have moved to a cgroup below."""
        for line in (read_whole(f"{self._proc_root}/{pid}/cgroup") or "").splitlines():
            before, named, after = line.split(":", 2)[-1].partition(own_id)
            if named and "/.." not in before:
                return before + named + after.partition("/")[0]
        return None

    def _get(self, route: str, kind: type[T]) -> T | None:
        try:
            status, body = unix_http.get(str(self._path), route, _TIMEOUT_S)
            if status == HTTPStatus.NOT_FOUND:
                return None
            if status != HTTPStatus.OK:
                raise UnreachableError(f"Docker at {self._path}: status {status}")
            return msgspec.json.decode(body, type=kind)
        except (OSError, msgspec.DecodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise UnreachableError(f"Docker at {self._path}: {cause}") from None
