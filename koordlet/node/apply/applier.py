"""The controller that applies plans. Its queue holds owners: pods, host applications and the node.

It plans on the event loop and writes on a thread, one owner at a time, so that a hook's own write
can go between any two.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import ParamSpec, TypeVar

from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.control.backoff import Backoff
from koordlet.control.clock import Clock
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker, call_on_loop
from koordlet.control.workqueue import WorkQueue
from koordlet.host.file_watch import FileWatcher
from koordlet.model import controls
from koordlet.model.controls import Values
from koordlet.model.plan import ABOVE_PODS, BATCH_PARENTS, NODE, PROTECTION, SUPPRESSION, Plan
from koordlet.model.pod import Container, Pod
from koordlet.node.apply import nesting
from koordlet.node.apply.restarter import Restarter
from koordlet.node.apply.writer import Writer
from koordlet.node.plan import node_plans, planner, restarts
from koordlet.node.state import events
from koordlet.node.state.store import Changes, NodeStore
from koordlet.qos.memory import memory_qos
from koordlet.qos.protection.memory import is_protected

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

HOOK_DEADLINE_S = 0.25  # runtimes drop a plugin after 2 s
# The kubelet clears cpu.idle through systemd and then writes a weight, which would fail if we
# had put cpu.idle back in between.
_QOS_CGROUP_QUIET_S = 0.2
# cgroup v1 refuses a value that the parent does not allow, so not even an urgent pod passes these.
_PARENTS_OF_PODS = SUPPRESSION, NODE, BATCH_PARENTS
_FAULT_BACKOFF = Backoff(first_s=0.1, longest_s=10, jitter=0)


class Applier:
    def __init__(
        self,
        store: NodeStore,
        writer: Writer,
        restarter: Restarter,
        file_watcher: FileWatcher,
        metrics: DaemonMetrics,
        clock: Clock,
    ) -> None:
        self._store = store
        self.writer = writer
        self.restarter = restarter
        self._metrics = metrics
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self.worker = Worker()  # every call to the writer goes through it
        self.queue = WorkQueue[str](clock, _FAULT_BACKOFF)
        self._logged_warnings: dict[str, tuple[str, ...]] = {}  # by owner
        # The kubelet resets the besteffort directory at each pod start.
        self._qos_cgroup_watch = file_watcher.watch(
            _QOS_CGROUP_QUIET_S, partial(self.queue.add, NODE)
        )
        # The journal may have owners that the policy no longer names.
        journaled = (entry.owner for entry in writer.journal.entries())
        self.queue.add(*node_plans.owners(store.node), *filter(node_plans.is_owner, journaled))
        store.subscribe(self._on_event)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.controller("apply", self.queue, self._reconcile)
        self.restarter.start(supervisor)

    def close(self, timeout_s: float) -> None:
        self.worker.submit(self.writer.journal.tidy)  # in case the disk was full
        self.worker.drain(timeout_s)

    def plan_for(self, pod: Pod) -> Plan:
        """Plan for a pod, log its new warnings, and restart containers that missed devices."""
        store = self._store
        plan = store.plan_for(pod)
        is_hooked = store.runtime.gives_devices and not (
            pod.is_standalone or store.skips_hooks(pod)
        )
        may_restart = is_hooked and not store.node.is_passive
        due = restarts.due(pod, plan, store.node) if may_restart else ()
        self._log_warnings(plan)
        self.restarter.restart_missed(plan, dict(due))
        return plan

    # --- For hooks, which wait for the writer only where they must, and never for long ---

    async def reply_for(self, plan: Plan, container: Container, *, must_wait: bool) -> Values:
        """Return the values for the runtime to put in a container's spec, with its pod ready."""
        group = plan.group(container.cgroup)
        if group is None or not self._has_writes(plan):
            return {}
        wanted = planner.reply_for(group, self._store.node)
        readiness = self.writer.readiness.get(plan.owner)
        if readiness and not must_wait and readiness.has_room_for({**container.spec, **wanted}):
            self._after_reply(self.writer.specs.note, plan, group, wanted)
            return wanted

        def prepare() -> Values:
            self._converge(plan)
            return self.writer.make_room(plan, group, wanted)

        if (fitted := await self.within_deadline(self.worker.run(prepare))) is not None:
            return fitted
        # The pod's cgroup may not be ready, and v1 fails a container that does not fit in it.
        risky = nesting.RULES if self._store.node.host.cgroup_version == 1 else {}
        return {control: value for control, value in wanted.items() if control not in risky}

    async def apply_before_start(self, plan: Plan, container: Container) -> None:
        readiness = self.writer.readiness.get(plan.owner)
        group = plan.group(container.cgroup)
        if readiness and group and readiness.leaves_nothing_to_write(plan, group):
            self.queue.add(plan.owner)
        elif self._has_writes(plan):
            await self.within_deadline(self.worker.run(self._converge, plan))

    def apply_after_update(self, plan: Plan, container: Container) -> None:
        """Apply a plan again, because the runtime has written a container's whole spec."""
        if (group := plan.group(container.cgroup)) and not self._store.node.is_passive:
            self._after_reply(self.writer.specs.note, plan, group)
        self.queue.add(plan.owner)

    async def within_deadline(self, work: Awaitable[T]) -> T | None:
        """Wait for as long as a hook can. Work on a thread goes on after the deadline."""
        try:
            async with asyncio.timeout(HOOK_DEADLINE_S):
                return await work
        except TimeoutError:
            self._metrics.late_hooks.inc()
            return None

    def _after_reply(self, call: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Run a call on the writer's thread, but not yet: it would take the GIL from the hook."""
        self._loop.call_soon(partial(self.worker.submit, call, *args, **kwargs))

    # --- The controller ---

    def _on_event(self, event: events.NodeEvent, changes: Changes) -> None:
        self.queue.add(*changes.owners)
        self.queue.add_first(*changes.urgent_owners)
        self.queue.move_first(*_PARENTS_OF_PODS)
        if isinstance(event, events.RuntimeSynchronized):
            containers = [
                container for pod in self._store.pods for container in pod.containers.values()
            ]
            self.worker.submit(self.writer.encoder.learn, containers)

    async def _reconcile(self, owner: str) -> None:
        started_s = self._clock.now_s()
        succeeded = False
        try:
            plan = self._node_plan(owner) if node_plans.is_owner(owner) else self._pod_plan(owner)
            if plan:
                await self.worker.run(self._converge, plan)
            succeeded = True
        finally:
            level = "kubeqos" if owner in ABOVE_PODS else "pod"
            self._metrics.note_reconciled(level, self._clock.now_s() - started_s, succeeded)

    def _pod_plan(self, uid: str) -> Plan | None:
        """Return the plan to write for a pod, or None if there is nothing to write."""
        node = self._store.node
        pod = self._store.pods.get(uid)
        if pod and (pod.is_expected or pod.is_unread):
            return None  # it may turn out to have values that must stay
        has_guarantee = pod and (memory_qos.policy_for(pod, node) or is_protected(pod, node))
        if has_guarantee or self.writer.journal.knows(PROTECTION):
            self.queue.add(PROTECTION)  # that plan adds up the pods' guarantees
        if pod:
            plan = self.plan_for(pod)
            return plan if self._has_writes(plan) else None
        plan = Plan(uid, f"pod {uid}")
        self._log_warnings(plan)
        self.restarter.restart_missed(plan, {})
        return plan

    def _node_plan(self, owner: str) -> Plan | None:
        """Return the plan to write for an owner that is not a pod, or None."""
        store = self._store
        if owner == PROTECTION and not store.knows_workloads:
            return None
        plan = node_plans.plan_for(owner, store.node, store.running_pods())
        self._log_warnings(plan)
        if owner == NODE and not store.node.is_passive:
            return None if self._qos_cgroup_watch.is_settling else plan
        return plan if self._has_writes(plan) else None

    def _has_writes(self, plan: Plan) -> bool:
        """Return whether the writer has anything to set or to undo for this plan."""
        has_settings = any(group.settings for group in plan.groups)
        may_have_work = has_settings or self.writer.journal.knows(plan.owner)
        return may_have_work and not self._store.node.is_passive

    def _log_warnings(self, plan: Plan) -> None:
        logged = self._logged_warnings.pop(plan.owner, ())
        for warning in plan.warnings:
            if warning not in logged:
                log.warning("%s: %s", plan.title, warning)
        if plan.warnings:
            self._logged_warnings[plan.owner] = plan.warnings

    def _follow_up(self, plan: Plan, retry_after_s: float, outgrown: Iterable[Container]) -> None:
        self.queue.add_after(plan.owner, retry_after_s)
        for container in outgrown:
            self.restarter.stop_outgrown(plan, container)

    # --- On the writer's thread ---

    def _converge(self, plan: Plan) -> None:
        if plan.owner == NODE:
            self._watch_qos_cgroups(plan)
        result = self.writer.converge(plan)
        if result.retry_after_s is not None:
            call_on_loop(self._loop, self._follow_up, plan, result.retry_after_s, result.outgrown)

    def _watch_qos_cgroups(self, plan: Plan) -> None:
        cgroups = self.writer.cgroups
        reset_by_kubelet = controls.CPU_IDLE, controls.CPU_SHARES
        self._qos_cgroup_watch.aim(
            f"{cgroups.directory(group.cgroup, control)}/{cgroups.encoding.file(control)}"
            for group in plan.groups
            if any(map(group.sets, reset_by_kubelet))
            for control in reset_by_kubelet
        )
