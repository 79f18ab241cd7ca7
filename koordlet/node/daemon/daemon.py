"""The daemon: every part of the node, how they are connected, and the order in which they start."""

import asyncio
import gc
import logging
from collections.abc import Awaitable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from importlib.metadata import version

from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.control import http
from koordlet.control.action_queue import ActionQueue
from koordlet.control.clock import Clock
from koordlet.control.health import Health
from koordlet.control.supervisor import Supervisor, until_first
from koordlet.host.file_watch import FileWatcher
from koordlet.host.notify import feed_watchdog, notify
from koordlet.kube.client import KubeClient
from koordlet.model.cluster import KoordinatorComponents
from koordlet.node.apply.applier import Applier
from koordlet.node.apply.journal import Journal
from koordlet.node.apply.network.applier import NetworkApplier
from koordlet.node.apply.network.writer import NetworkWriter
from koordlet.node.apply.restarter import Restarter, StopContainer
from koordlet.node.apply.restored_output import journaled_specs, restored_output
from koordlet.node.apply.writer import Writer
from koordlet.node.cluster.connection import ClusterConnection
from koordlet.node.cluster.context import ClusterOptions
from koordlet.node.controllers.attribution.controller import AttributionController
from koordlet.node.controllers.attribution.tracing import Tracing
from koordlet.node.controllers.burst import BurstController
from koordlet.node.controllers.cut_recorder import CutRecorder
from koordlet.node.controllers.eviction import EvictionController
from koordlet.node.controllers.host_watch import HostWatch
from koordlet.node.controllers.protection.controller import ProtectionController
from koordlet.node.controllers.qos_controllers import QosControllers
from koordlet.node.controllers.reclaim import ReclaimController
from koordlet.node.controllers.removers import Removers
from koordlet.node.controllers.reporting.reporters import Reporters
from koordlet.node.controllers.resync import Resync
from koordlet.node.controllers.suppression import SuppressionController
from koordlet.node.daemon import collecting, control_socket, inputs
from koordlet.node.daemon.dra import OptionalDra
from koordlet.node.daemon.grpc_servers import GrpcServers
from koordlet.node.daemon.host import HostAccess, journal_header
from koordlet.node.daemon.host_processes import HostProcesses
from koordlet.node.daemon.runtimes import Runtimes
from koordlet.node.history.recorder import HistoryRecorder
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.server import Server
from koordlet.node.state import ledger, preexisting, state_dir
from koordlet.node.state.allocation_log import AllocationLog
from koordlet.node.state.derived import derive
from koordlet.node.state.events import OptionsChanged
from koordlet.node.state.persistence import StatePersistence
from koordlet.node.state.store import NodeStore
from koordlet.nri.client import NriClient, PluginIdentity
from koordlet.qos.eviction import CPU, IO, MEMORY
from koordlet.runtimeproxy.runtime_socket import RuntimeSocket
from koordlet.settings.settings import Settings

log = logging.getLogger(__name__)

_FIRST_INPUTS_WAIT_S = 3
_READY_WAIT_S = 8
_EASE_WAIT_S = 3
_STOP_WAIT_S = 2


