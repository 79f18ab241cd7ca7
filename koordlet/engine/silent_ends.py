"""Sandboxes that have ended without a word.

Once containerd has restarted, NRI tells of the end of older containers, but never of their
sandboxes'. Their pods would hold their CPUs and devices for good.
"""

import os
from collections.abc import Iterable

from koordlet.host.kernel import Kernel
from koordlet.model.knob import Knob
from koordlet.model.pod import Pod, Sandbox


def suspects(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.containers]


def among(pods: Iterable[Pod], kernel: Kernel) -> list[str]:
    """Their ids. Blocks."""
    return [
        sandbox.id
        for pod in pods
        for sandbox in pod.sandboxes.values()
        if _has_ended(sandbox, pod, kernel)
    ]


def _has_ended(sandbox: Sandbox, pod: Pod, kernel: Kernel) -> bool:
    """It takes two signs: a runtime may keep a sandbox in some other cgroup, or with no process."""

    def is_gone(cgroup: str | None) -> bool:
        return cgroup is not None and not kernel.cgroups.exists(cgroup, Knob.CPU_SHARES)

    if not sandbox.running:
        return is_gone(pod.cgroup)
    has_lost_process = sandbox.pid and not os.path.exists(f"{kernel.roots.proc}/{sandbox.pid}")
    return bool(has_lost_process) and is_gone(sandbox.cgroup)
