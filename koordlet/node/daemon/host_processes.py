"""Follow the kubelet's command line, and notice a Go koordlet on the node."""

import errno
import itertools
import logging
import os
import socket
from pathlib import Path

from koordlet.api.errors import InputError
from koordlet.control.clock import Clock
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host import k3s, kubelet
from koordlet.host.processes import Process, ProcessFinder, parse_flags
from koordlet.model.kubelet import KubeletConfig
from koordlet.node.daemon.host import KubeletFiles
from koordlet.node.state.events import GoKoordletChanged, InputEvent, KubeletConfigChanged
from koordlet.node.state.store import NodeStore
from koordlet.settings.settings import Settings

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
        self._go_koordlet = ""
        self.kubelet_config: KubeletConfig | None = None  # as of the last kubelet that ran

    def look(self) -> list[InputEvent]:
        """Look through the host's processes. It blocks."""
        found = self._finder.find()
        name = next((name for name in _KUBELETS if name in found), None)
        if name and found[name] != self._kubelet:
            self._kubelet = found[name]  # it reads its configuration once, at its start
            try:
                self._follow_kubelet(name, found[name])
            except (OSError, InputError) as error:
                log.warning("the kubelet's configuration cannot be read: %s", error)
        other = found.get("koordlet")
        self._go_koordlet = f"a Go koordlet (pid {other.pid}) is running" if other else ""
        changes: list[InputEvent] = [GoKoordletChanged(self._go_koordlet)]
        if self.kubelet_config:
            changes.append(KubeletConfigChanged(self.kubelet_config))
        return changes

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

    async def wait_for_address(self, address: tuple[str, int], clock: Clock) -> None:
        """Wait while a Go koordlet has our port. By default both serve on the host's 9316."""
        for attempt in itertools.count():
            self.look()
            if not (self._go_koordlet and _is_taken(address)):
                return
            if attempt == 0:
                text = "%s; waiting for port %d, and changing nothing"
                log.warning(text, self._go_koordlet, address[1])
            await clock.sleep(self._interval_s)

    def start(self, supervisor: Supervisor, store: NodeStore) -> None:
        worker = Worker()
        logged = ""

        async def follow() -> None:
            nonlocal logged
            for event in await worker.run(self.look):
                store.apply(event)
            if store.node.go_koordlet != logged:
                logged = store.node.go_koordlet
                if logged:
                    log.warning("%s; changing nothing until it has gone", logged)
                else:
                    log.warning("the Go koordlet has gone; taking over")

        supervisor.periodic("host-processes", self._interval_s, follow)
