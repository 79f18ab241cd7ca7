"""A YARN cluster's ResourceManagers, through their REST API. Setting capacity needs Hadoop 3.3."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from koordlet.cluster.yarn.shares import YarnResources
from koordlet.control.backoff import RetryableError

T = TypeVar("T")

_TIMEOUT = aiohttp.ClientTimeout(total=10, sock_connect=2)
_ALIVE = "NEW,RUNNING,UNHEALTHY,DECOMMISSIONING"


class YarnError(RetryableError):
    is_particular = True  # one NodeManager's refusal must not hold up the others


class NodeManager(NamedTuple):
    """A NodeManager, as its ResourceManager reports it."""

    capacity: YarnResources
    used: YarnResources
    is_running: bool


class _Resource(msgspec.Struct, rename="camel"):
    memory: int = 0
    v_cores: int = 0


class _Node(msgspec.Struct, rename="camel"):
    id: str
    state: str
    total_resource: _Resource
    used_resource: _Resource = msgspec.field(default_factory=_Resource)


class _NodeList(msgspec.Struct):
    node: list[_Node] = msgspec.field(default_factory=list)


class _Nodes(msgspec.Struct):
    nodes: _NodeList | None = None


class _Info(msgspec.Struct, rename="camel"):
    ha_state: str
    id: int


class _About(msgspec.Struct, rename="camel"):
    cluster_info: _Info


class ResourceManagers:
    def __init__(self, session: aiohttp.ClientSession, urls: Sequence[str], user: str) -> None:
        self._session = session
        self._urls = list(urls)
        self._user = user
        self.epoch: tuple[str, int] | None = None  # which one is active, and since when

    async def nodes(self) -> dict[str, NodeManager]:
        await self._find_active()
        found = (await self._call(self._urls[0], "nodes", _Nodes, states=_ALIVE)).nodes
        return {
            node.id: NodeManager(
                _size(node.total_resource), _size(node.used_resource), node.state == "RUNNING"
            )
            for node in (found.node if found else ())
        }

    async def resize(self, node_id: str, size: YarnResources) -> None:
        """Set a NodeManager's capacity.

        Containers that no longer fit run on, until koordlet evicts them.
        """
        body = {"resource": {"memory": size.mib, "vCores": size.vcores}, "overCommitTimeout": -1}
        await self._call(
            self._urls[0], f"nodes/{quote(node_id, safe=':')}/resource", _Resource, body
        )

    async def _find_active(self) -> None:
        """Put the active ResourceManager first among the URLs.

        A standby's redirect is not followed, so only the addresses that the operator gave are used.
        """
        causes = []
        for url in list(self._urls):
            try:
                info = (await self._call(url, "info", _About)).cluster_info
            except YarnError as error:
                causes.append(str(error))
                continue
            if info.ha_state == "ACTIVE":
                self._urls.sort(key=lambda other: other != url)
                self.epoch = url, info.id
                return
            causes.append(f"{url} is {info.ha_state.lower()}")
        raise YarnError("no ResourceManager is active: " + "; ".join(sorted(causes)))

    async def _call(self, url: str, path: str, kind: type[T], body: Any = None, **query: str) -> T:
        try:
            async with self._session.request(
                "POST" if body else "GET",
                f"{url}/ws/v1/cluster/{path}",
                params={"user.name": self._user, **query},
                json=body,
                headers={"Accept": "application/json", "X-XSRF-Header": "koordlet"},
                allow_redirects=False,
                timeout=_TIMEOUT,
            ) as reply:
                data = await reply.read()
            if reply.status != HTTPStatus.OK:
                excerpt = " ".join(data[:300].decode(errors="replace").split())
                raise YarnError(f"{url} answers {path} with {reply.status} {excerpt}")
            return msgspec.json.decode(data, type=kind)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise YarnError(f"cannot reach {url}: {str(error) or 'it timed out'}") from None
        except msgspec.DecodeError as error:
            raise YarnError(f"{url} does not answer {path} as a ResourceManager: {error}") from None


def _size(resource: _Resource) -> YarnResources:
    return YarnResources(resource.v_cores, resource.memory)
