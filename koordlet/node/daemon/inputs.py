"""Follow the node's inputs: the policy file, the kubelet's files, and devices."""

from collections.abc import Callable
from typing import TypeVar

from koordlet.api.policy import Policy
from koordlet.control.health import LoopStatus
from koordlet.control.supervisor import Supervisor
from koordlet.host.file_watch import FileWatcher, FollowedFile
from koordlet.model.kubelet import KubeletConfig
from koordlet.node.cluster.connection import ClusterConnection
from koordlet.node.daemon.host import HostAccess
from koordlet.node.daemon.host_processes import HostProcesses
from koordlet.node.state import events
from koordlet.node.state.store import NodeStore
from koordlet.settings.settings import Settings

T = TypeVar("T")

_EDITOR_QUIET_S = 0.1  # editors save in several steps
_CHECKPOINT_QUIET_S = 0.01  # the kubelet renames, and is about to create the container


def follow_files(
    settings: Settings,
    host: HostAccess,
    processes: HostProcesses,
    store: NodeStore,
    cluster: ClusterConnection | None,
    watcher: FileWatcher,
    supervisor: Supervisor,
) -> None:
    """Reload each file when it changes, and at each interval in case a change was missed."""

    def follow(
        name: str, file: FollowedFile[T], quiet_s: float, deliver: Callable[[T], None]
    ) -> None:
        step, changed = file.follow(watcher, quiet_s, deliver)
        supervisor.periodic(f"read-{name}", settings.reconcile_interval, step, trigger=changed)

    def follow_checkpoint(
        name: str, file: FollowedFile[T], to_event: Callable[[T], events.InputEvent]
    ) -> None:
        follow(name, file, _CHECKPOINT_QUIET_S, lambda content: store.apply(to_event(content)))

    def on_kubelet_config(config: KubeletConfig) -> None:
        # A running kubelet's own command line says better which configuration it has.
        store.apply(events.KubeletConfigChanged(processes.kubelet_config or config))

    def on_policy(policy: Policy) -> None:
        if cluster:
            cluster.context.objects.set_file(policy)
        else:
            store.apply(events.PolicyChanged(policy))

    follow_checkpoint("kubelet-cpus", host.kubelet.cpus, events.KubeletCpusChanged)
    follow_checkpoint("kubelet-memory", host.kubelet.memory, events.KubeletMemoryChanged)
    follow_checkpoint("device-plugins", host.kubelet.plugins, events.DevicePluginsChanged)
    follow("kubelet-config", host.kubelet.config, _EDITOR_QUIET_S, on_kubelet_config)
    if host.policy:
        follow("policy", host.policy, _EDITOR_QUIET_S, on_policy)


def follow_devices(
    settings: Settings, host: HostAccess, store: NodeStore, supervisor: Supervisor
) -> LoopStatus:
    return host.scanner.start(
        supervisor,
        lambda inventory: store.apply(events.DevicesChanged(inventory)),
        lambda: store.node.policy.labels,
        prepare=not settings.dry_run,
    )
