"""Find sandboxes that have ended without an event.

Once containerd has restarted, NRI tells of the end of older containers, but never of their
sandboxes'. Their pods would hold their CPUs and devices for good.
"""

import os
from collections.abc import Iterable

from koordlet.control.worker import Worker
from koordlet.host.kernel import Kernel
from koordlet.model import controls
from koordlet.model.pod import Pod, Sandbox
from koordlet.node.state.events import SandboxRemoved
from koordlet.node.state.runtime import RuntimeChannel
from koordlet.node.state.store import NodeStore


async def remove(store: NodeStore, kernel: Kernel, worker: Worker) -> None:
    suspects = [pod for pod in store.pods if not pod.containers]
    if store.runtime.channel is not RuntimeChannel.NRI or not suspects:
        return
    for sandbox_id in await worker.run(_ended_among, suspects, kernel):
        if pod := store.pods.by_sandbox(sandbox_id):
            store.apply(SandboxRemoved(pod.uid, sandbox_id))


def _ended_among(pods: Iterable[Pod], kernel: Kernel) -> list[str]:
    return [
        sandbox.id
        for pod in pods
        for sandbox in pod.sandboxes.values()
        if _has_ended(sandbox, pod, kernel)
    ]


def _has_ended(sandbox: Sandbox, pod: Pod, kernel: Kernel) -> bool:
    """Return whether a sandbox has ended.

    That takes two signs, as a runtime may keep a sandbox in another cgroup, or with no process.
    """

    def is_gone(cgroup: str | None) -> bool:
        return cgroup is not None and not kernel.cgroups.exists(cgroup, controls.CPU_SHARES)

    if not sandbox.running:
        return is_gone(pod.cgroup)
    has_lost_process = sandbox.pid and not os.path.exists(f"{kernel.roots.proc}/{sandbox.pid}")
    return bool(has_lost_process) and is_gone(sandbox.cgroup)
