"""Serve the CRI proxy, the hook server and pod resources. Each is imported only if in use."""

from __future__ import annotations

import logging
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from koordlet.api.errors import RefusedError
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.node.daemon.runtimes import Runtimes
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state import state_dir
from koordlet.node.state.runtime import RuntimeChannel
from koordlet.runtimeproxy.expected_pods import ExpectedPods
from koordlet.runtimeproxy.hook_servers import registry
from koordlet.settings.settings import Settings

if TYPE_CHECKING:
    import grpc

    from koordlet.runtimeproxy.adjuster import Adjuster

log = logging.getLogger(__name__)

_RELOAD_S = 1


class GrpcServers:
    def __init__(
        self, settings: Settings, hooks: RuntimeHooks, runtimes: Runtimes, supervisor: Supervisor
    ) -> None:
        self._settings = settings
        self._hooks = hooks
        self._runtimes = runtimes
        self._supervisor = supervisor
        self._worker = Worker()
        self._open = AsyncExitStack()
        self._registry = registry.HookServerRegistry(settings.runtime_hooks_config_path)
        self._problem = ""

    @cached_property
    def _expected_pods(self) -> ExpectedPods:
        return ExpectedPods(self._hooks, self._supervisor)

    def problems(self) -> list[str]:
        return [self._problem, *self._registry.problems]

    async def listen(self, dev_roots: tuple[Path, ...]) -> None:
        """Open the sockets. Until they are there, systemd keeps the kubelet's calls waiting."""
        settings = self._settings
        if settings.proxy_socket:
            await self._serve_proxy(settings.proxy_socket, dev_roots)
        elif self._runtimes.channel is RuntimeChannel.HOOK_SERVER:
            from koordlet.runtimeproxy.hook_servers.hook_server import HookServer

            await self._serve(
                settings.runtime_hooks_addr, HookServer(self._adjuster(), self._supervisor)
            )
        if not settings.dry_run:
            await self._worker.run(self._register)
        is_asked = settings.feature_gates.is_switched_on("PodResourcesProxy")
        if is_asked or "pod-resources-proxy-path" in settings.given:
            await self._serve_pod_resources(settings.pod_resources_proxy_path / "kubelet.sock")

    async def close(self) -> None:
        """Stop serving. Calls that are under way get a moment to finish."""
        await self._open.aclose()

    async def _serve(self, path: Path, handler: grpc.GenericRpcHandler) -> None:
        from koordlet.control.grpc_sockets import serving

        await self._open.enter_async_context(serving(path, handler))

    async def _serve_proxy(self, path: Path, dev_roots: tuple[Path, ...]) -> None:
        from koordlet.runtimeproxy.hook_servers.hook_client import HookClient
        from koordlet.runtimeproxy.proxy import Proxy

        adjuster = self._adjuster()
        await self._reload_registry()
        self._supervisor.periodic("hook-servers", _RELOAD_S, self._reload_registry)
        others = HookClient(self._registry, adjuster.poller.calls, self._settings.hook_timeout)
        await self._serve(path, Proxy(adjuster, others, dev_roots).relay())
        log.info("relaying CRI from %s to %s", path, adjuster.poller.calls.path)

    async def _serve_pod_resources(self, path: Path) -> None:
        from koordlet.control.grpc_sockets import channel_to
        from koordlet.runtimeproxy.pod_resources import PodResources

        kubelets = channel_to(self._settings.var_lib_kubelet_dir / "pod-resources/kubelet.sock")
        await self._open.enter_async_context(kubelets)
        await self._serve(path, PodResources(self._hooks, self._expected_pods).relay(kubelets))

    async def _reload_registry(self) -> None:
        await self._worker.run(self._registry.reload)

    def _register(self) -> None:
        settings = self._settings
        record = self._settings.state_dir / state_dir.HOOK_REGISTRATION
        home = settings.runtime_hooks_config_path
        endpoint = settings.runtime_hooks_host_endpoint
        try:
            if self._runtimes.channel is RuntimeChannel.HOOK_SERVER:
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
        poller = self._runtimes.poller()
        return Adjuster(self._hooks, poller, self._expected_pods, fails_closed=fails_closed)
