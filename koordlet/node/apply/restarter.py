"""Stop containers that must start again. Whether they do is for the kubelet to say."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from koordlet.api.errors import RefusedError
from koordlet.control.action_queue import ActionQueue
from koordlet.control.clock import Clock
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.control.workqueue import WorkQueue
from koordlet.model.action import ActionKind
from koordlet.model.plan import Plan
from koordlet.model.pod import Container

log = logging.getLogger(__name__)

_TRIES = 3
_RETRY_S = 3  # a runtime that has just started serves NRI a moment before CRI

# Takes a container's id and its grace period in seconds. It blocks, and raises RefusedError.
StopContainer = Callable[[str, int], None]


class _Stop(NamedTuple):
    container_id: str
    grace_s: int
    pod_title: str
    why: str
    tries_left: int = _TRIES


class Restarter:
    def __init__(self, stop_container: StopContainer, clock: Clock, actions: ActionQueue) -> None:
        self._actions = actions
        self._stop_container = stop_container
        self._worker = Worker()
        self._queue = WorkQueue[_Stop](clock)
        self._missed: dict[str, dict[str, bool]] = {}  # by owner and container: was it stopped?

    @property
    def missed_containers(self) -> int:
        """How many containers are running without what they can get only at creation."""
        return sum(map(len, self._missed.values()))

    def start(self, supervisor: Supervisor) -> None:
        supervisor.controller("restart-containers", self._queue, self._stop)

    def restart_missed(self, plan: Plan, grace_periods_s: Mapping[str, int]) -> None:
        """Stop each container that is due a restart, but only once."""
        was_stopped = self._missed.pop(plan.owner, {})
        for container_id in plan.missed:
            is_stopped = was_stopped.get(container_id, False)
            if container_id in grace_periods_s and not is_stopped:
                why = "to start again with what it missed"
                self._queue.add(_Stop(container_id, grace_periods_s[container_id], plan.title, why))
                is_stopped = True
            self._missed.setdefault(plan.owner, {})[container_id] = is_stopped

    def stop_outgrown(self, plan: Plan, container: Container) -> None:
        """Stop a container that cgroup v2 would have killed when its limit was written."""
        why = "because it uses more than its memory limit"
        self._queue.add(_Stop(container.id, 0, plan.title, why))

    async def _stop(self, stop: _Stop) -> None:
        subject = f"{stop.pod_title}: container {stop.container_id[:12]}"
        try:
            await self._worker.run(self._stop_container, stop.container_id, stop.grace_s)
        except RefusedError as error:
            if stop.tries_left > 1:
                self._queue.add_after(stop._replace(tries_left=stop.tries_left - 1), _RETRY_S)
            else:
                log.error("%s cannot be stopped %s: %s", subject, stop.why, error)
        else:
            log.warning("%s was stopped, %s", subject, stop.why)
            what = f"container {stop.container_id[:12]} was stopped"
            self._actions.add(ActionKind.REPAIR, stop.pod_title, what, stop.why)
