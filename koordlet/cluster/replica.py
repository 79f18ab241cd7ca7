"""One replica of the cluster role: it serves the webhooks, and leads while it holds the Lease."""

import asyncio
import logging
import secrets
import socket
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from koordlet.api import keys
from koordlet.api.errors import InputError, RefusedError
from koordlet.cluster.certificate_controller import CertificateController
from koordlet.cluster.context import LeaderContext
from koordlet.cluster.leader import Leader, LeaderConfig
from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.serving import LIMITS
from koordlet.cluster.webhook.handlers import Webhooks
from koordlet.control import http
from koordlet.control.clock import Clock, SteadyClock
from koordlet.control.faults import contained
from koordlet.control.health import Health
from koordlet.control.supervisor import Supervisor, until_first
from koordlet.kube import leader_election
from koordlet.kube.client import KubeClient
from koordlet.kube.events import EventRecorder
from koordlet.kube.leader_election import LeaderElection
from koordlet.kube.resources import POD, SCHEDULER_LEASE

log = logging.getLogger(__name__)

_LABEL_INTERVAL_S = 10


@dataclass(frozen=True, slots=True)
class RoleOptions:
    """The operator's flags."""

    name: str
    namespace: str
    pod_name: str  # empty outside a pod
    lease_s: float
    addr: http.Address
    extender: http.Address
    webhooks: http.Address | None

    @property
    def hosts(self) -> list[str]:
        """The names and addresses that the servers' certificate must cover."""
        services = (f"{name}.{self.namespace}.svc" for name in (self.name, f"{self.name}-leader"))
        addresses = filter(None, (self.extender, self.webhooks))
        listening = (address.host for address in addresses if address.host)
        return [*services, "localhost", "127.0.0.1", *listening]


