"""One replica of the cluster role: it serves the webhooks, and leads while it holds the Lease."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from koordlet.api import keys
from koordlet.api.errors import InputError, RefusedError
from koordlet.cluster.amplifier import Amplifier
from koordlet.cluster.credentials import Credentials
from koordlet.cluster.lease import Lease
from koordlet.cluster.link import Link
from koordlet.cluster.metrics import Metrics, WatchProgress
from koordlet.cluster.serving import Address, serving
from koordlet.cluster.term import Policies, Term
from koordlet.cluster.webhooks import Webhooks
from koordlet.control.faults import contained
from koordlet.kube.backoff import Backoff
from koordlet.kube.client import POD, Api

log = logging.getLogger(__name__)

Job = Coroutine[None, None, None]
_RECHECK_S = 10


@dataclass(frozen=True, slots=True)
class RoleOptions:
    """The operator's flags."""

    name: str
    namespace: str
    config_map: str
    pod_name: str  # empty outside a pod
    lease_s: float
    addr: Address
    extender: Address
    webhooks: Address | None

    @property
    def hosts(self) -> list[str]:
        """What the servers' certificate is for."""
        services = (f"{name}.{self.namespace}.svc" for name in (self.name, f"{self.name}-leader"))
        listening = (one.host for one in (self.extender, self.webhooks) if one and one.host)
        return [*services, "localhost", "127.0.0.1", *listening]


class Role:
    def __init__(self, api: Api, options: RoleOptions, policies: Policies) -> None:
        self._options = options
        self._policies = policies
        self._link = Link(api, options.namespace)
        self._metrics = Metrics()
        self._metrics.registry.register(WatchProgress(self._link.watches))
        self._lease_link = Link(api, options.namespace, calls_at_once=2)
        self._identity = f"{options.pod_name or socket.gethostname()}_{secrets.token_hex(4)}"
        self._lease = Lease(self._lease_link, self._identity, options.lease_s)
        self._credentials = Credentials(self._link, options.name, options.hosts)
        self._webhooks = Webhooks(self._link, self._metrics, policies.scheduling)
        self._has_led = False

    async def run(self) -> None:
        """Until it is cancelled."""
        async with AsyncExitStack() as stack:
            url = await stack.enter_async_context(serving(self._options.addr, self._routes()))
            log.info("cluster role, serving %s/metrics", url)
            if self._options.webhooks or not self._options.extender.is_loopback:
                renewing = self._link.troubles.keep(
                    "certificates", self._credentials.step, _RECHECK_S
                )
                await stack.enter_async_context(_running([renewing]))
                await self._credentials.loaded.wait()
            if address := self._options.webhooks:
                await self._serve_webhooks(address, stack)
            stack.push_async_callback(self._lease.release)
            while True:
                await self._lease.win()
                log.info("won the Lease as %s", self._identity)
                await _until_first(self._lease.hold(), self._lead())
                log.warning("lost the Lease; the extender is closed until it is won again")

    async def _serve_webhooks(self, address: Address, stack: AsyncExitStack) -> None:
        webhooks = self._webhooks
        await webhooks.catch_up(stack.enter_context(ExitStack()))
        tls = self._credentials.context(is_mutual=False)
        url = await stack.enter_async_context(serving(address, webhooks.routes(), tls))
        log.info("serving the webhooks at %s", url)
        publishing = self._link.troubles.keep("caBundle", self._credentials.publish, _RECHECK_S)
        await stack.enter_async_context(_running([publishing]))

    async def _lead(self) -> None:
        """With one of its tasks dead, a leader would hold the Lease and not do its work."""
        backoff = Backoff()
        while True:
            with contained("the leader's term", passing=(InputError, RefusedError)):
                await self._serve_term()
            await asyncio.sleep(backoff.next_s())

    async def _serve_term(self) -> None:
        term = Term(self._policies, self._link, self._lease, self._metrics)
        address = self._options.extender
        tls = None if address.is_loopback else self._credentials.context(is_mutual=True)
        with ExitStack() as stack:
            await term.catch_up(stack)
            stack.enter_context(self._webhooks.leading(term.census))
            async with serving(address, term.routes(), tls) as url:
                log.info("serving the extender at %s", url)
                self._has_led = True
                self._metrics.leader.set(1)
                stack.callback(self._metrics.leader.set, 0)
                await _until_first(*self._duties(term))

    def _duties(self, term: Term) -> Iterator[Job]:
        yield from term.jobs()
        if self._options.webhooks:
            yield Amplifier(self._link, self._options.config_map).run()
        if self._options.pod_name:
            yield self._link.troubles.keep("label the leader", self._take_label, _RECHECK_S)

    async def _take_label(self) -> None:
        """The extender's Service selects it. Readiness would not do: a rollout waits for that."""
        link = self._link
        own = self._options.pod_name
        query = {"labelSelector": f"{keys.LEADER}={self._options.name}"}
        listed = await link.call("list", POD, namespace=link.namespace, query=query)
        labelled = {pod["metadata"]["name"] for pod in listed["items"]}
        for name in labelled ^ {own}:
            patch = {
                "metadata": {"labels": {keys.LEADER: self._options.name if name == own else None}}
            }
            await link.call("patch", POD, name, patch, namespace=link.namespace, part="status")

    # --- For the operator ---

    def _unready(self) -> str:
        if self._has_led or self._lease.holder not in ("", self._identity):
            return "; ".join(self._lease_link.troubles.serious())
        troubles = self._link.troubles.serious() + self._lease_link.troubles.serious()
        return "; ".join(troubles) or "not yet in step with the API server"

    def _routes(self) -> list[web.RouteDef]:
        async def metrics(_: web.Request) -> web.Response:
            headers = {"Content-Type": CONTENT_TYPE_LATEST}
            return web.Response(body=generate_latest(self._metrics.registry), headers=headers)

        async def healthz(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def readyz(_: web.Request) -> web.Response:
            why = self._unready()
            return web.Response(text=f"{why or 'ok'}\n", status=503 if why else 200)

        return [web.get(f"/{handler.__name__}", handler) for handler in (metrics, healthz, readyz)]


@asynccontextmanager
async def _running(jobs: Iterable[Job]) -> AsyncIterator[list[asyncio.Task[None]]]:
    tasks = list(map(asyncio.create_task, jobs))
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _until_first(*jobs: Job) -> None:
    """What the first to end raises is raised as it is, which a task group would not do."""
    async with _running(jobs) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
