"""Ask the runtimes for what NRI does not tell. Each way of asking is imported only if in use."""

from __future__ import annotations

import asyncio
import os
from typing import TYPE_CHECKING

from koordlet.control.sockets import socket_problem
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.model.node import Mode
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state.runtime import RuntimeChannel
from koordlet.runtimeproxy import follow_up
from koordlet.runtimeproxy.runtime_socket import RuntimeSocket
from koordlet.runtimeproxy.standalone.containers import Standalone
from koordlet.runtimeproxy.standalone.docker import Docker
from koordlet.settings.settings import Settings

if TYPE_CHECKING:
    from koordlet.runtimeproxy.cri_client import CriClient
    from koordlet.runtimeproxy.poller import CriPoller

_POLL_S = 1
_POLLS_FOR_NRI = 3  # a runtime that has just started is given this long to take the plugin
_KOORD_RUNTIME_PROXY = "koord-runtimeproxy/runtimeproxy.sock"


def channel_of(settings: Settings) -> RuntimeChannel:
    """Return the channel through which pods are heard of while NRI is not connected."""
    if settings.proxy_socket:
        return RuntimeChannel.PROXY
    is_there = os.path.exists(settings.run_root_dir / _KOORD_RUNTIME_PROXY)
    is_meant = is_there or "runtime-hooks-addr" in settings.given
    serves = settings.hook_server is Mode.ON or (settings.hook_server is Mode.AUTO and is_meant)
    return RuntimeChannel.HOOK_SERVER if serves else RuntimeChannel.POLLING


class Runtimes:
    def __init__(self, settings: Settings, hooks: RuntimeHooks) -> None:
        # Our children only exec, and our errors are reported in our own words.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        self._settings = settings
        self._hooks = hooks
        self.channel = channel_of(settings)
        self._runtime = RuntimeSocket(settings.runtime_socket, settings.nri_socket)
        self._worker = Worker()
        docker_socket = settings.docker_socket or settings.run_root_dir / "docker.sock"
        docker = Docker(docker_socket, settings.proc_root_dir, self._worker)
        self._docker = Standalone(hooks, docker, settings.proc_root_dir)
        self._has_docker = False
        self._nerdctl: Standalone | None = None
        self._poller: CriPoller | None = None
        self._calls: CriClient | None = None
        self._polls_without_nri = 0
        self.looked = asyncio.Event()  # the standalone containers are known

    def problems(self) -> list[str]:
        return [
            standalone.problem
            for standalone in (self._docker, self._nerdctl)
            if standalone and standalone.has_pods
        ]

    # --- CRI ---

    def start_polling(self, supervisor: Supervisor) -> None:
        supervisor.periodic("poll-cri", _POLL_S, self._poll)

    async def close(self) -> None:
        if self._calls:
            await self._calls.channel.close()

    def poller(self) -> CriPoller:
        from koordlet.runtimeproxy.poller import CriPoller

        self._poller = self._poller or CriPoller(self._hooks, self._connect(), self.channel)
        return self._poller

    def _connect(self) -> CriClient:
        from koordlet.runtimeproxy.cri_client import CriClient

        if self._calls is None:
            self._calls = CriClient(self._runtime.candidates())
        return self._calls

    def _runtime_answers(self) -> bool:
        return (path := self._runtime.find()) is not None and not socket_problem(path)

    async def _follow_up(self) -> None:
        is_due = follow_up.is_due(self._hooks)
        if is_due and (socket := await self._worker.run(self._runtime.find)):
            await follow_up.ask(self._hooks, socket)

    async def _poll(self) -> None:
        runtime = self._hooks.state.runtime
        await self._follow_up()
        if runtime.channel is RuntimeChannel.NRI:
            self._polls_without_nri = 0
            return
        is_following = self._poller is not None and self._poller.is_in_charge
        answers = is_following or await self._worker.run(self._runtime_answers)
        self._polls_without_nri = self._polls_without_nri + 1 if answers else 0
        if (
            is_following
            or self.channel is not RuntimeChannel.POLLING
            or self._polls_without_nri >= _POLLS_FOR_NRI
        ):
            await self.poller().poll()
            await self._follow_up()
        # The containerd that comes with Docker has CRI switched off.
        lacks_cri = self._poller is not None and not self._poller.serves_cri
        has_no_pods = lacks_cri or (self._has_docker and not self._runtime.find())
        if (
            has_no_pods
            and self.looked.is_set()
            and not (runtime.channel or self._hooks.state.node.host.kubepods)
        ):
            name = "docker" if self._has_docker else "containerd"
            await self._hooks.synchronize(RuntimeChannel.POLLING, name, "", [])

    # --- Docker and nerdctl ---

    def start_standalone(self, supervisor: Supervisor) -> None:
        supervisor.periodic("poll-standalone", _POLL_S, self._look_for_standalone)

    def _find_daemons(self) -> tuple[bool, bool]:
        """Return whether Docker and nerdctl are in use.

        This looks at files, because a call to Docker's socket would have systemd start it.
        """
        settings = self._settings
        has_docker = os.path.exists(settings.docker_socket or settings.run_root_dir / "docker.pid")
        has_nerdctl = os.path.exists(settings.host_root_dir / "var/lib/nerdctl")
        return has_docker, (has_nerdctl or self._calls is not None) and self._runtime_answers()

    async def _look_for_standalone(self) -> None:
        self._has_docker, has_containerd = await self._worker.run(self._find_daemons)
        if has_containerd and not self._nerdctl:
            from koordlet.runtimeproxy.standalone.nerdctl import Nerdctl

            finder = Nerdctl(self._connect())
            self._nerdctl = Standalone(self._hooks, finder, self._settings.proc_root_dir)
        for standalone, is_up in (
            (self._docker, self._has_docker),
            (self._nerdctl, has_containerd),
        ):
            if standalone and is_up:
                await standalone.look()
            elif standalone:
                standalone.drop_exited()
        self.looked.set()