class Daemon:
    def __init__(
        self,
        settings: Settings,
        host: HostAccess,
        tracing: Tracing,
        processes: HostProcesses,
        client: KubeClient | None,
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._host = host
        self._processes = processes
        self._supervisor = Supervisor(clock, Health(clock))
        metrics = DaemonMetrics(settings.name_of_node)
        metrics.registry.register(self._supervisor.health)
        self._file_watcher = FileWatcher(clock)
        stop_container = RuntimeSocket(settings.runtime_socket, settings.nri_socket).stop

        self._actions = actions = ActionQueue()
        history_path = None if settings.dry_run else settings.state_dir / state_dir.HISTORY
        self._history = HistoryRecorder(history_path, actions)

        # The state, and the two writers that apply it.
        writer = Writer(host.kernel, self._journal(state_dir.JOURNAL), metrics, clock, actions)
        self._store = store = self._restore_state(writer, has_cluster=client is not None)
        self._persistence = StatePersistence(
            store, None if settings.dry_run else settings.state_dir
        )
        AllocationLog(store, actions)
        restarter = Restarter(stop_container, clock, actions)
        self._applier = Applier(store, writer, restarter, self._file_watcher, metrics, clock)
        interfaces = settings.network_interface or ()
        network_writer = NetworkWriter(
            host.kernel, self._journal(state_dir.NETWORK_JOURNAL), interfaces, actions
        )
        self._network = NetworkApplier(store, network_writer, settings.name_of_node, clock)
        self._resync = Resync(store, self._applier, self._persistence, host.probe)

        # Measurements, the API server, and the controllers that act on them.
        peaks = settings.state_dir / state_dir.PEAKS
        self._collectors = collecting.make(settings, host, store, metrics, clock, peaks)
        self._cluster = self._join_cluster(client) if client else None
        self._reporters: Reporters | None = None
        if self._cluster:
            self._reporters = Reporters(
                self._cluster, self._collectors.report, self._supervisor.health, actions
            )
        self._controllers = self._make_controllers(stop_container, tracing)

        # The runtime adapters.
        fetch_pod = self._cluster.fetch if self._cluster else None
        hooks = RuntimeHooks(store, self._applier, self._network, metrics, fetch_pod)
        identity = PluginIdentity(
            settings.nri_socket, settings.nri_plugin_name, settings.nri_plugin_index
        )
        self._nri = NriClient(identity, hooks, self._supervisor)
        self._runtimes = Runtimes(settings, hooks)
        self._grpc_servers = GrpcServers(settings, hooks, self._runtimes, self._supervisor)
        context = self._cluster.context if self._cluster else None
        self._dra = OptionalDra(
            settings, context, host.kubelet, self._persistence, metrics.registry, self._supervisor
        )
        self._server = self._make_server()

    async def run(self, stop: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._close)
            await self._serve_http(stack)
            gc.freeze()  # spares full collections from walking every imported module
            stack.push_async_callback(self._dra.close)  # after the loop that reopens its sockets
            await stack.enter_async_context(self._supervisor)
            stack.push_async_callback(self._grpc_servers.close)
            await self._start_node()
            await self._start_adapters()
            await until_first(stop.wait(), self._announce_readiness())
            notify("STOPPING=1")
            log.info("stopping; pods keep their settings, and `koordlet reset` undoes them")
            await self._ease_protection()

    # --- Making the parts ---

    def _journal(self, name: str) -> Journal:
        path = None if self._settings.dry_run else self._settings.state_dir / name
        return Journal(path, journal_header(self._settings))

    def _restore_state(self, writer: Writer, *, has_cluster: bool) -> NodeStore:
        """Start from what the last daemon stored, so that a restart undoes nothing."""
        node = self._host.node_state(self._processes.look())
        if not self._settings.dry_run:
            node = replace(
                node,
                ledger=ledger.load(self._settings.state_dir / state_dir.LEDGER),
                preexisting=preexisting.load(self._settings.state_dir / state_dir.PREEXISTING),
                controller_output=restored_output(writer),
            )
        return NodeStore(derive(node), journaled_specs(writer.journal), has_cluster=has_cluster)

    def _join_cluster(self, client: KubeClient) -> ClusterConnection:
        settings = self._settings

        def on_koordinator(seen: KoordinatorComponents) -> None:
            options = settings.options_beside(seen)
            self._host.scanner.gates = options.gates
            self._store.apply(OptionsChanged(options))

        options = ClusterOptions(
            node_name=settings.name_of_node,
            namespace=settings.namespace,
            config_map=settings.configmap_name,
            local_manager=settings.local_manager,
            mid_caps_sum=settings.mid_caps_sum,
            ends_refused=settings.end_refused or settings.evict_refused,
            evicts_refused=settings.evict_refused,
            reports_metrics=settings.enable_node_metric_report,
            resync_s=settings.kube_resync_interval,
        )
        return ClusterConnection(
            options,
            client,
            self._store,
            self._supervisor,
            checkpoint_path=settings.state_dir / state_dir.CLUSTER,
            file_policy=self._host.first_policy,
            on_koordinator=on_koordinator,
        )

    def _make_controllers(self, stop_container: StopContainer, tracing: Tracing) -> QosControllers:
        settings = self._settings
        store = self._store
        context = self._collectors.context
        cluster = self._cluster.context if self._cluster else None
        removers = Removers(store.node.options.evicts_by, stop_container, cluster)
        cool_down_s = {
            CPU: settings.cpu_evict_cool_time,
            IO: settings.cpu_evict_cool_time,
            MEMORY: settings.memory_evict_cool_time,
        }
        eviction = EvictionController(store, context, removers, cool_down_s, self._actions)
        interfaces = settings.network_interface or ()
        writer = self._applier.writer
        protection = ProtectionController(store, context, writer, eviction, interfaces)
        return QosControllers(
            protection,
            SuppressionController(store, context),
            BurstController(store, context),
            eviction,
            ReclaimController(store, context),
            AttributionController(
                store, context, writer.kernel, tracing, self._history, cluster, interfaces
            ),
            CutRecorder(context, protection, self._actions),
        )

    def _make_server(self) -> Server:
        def other_problems() -> list[str]:
            return [
                *self._runtimes.problems(),
                *self._grpc_servers.problems(),
                *self._dra.problems(),
                self._persistence.problem,
                self._history.problem,
            ]

        return Server(
            store=self._store,
            applier=self._applier,
            network_applier=self._network,
            resync=self._resync,
            controllers=self._controllers,
            collectors=self._collectors,
            cluster=self._cluster,
            reporters=self._reporters,
            health=self._supervisor.health,
            policy_file=self._host.policy,
            history=self._history,
            dra_statuses=self._dra.statuses,
            other_problems=other_problems,
        )

    # --- Starting ---

    async def _serve_http(self, stack: AsyncExitStack) -> None:
        server = self._server
        address = http.Address("addr", *self._settings.addr)
        url = await stack.enter_async_context(http.serving(address, server.public_routes))
        listener = stack.enter_context(control_socket.listening(self._settings.state_dir))
        await stack.enter_async_context(http.serving(listener, server.control_routes))
        mode = " (dry run)" if self._settings.dry_run else ""
        log.info("koordlet %s%s, serving %s/metrics", version("koordlet"), mode, url)

    async def _start_node(self) -> None:
        """Start every loop but the adapters', and wait a little for the first inputs.

        A pod whose hooks came before the devices and the policy were known would be set wrongly.
        """
        settings = self._settings
        store = self._store
        supervisor = self._supervisor
        deadline = asyncio.get_running_loop().time() + _FIRST_INPUTS_WAIT_S

        async def wait_for(job: Awaitable[object]) -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await job

        feed_watchdog(supervisor)
        self._processes.start(supervisor, store)
        inputs.follow_files(
            settings,
            self._host,
            self._processes,
            store,
            self._cluster,
            self._file_watcher,
            supervisor,
        )
        devices = inputs.follow_devices(settings, self._host, store, supervisor)
        if self._cluster and self._reporters:
            self._cluster.start()
            self._reporters.start(supervisor, self._server.summary)
        self._collectors.start(supervisor)
        self._history.start(supervisor)
        self._network.start(supervisor)
        self._runtimes.start_standalone(supervisor)

        # Suppression must know the host applications' cgroups. Plans must then wait for its first
        # decision, or they would let best-effort work loose.
        await wait_for(HostWatch(store, self._applier).start(supervisor).has_run.wait())
        self._controllers.start(supervisor)
        await wait_for(self._controllers.suppression.has_decided.wait())
        self._applier.start(supervisor)
        self._resync.start(supervisor, settings.reconcile_interval)

        await wait_for(devices.has_run.wait())
        await wait_for(self._runtimes.looked.wait())
        if self._cluster:
            await wait_for(self._cluster.wait_for_answers())

    async def _start_adapters(self) -> None:
        await self._grpc_servers.listen(self._host.scanner.dev_roots)
        self._nri.start()
        self._runtimes.start_polling(self._supervisor)
        await self._dra.start()

    async def _announce_readiness(self) -> None:
        """Tell systemd once NRI has been tried, and then wait for ever.

        Units that are ordered after us get the hooks if the runtime is up, and no delay if not.
        """
        try:
            async with asyncio.timeout(_READY_WAIT_S):
                await self._nri.tried.wait()
        except TimeoutError:
            log.warning("the runtime is slow to take the plugin; not waiting for it")
        notify("READY=1")
        await asyncio.Future()

    # --- Stopping ---

    async def _ease_protection(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EASE_WAIT_S):
                if await self._controllers.protection.stop():
                    await self._applier.queue.wait_until_idle()
                    await self._network.flush()

    async def _close(self) -> None:
        """Save what is still in memory. The loops have stopped by now."""
        await self._runtimes.close()
        self._file_watcher.close()
        self._host.scanner.close()
        self._collectors.close()
        self._network.close(_STOP_WAIT_S)
        if self._cluster:
            await self._cluster.close(_STOP_WAIT_S)
        self._persistence.close(_STOP_WAIT_S)
        self._applier.close(_STOP_WAIT_S)
        self._history.close(_STOP_WAIT_S)
        self._host.systemd.close(_STOP_WAIT_S)
