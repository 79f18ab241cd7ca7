"""Ask the runtimes for what NRI does not tell. Each way of asking is imported only if in use."""

from __future__ import annotations

import asyncio
import os
from contextlib import AsyncExitStack, closing
from typing import TYPE_CHECKING

from koordlet.cli.settings import Settings
from koordlet.collectors.pacing import every
from koordlet.engine.engine import Engine
from koordlet.engine.link import Channel
from koordlet.host.worker import Worker
from koordlet.model.node import Mode
from koordlet.runtimeproxy import follow_up
from koordlet.runtimeproxy.client import Runtime, socket_problem
from koordlet.runtimeproxy.docker import Docker
from koordlet.runtimeproxy.standalone import Standalone

if TYPE_CHECKING:
    from koordlet.runtimeproxy.calls import Calls
    from koordlet.runtimeproxy.follower import Follower

_POLL_S = 1
_POLLS_FOR_NRI = 3  # a runtime that has just started is given this long to take the plugin
_KOORD_RUNTIME_PROXY = "koord-runtimeproxy/runtimeproxy.sock"


def channel_of(settings: Settings) -> Channel:
    """How pods are heard of while NRI is not connected."""
    if settings.proxy_socket:
        return Channel.PROXY
    is_there = os.path.exists(settings.run_root_dir / _KOORD_RUNTIME_PROXY)
    is_meant = is_there or "runtime-hooks-addr" in settings.given
    serves = settings.hook_server is Mode.ON or (settings.hook_server is Mode.AUTO and is_meant)
    return Channel.HOOK_SERVER if serves else Channel.POLLING


class Runtimes:
    def __init__(self, settings: Settings, engine: Engine, stack: AsyncExitStack) -> None:
        # Our children only exec, and our errors are reported in our own words.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        self._settings = settings
        self._engine = engine
        self._stack = stack
        self.channel = channel_of(settings)
        self._runtime = Runtime(settings.runtime_socket, settings.nri_socket)
        self._worker = stack.enter_context(closing(Worker("runtimes")))
        docker_socket = settings.docker_socket or settings.run_root_dir / "docker.sock"
        docker = Docker(docker_socket, settings.proc_root_dir, self._worker)
        self._docker = Standalone(engine, docker, settings.proc_root_dir)
        self._has_docker = False
        self._nerdctl: Standalone | None = None
        self._follower: Follower | None = None
        self._calls: Calls | None = None
        self._polls_without_nri = 0
        self.looked = asyncio.Event()  # the standalone containers are known

    def problems(self) -> list[str]:
        return [one.problem for one in (self._docker, self._nerdctl) if one and one.has_pods]

    # --- CRI ---

    async def follow_cri(self) -> None:
        await every(_POLL_S, self._poll)

    def follower(self) -> Follower:
        from koordlet.runtimeproxy.follower import Follower

        self._follower = self._follower or Follower(self._engine, self._connect(), self.channel)
        return self._follower

    def _connect(self) -> Calls:
        from koordlet.runtimeproxy.calls import Calls

        if self._calls is None:
            self._calls = Calls(self._runtime.candidates())
            self._stack.push_async_callback(self._calls.channel.close)
        return self._calls

    def _runtime_answers(self) -> bool:
        return (path := self._runtime.find()) is not None and not socket_problem(path)

    async def _follow_up(self) -> None:
        is_due = follow_up.is_due(self._engine)
        if is_due and (socket := await self._worker.run(self._runtime.find)):
            await follow_up.ask(self._engine, socket)

    async def _poll(self) -> None:
        engine = self._engine
        link = self._engine.link
        await self._follow_up()
        if link.channel is Channel.NRI:
            self._polls_without_nri = 0
            return
        is_following = self._follower is not None and self._follower.is_in_charge
        answers = is_following or await self._worker.run(self._runtime_answers)
        self._polls_without_nri = self._polls_without_nri + 1 if answers else 0
        if (
            is_following
            or self.channel is not Channel.POLLING
            or self._polls_without_nri >= _POLLS_FOR_NRI
        ):
            await self.follower().poll()
            await self._follow_up()
        # The containerd that comes with Docker has CRI switched off.
        lacks_cri = self._follower is not None and not self._follower.serves_cri
        has_no_pods = lacks_cri or (self._has_docker and not self._runtime.find())
        if has_no_pods and self.looked.is_set() and not (link.channel or engine.node.host.kubepods):
            name = "docker" if self._has_docker else "containerd"
            engine.synchronize(Channel.POLLING, name, "", ())

    # --- Docker and nerdctl ---

    async def follow_standalone(self) -> None:
        await every(_POLL_S, self._look_for_standalone)

    def _signs(self) -> tuple[bool, bool]:
        """Of Docker and of nerdctl. A call to Docker's socket alone would have systemd start it."""
        settings = self._settings
        has_docker = os.path.exists(settings.docker_socket or settings.run_root_dir / "docker.pid")
        has_nerdctl = os.path.exists(settings.host_root_dir / "var/lib/nerdctl")
        return has_docker, (has_nerdctl or self._calls is not None) and self._runtime_answers()

    async def _look_for_standalone(self) -> None:
        self._has_docker, has_containerd = await self._worker.run(self._signs)
        if has_containerd and not self._nerdctl:
            from koordlet.runtimeproxy.nerdctl import Nerdctl

            finder = Nerdctl(self._connect())
            self._nerdctl = Standalone(self._engine, finder, self._settings.proc_root_dir)
        for one, is_up in ((self._docker, self._has_docker), (self._nerdctl, has_containerd)):
            if one and is_up:
                await one.look()
            elif one:
                one.drop_the_dead()
        self.looked.set()
