"""From the settings to the gRPC sockets that we serve. Each server is imported only if in use."""

from __future__ import annotations

import logging
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from koordlet.api.errors import RefusedError
from koordlet.cli.runtimes import Runtimes
from koordlet.cli.settings import Settings
from koordlet.collectors.pacing import every
from koordlet.engine import statedir
from koordlet.engine.arrivals import Arrivals
from koordlet.engine.engine import Engine
from koordlet.engine.link import Channel
from koordlet.host.worker import Worker
from koordlet.runtimeproxy import registry

if TYPE_CHECKING:
    import grpc

    from koordlet.runtimeproxy.adjuster import Adjuster

log = logging.getLogger(__name__)

_RELOAD_S = 1


class Servers:
    def __init__(
        self, settings: Settings, engine: Engine, runtimes: Runtimes, stack: AsyncExitStack
    ) -> None:
        self._settings = settings
        self._engine = engine
        self._runtimes = runtimes
        self._worker = stack.enter_context(closing(Worker("servers")))
        self._open = AsyncExitStack()
        stack.push_async_callback(self.close)
        self._arrivals = Arrivals(engine)
        self._registry = registry.Registry(settings.runtime_hooks_config_path)
        self._problem = ""

    def problems(self) -> list[str]:
        return [self._problem, *self._registry.problems]

    async def listen(self, dev_roots: tuple[Path, ...]) -> None:
        """Until our sockets are there, systemd keeps the kubelet's calls waiting."""
        settings = self._settings
        if settings.proxy_socket:
            await self._serve_proxy(settings.proxy_socket, dev_roots)
        elif self._runtimes.channel is Channel.HOOK_SERVER:
            from koordlet.runtimeproxy.hook_server import HookServer

            await self._serve(settings.runtime_hooks_addr, HookServer(self._adjuster()))
        if not settings.dry_run:
            await self._worker.run(self._register)
        is_asked = settings.feature_gates.ask_for("PodResourcesProxy")
        if is_asked or "pod-resources-proxy-path" in settings.given:
            await self._serve_pod_resources(settings.pod_resources_proxy_path / "kubelet.sock")

    async def run(self) -> None:
        async def reload() -> None:
            await self._worker.run(self._registry.reload)

        if self._settings.proxy_socket:
            await every(_RELOAD_S, reload)

    async def close(self) -> None:
        """Calls that are under way get a moment to finish."""
        await self._open.aclose()

    async def _serve(self, path: Path, handler: grpc.GenericRpcHandler) -> None:
        from koordlet.runtimeproxy.sockets import serving

        await self._open.enter_async_context(serving(path, handler))

    async def _serve_proxy(self, path: Path, dev_roots: tuple[Path, ...]) -> None:
        from koordlet.runtimeproxy.hook_client import HookClient
        from koordlet.runtimeproxy.proxy import Proxy

        adjuster = self._adjuster()
        await self._worker.run(self._registry.reload)
        others = HookClient(self._registry, adjuster.follower.calls, self._settings.hook_timeout)
        await self._serve(path, Proxy(adjuster, others, dev_roots).relay())
        log.info("relaying CRI from %s to %s", path, adjuster.follower.calls.path)

    async def _serve_pod_resources(self, path: Path) -> None:
        from koordlet.runtimeproxy.pod_resources import PodResources
        from koordlet.runtimeproxy.sockets import channel_to

        kubelets = channel_to(self._settings.var_lib_kubelet_dir / "pod-resources/kubelet.sock")
        await self._open.enter_async_context(kubelets)
        await self._serve(path, PodResources(self._engine, self._arrivals).relay(kubelets))

    def _register(self) -> None:
        settings = self._settings
        record = self._settings.state_dir / statedir.HOOK_REGISTRATION
        home = settings.runtime_hooks_config_path
        endpoint = settings.runtime_hooks_host_endpoint
        try:
            if self._runtimes.channel is Channel.HOOK_SERVER:
                policy = settings.runtime_hooks_failure_policy
                registry.register(home, endpoint or settings.runtime_hooks_addr, policy, record)
            else:
                registry.withdraw(record)
        except (OSError, RefusedError) as error:
            self._problem = f"cannot write {home / registry.OWN_FILE}: {error}"
            log.warning("%s", self._problem)

    def _adjuster(self) -> Adjuster:
        from koordlet.runtimeproxy.adjuster import Adjuster

        fails_closed = self._settings.runtime_hooks_failure_policy is registry.FailurePolicy.FAIL
        follower = self._runtimes.follower()
        return Adjuster(self._engine, follower, self._arrivals, fails_closed=fails_closed)