class RoleReplica:
    def __init__(
        self, client: KubeClient, clock: Clock, options: RoleOptions, config: LeaderConfig
    ) -> None:
        self._client = client
        self._clock = clock
        self._options = options
        self._config = config
        self._health = Health(clock)
        self._metrics = ClusterMetrics()
        self._metrics.registry.register(self._health)
        self._election = LeaderElection(
            client,
            clock,
            namespace=options.namespace,
            name=SCHEDULER_LEASE,
            identity=f"{options.pod_name or socket.gethostname()}_{secrets.token_hex(4)}",
            duration_s=options.lease_s,
        )
        self._recorder = EventRecorder(client, clock)
        self._certificates = CertificateController(
            client, options.namespace, options.name, options.hosts
        )
        self._webhooks = Webhooks(client, options.namespace, self._metrics, config.scheduler)
        self._prepared: Leader | None = None  # one that has read the cluster, and is yet to lead
        self._has_led = False
        self._fatal_error: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Run until cancelled. Raise InputError or RefusedError if a port cannot be opened."""
        options = self._options
        async with AsyncExitStack() as stack:
            url = await stack.enter_async_context(http.serving(options.addr, self._routes()))
            log.info("cluster role, serving %s/metrics", url)
            supervisor = await stack.enter_async_context(self._new_supervisor())
            self._recorder.start(supervisor)
            if options.webhooks or not options.extender.is_loopback:
                await self._certificates.start(supervisor)
            if options.webhooks:
                await self._webhooks.start(supervisor)
                tls = self._certificates.context(is_mutual=False)
                server = http.serving(options.webhooks, self._webhooks.routes(), LIMITS, tls)
                log.info("serving the webhooks at %s", await stack.enter_async_context(server))
                self._certificates.start_publishing(supervisor)
            # The stack unwinds backwards, so the Lease is released after both loops have stopped.
            stack.push_async_callback(self._election.release)
            electing = await stack.enter_async_context(self._new_supervisor())
            self._election.start(electing)
            electing.connection("leadership", self._lead_once_elected)
            await self._fatal_error

    def _new_supervisor(self) -> Supervisor:
        return Supervisor(self._clock, self._health)

    async def _lead_once_elected(self) -> None:
        election = self._election
        while not election.won.is_set():
            await until_first(election.won.wait(), election.overdue.wait())
            if not election.won.is_set():
                await until_first(self._prepare_to_lead(), election.on_time.wait())
            if not election.won.is_set():
                self._metrics.end_leadership()  # they would keep what was read in memory
        log.info("won the Lease as %s", self._election.identity)
        async with self._new_supervisor() as supervisor:
            supervisor.connection("extender", self._lead)
            await self._election.lost.wait()
            # Said before the extender has closed, or the log would name the next leader first.
            log.warning("lost the Lease; the extender is closed until it is won again")

    async def _prepare_to_lead(self) -> None:
        """Read the cluster while a silent leader's Lease runs out. Return once it is won."""
        log.info("%s is late to renew the Lease", self._election.holder)
        leader = self._new_leader()
        with contained("reading the cluster ahead"):
            await leader.read_ahead()
            log.info("this replica has read the cluster ahead, in case it must lead")
            await self._election.won.wait()
            self._prepared = leader
        await self._election.won.wait()

    def _new_leader(self) -> Leader:
        clock = SteadyClock()
        namespace = self._options.namespace
        context = LeaderContext(
            self._client, clock, namespace, self._election, self._recorder, self._metrics
        )
        return Leader(context, self._config, lambda: clock.is_out_of_step)

    async def _lead(self) -> None:
        """Lead from a fresh cache. After a fault, the supervisor calls this again."""
        try:
            with contained("the leader's controllers", passing=(InputError, RefusedError)):
                await self._serve_extender()
        except (InputError, RefusedError) as error:
            self._fatal_error.set_exception(error)
        finally:
            self._metrics.end_leadership()

    async def _serve_extender(self) -> None:
        options = self._options
        address = options.extender
        tls = None if address.is_loopback else self._certificates.context(is_mutual=True)
        leader = self._prepared or self._new_leader()
        self._prepared = None
        async with AsyncExitStack() as stack:
            await leader.sync(await stack.enter_async_context(self._new_supervisor()))
            stack.enter_context(self._webhooks.leading(leader.state))
            url = await stack.enter_async_context(
                http.serving(address, leader.extender.routes(), LIMITS, tls)
            )
            log.info("serving the extender at %s", url)
            self._has_led = True
            self._metrics.leader.set(1)
            async with self._new_supervisor() as supervisor:
                if options.pod_name:
                    supervisor.periodic("label-leader", _LABEL_INTERVAL_S, self._label_own_pod)
                await leader.run(supervisor)

    async def _label_own_pod(self) -> None:
        """Move the label that the extender's Service selects to this replica's pod.

        Readiness cannot mark the leader, because a rollout waits for every replica to be ready.
        """
        options = self._options
        call = partial(self._client.call, namespace=options.namespace)
        pods = await call("list", POD, query={"labelSelector": f"{keys.LEADER}={options.name}"})
        labelled = {pod["metadata"]["name"] for pod in pods["items"]}
        for name in labelled ^ {options.pod_name}:
            labels = {keys.LEADER: options.name if name == options.pod_name else None}
            await call("patch", POD, name, {"metadata": {"labels": labels}}, part="status")

    def _unready(self) -> str:
        """Return why not. Once it has led or stood by, it needs only to reach the Lease."""
        if self._has_led or self._election.holder not in ("", self._election.identity):
            return "; ".join(self._health.unready([leader_election.LOOP_NAME]))
        return "; ".join(self._health.unready()) or "not yet in step with the API server"

    def _routes(self) -> dict[str, http.Handler]:
        async def metrics(_: http.Request) -> http.Response:
            text = generate_latest(self._metrics.registry)
            return http.Response(text, content_type=CONTENT_TYPE_LATEST)

        return {"/metrics": metrics, **http.health_routes(self._health, self._unready)}
