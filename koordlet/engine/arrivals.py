"""Allocate for a pod before it has a sandbox: CNI runs first, and must be told its VF."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from koordlet.engine.engine import Engine
from koordlet.model.pod import EXPECTED, Pod, Sandbox

_CHECK_S = 1


class Arrivals:
    """Such a pod has a stand-in for a sandbox, which the real one replaces."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def expect(self, pod: Pod, is_coming: Callable[[], bool]) -> None:
        """It keeps its allocation for as long as `is_coming`."""
        engine = self._engine
        known = engine.pods.get(pod.uid)
        if known and known.running and EXPECTED not in known.sandboxes:
            return
        stand_in = Sandbox(EXPECTED, None, has_network=True)
        pod = replace(known or pod, parent=pod.parent or engine.node.options.cgroup_root)
        engine.sandbox_started(replace(pod, sandboxes={EXPECTED: stand_in}))
        self._watch(pod.uid, is_coming)

    def give_up(self, uid: str) -> None:
        """Nothing happens if it has come."""
        if timer := self._timers.pop(uid, None):
            timer.cancel()
        if (pod := self._engine.pods.get(uid)) and EXPECTED in pod.sandboxes:
            self._engine.sandbox_removed(pod, EXPECTED)

    def _watch(self, uid: str, is_coming: Callable[[], bool]) -> None:
        def check() -> None:
            pod = self._engine.pods.get(uid)
            if pod and EXPECTED in pod.sandboxes and is_coming():
                self._watch(uid, is_coming)
            else:
                self.give_up(uid)

        if timer := self._timers.get(uid):
            timer.cancel()
        self._timers[uid] = asyncio.get_running_loop().call_later(_CHECK_S, check)
