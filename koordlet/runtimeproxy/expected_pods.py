"""Allocate for a pod before it has a sandbox. CNI runs first, and must be told the pod's VF."""

from collections.abc import Callable
from dataclasses import replace

from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.model.pod import EXPECTED, Pod, Sandbox
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state.events import SandboxRemoved, SandboxStarted

_CHECK_S = 1


class ExpectedPods:
    """The pods that are about to get a sandbox. Each has a placeholder until then."""

    def __init__(self, hooks: RuntimeHooks, supervisor: Supervisor) -> None:
        self._hooks = hooks
        self._is_coming: dict[str, Callable[[], bool]] = {}  # by UID
        self._queue = WorkQueue[str](supervisor.clock)
        supervisor.controller("expected-pods", self._queue, self._check)

    def expect(self, pod: Pod, is_coming: Callable[[], bool]) -> None:
        """Allocate for a pod, and keep the allocation for as long as `is_coming` is true."""
        state = self._hooks.state
        known = state.pods.get(pod.uid)
        if known and known.running and EXPECTED not in known.sandboxes:
            return
        placeholder = Sandbox(EXPECTED, None, has_network=True)
        parent = pod.parent or state.node.options.cgroup_root
        pod = replace(known or pod, parent=parent, sandboxes={EXPECTED: placeholder})
        self._hooks.notify(SandboxStarted(pod))
        self._is_coming[pod.uid] = is_coming
        self._queue.add_after(pod.uid, _CHECK_S)

    def give_up(self, uid: str) -> None:
        """Release the pod's allocation, unless its real sandbox has come."""
        self._is_coming.pop(uid, None)
        if self._is_expected(uid):
            self._hooks.notify(SandboxRemoved(uid, EXPECTED))

    def _is_expected(self, uid: str) -> bool:
        pod = self._hooks.state.pods.get(uid)
        return pod is not None and EXPECTED in pod.sandboxes

    async def _check(self, uid: str) -> float | None:
        is_coming = self._is_coming.get(uid)
        if is_coming and self._is_expected(uid) and is_coming():
            return _CHECK_S
        self.give_up(uid)
        return None
