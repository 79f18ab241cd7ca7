"""`koordlet run`: wire the parts together, and run them until told to stop."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from importlib.metadata import version

import uvloop

from koordlet.api.errors import InputError, RefusedError
from koordlet.api.policy import Policy
from koordlet.cli import clustering, collecting, control, governing, logs
from koordlet.cli.host_processes import HostProcesses
from koordlet.cli.http import Site
from koordlet.cli.routes import Routes
from koordlet.cli.runtimes import Runtimes
from koordlet.cli.servers import Servers
from koordlet.cli.settings import Settings
from koordlet.cli.surroundings import Surroundings, journal_header
from koordlet.collectors.metrics import Metrics
from koordlet.engine import ledger, preexisting, statedir, upkeep
from koordlet.engine.engine import Engine
from koordlet.engine.journal import Journal
from koordlet.engine.notices import Notices
from koordlet.engine.writer import Writer
from koordlet.host.notify import feed_watchdog, notify
from koordlet.kube.client import Api
from koordlet.kube.cluster import Cluster
from koordlet.model.device import Inventory
from koordlet.model.kubelet import KubeletConfig
from koordlet.nri.client import Client, Identity
from koordlet.runtimeproxy.client import Runtime, Stopper

log = logging.getLogger(__name__)

_SWITCH_INTERVAL_S = 0.0005  # how long the writer's thread may keep a hook from the interpreter
_POLICY_QUIET_S = 0.1  # editors save in several steps
_CHECKPOINT_QUIET_S = 0.01  # the kubelet renames, and is about to create the container
_SCAN_WAIT_S = 3
_READY_WAIT_S = 8
_STOP_WAIT_S = 2


def run(settings: Settings, warnings: Iterable[str]) -> None:
    with logs.to_stderr(settings.log_format, settings.log_level):
        around = Surroundings(settings)  # first, so that bad input is reported as such
        api = Api(settings.kubeconfig) if settings.has_cluster else None
        with statedir.locked(settings.state_dir):
            for warning in warnings:
                log.warning("%s", warning)
            sys.setswitchinterval(_SWITCH_INTERVAL_S)
            uvloop.run(_serve(settings, around, api))


async def _serve(settings: Settings, around: Surroundings, api: Api | None) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, log.info, "SIGHUP is not needed: files reload on change")

    processes = HostProcesses(settings, around.kubelet)
    await processes.wait_for_address(settings.addr, stop)
    if stop.is_set():
        return
    engine = _make_engine(settings, around, processes)
    identity = Identity(settings.nri_socket, settings.nri_plugin_name, settings.nri_plugin_index)
    client = Client(identity, engine)
    checkpoint = settings.state_dir / statedir.PEAKS
    collectors = collecting.make(settings, around, engine, engine.metrics, checkpoint)

    async with AsyncExitStack() as stack:
        stack.callback(around.systemd.close, _STOP_WAIT_S)
        stack.callback(engine.reconciler.worker.close, _STOP_WAIT_S)
        stack.callback(engine.ledger_file.worker.close, _STOP_WAIT_S)
        stack.callback(engine.flush)
        cluster = None
        if api:
            cluster = clustering.join(settings, around, api, engine, collectors.report, stack)
        governors = governing.make(settings, engine, collectors, cluster)
        shaper = governing.make_shaper(settings, engine)
        stack.callback(shaper.close, _STOP_WAIT_S)
        runtimes = Runtimes(settings, engine, stack)
        servers = Servers(settings, engine, runtimes, stack)
        troubled = runtimes.problems, servers.problems
        routes = Routes(engine, collectors, governors, shaper, troubled, cluster, around.policy)
        address = await _listen(settings, routes, stack)
        mode = " (dry run)" if settings.dry_run else ""
        log.info("koordlet %s%s, serving http://%s/metrics", version("koordlet"), mode, address)
        gc.freeze()  # spares full collections from walking every imported module

        scanned = asyncio.Event()
        jobs = [*_followers(settings, around, engine, processes, cluster, scanned), feed_watchdog()]
        informed = governors.suppressor.informed
        jobs += [upkeep.run(engine, around.probe, settings.reconcile_interval, informed)]
        jobs += [collectors.run(), governors.run(), shaper.run(), runtimes.follow_standalone()]
        refusal = None
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            try:
                await _find_bearings((scanned, informed, runtimes.looked), cluster)
                await servers.listen(around.scanner.dev_roots)
                jobs = [client.run(), _announce(client), servers.run(), runtimes.follow_cri()]
                tasks += map(group.create_task, jobs)
                await stop.wait()
                notify("STOPPING=1")
                log.info("stopping; pods keep their settings, and `koordlet reset` undoes them")
                await governors.protector.stop()
                await servers.close()
            except RefusedError as error:  # a task group would wrap it
                refusal = error
            for task in tasks:
                task.cancel()
        if refusal:
            raise refusal


def _make_engine(settings: Settings, around: Surroundings, processes: HostProcesses) -> Engine:
    real = not settings.dry_run
    home = settings.state_dir
    metrics = Metrics(settings.name_of_node)
    held = ledger.load(home / statedir.LEDGER) if real else {}
    journal = Journal(home / statedir.JOURNAL if real else None, journal_header(settings))
    first = preexisting.load(home / statedir.PREEXISTING) if real else None
    runtime = Runtime(settings.runtime_socket, settings.nri_socket)
    engine = Engine(
        around.node_state(ledger=held, preexisting=first, **processes.look()),
        Writer(around.kernel, journal, metrics),
        ledger.LedgerFile(home / statedir.LEDGER if real else None),
        Notices(Stopper(runtime)),
        metrics,
    )
    if real:
        save = partial(preexisting.save, home / statedir.PREEXISTING)
        engine.on_first_start = partial(engine.ledger_file.worker.submit, save)
    return engine


def _followers(
    settings: Settings,
    around: Surroundings,
    engine: Engine,
    processes: HostProcesses,
    cluster: Cluster | None,
    scanned: asyncio.Event,
) -> Iterator[Coroutine[None, None, None]]:
    """The jobs that keep the engine told of files, devices, processes and the cluster."""

    def on_devices(found: Inventory) -> None:
        engine.learn(discovered=found)
        scanned.set()

    def labels() -> Mapping[str, str]:
        return engine.node.policy.labels

    def on_kubelet_config(config: KubeletConfig) -> None:
        engine.learn(kubelet_config=processes.kubelet_config or config)

    def on_policy(policy: Policy) -> None:
        if cluster:
            cluster.view.set_file(policy)
        else:
            engine.learn(policy=policy)

    yield processes.follow(engine)
    if cluster:
        yield cluster.run()
    yield around.scanner.follow(on_devices, labels, prepare=not settings.dry_run)
    at_once = {"quiet_s": _CHECKPOINT_QUIET_S, "poll_s": settings.reconcile_interval}
    when_saved = {**at_once, "quiet_s": _POLICY_QUIET_S}
    kubelet = around.kubelet
    yield kubelet.cpus.follow(lambda cpus: engine.learn(kubelet=cpus), **at_once)
    yield kubelet.memory.follow(lambda memory: engine.learn(kubelet_memory=memory), **at_once)
    yield kubelet.plugins.follow(engine.set_plugins, **at_once)
    yield kubelet.config.follow(on_kubelet_config, **when_saved)
    if around.policy:
        yield around.policy.follow(on_policy, **when_saved)


async def _find_bearings(first: Iterable[asyncio.Event], cluster: Cluster | None) -> None:
    """A pod that came before we knew the devices and the policy would be ill served, so wait."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_SCAN_WAIT_S):
            for event in first:
                await event.wait()
            if cluster:
                await cluster.settled()


async def _listen(settings: Settings, routes: Routes, stack: AsyncExitStack) -> str:
    """Open both servers. Returns the public one's address, whose port may have been 0."""
    host, port = settings.addr
    try:
        public = await asyncio.start_server(Site(routes.public), host or None, port)
    except OSError as error:
        if error.errno is None or error.errno < 0:  # from the resolver
            raise InputError(f"--addr {host}:{port}: {error.strerror or error}") from None
        raise RefusedError(f"--addr {host}:{port}: {os.strerror(error.errno)}") from None
    stack.enter_context(closing(public))
    listener = stack.enter_context(control.listening(settings.state_dir))
    stack.enter_context(closing(await asyncio.start_server(Site(routes.control), sock=listener)))
    return "{}:{}".format(*public.sockets[0].getsockname())


async def _announce(client: Client) -> None:
    """Units ordered after us get the hooks if the runtime is up, and no delay if it is not."""
    try:
        await asyncio.wait_for(client.tried.wait(), _READY_WAIT_S)
    except TimeoutError:
        log.warning("the runtime is slow to take the plugin; not waiting for it")
    notify("READY=1")
