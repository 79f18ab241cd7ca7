"""Keep the engine told of the kubelet's own command line, and of a Go koordlet on the node."""

import asyncio
import errno
import logging
import os
import socket
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from koordlet.api.errors import InputError
from koordlet.cli.settings import Settings
from koordlet.cli.surroundings import KubeletFiles
from koordlet.engine.engine import Engine
from koordlet.host import k3s, kubelet
from koordlet.host.processes import Process, ProcessFinder, parse_flags
from koordlet.host.worker import Worker
from koordlet.model.kubelet import KubeletConfig

log = logging.getLogger(__name__)

_INTERVAL_S = 2  # containers fail for as long as two koordlets are both at work
_KUBELETS = ("kubelet", *k3s.UNITS)  # RKE2 and k0s run a process named kubelet, and k3s does not


def _is_taken(address: tuple[str, int]) -> bool:
    try:
        socket.create_server(address).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


class HostProcesses:
    def __init__(self, settings: Settings, files: KubeletFiles) -> None:
        self._proc_root = settings.proc_root_dir
        self._files = files
        self._interval_s = min(_INTERVAL_S, settings.reconcile_interval)
        is_told = settings.given & {"kubelet-config", "var-lib-kubelet-dir"}
        self._finder = ProcessFinder(self._proc_root, ["koordlet", *(() if is_told else _KUBELETS)])
        self._kubelet: Process | None = None
        self.kubelet_config: KubeletConfig | None = None  # as of the last kubelet that ran

    def look(self) -> dict[str, Any]:
        """As fields of NodeState. Blocks."""
        found = self._finder.find()
        name = next((name for name in _KUBELETS if name in found), None)
        if name and found[name] != self._kubelet:
            self._kubelet = found[name]  # it reads its configuration once, at its start
            try:
                self._follow_kubelet(name, found[name])
            except (OSError, InputError) as error:
                log.warning("the kubelet's configuration cannot be read: %s", error)
        rival = found.get("koordlet")
        news: dict[str, Any] = {
            "rival": f"a Go koordlet (pid {rival.pid}) is running" if rival else ""
        }
        return news | ({"kubelet_config": self.kubelet_config} if self.kubelet_config else {})

    def _follow_kubelet(self, name: str, process: Process) -> None:
        root = self._proc_root / str(process.pid) / "root"
        if not os.access(root, os.X_OK):  # a confined unit may not look in
            root = Path("/")
        if name in k3s.UNITS:
            flags = k3s.kubelet_flags(name, root)
        else:
            flags = dict(parse_flags(process.arguments))
        if root_dir := flags.get("root-dir"):
            self._files.move_to(root_dir)
        self.kubelet_config = kubelet.config_of(flags, root)

    async def wait_for_address(self, address: tuple[str, int], stop: asyncio.Event) -> None:
        """By default both koordlets serve on the host's port 9316."""
        is_told = False
        while (rival := self.look()["rival"]) and _is_taken(address) and not stop.is_set():
            if not is_told:
                log.warning("%s; waiting for port %d, and changing nothing", rival, address[1])
            is_told = True
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), self._interval_s)

    async def follow(self, engine: Engine) -> None:
        told = ""
        with closing(Worker("processes")) as worker:
            while True:
                engine.learn(**await worker.run(self.look))
                if (rival := engine.node.rival) != told:
                    stance = f"{rival}; changing nothing until it has gone"
                    log.warning("%s", stance if rival else "the Go koordlet has gone; taking over")
                    told = rival
                await asyncio.sleep(self._interval_s)
