"""The node's state, and what happens when it changes.

Everything here runs on the event loop and only decides. What may block goes to the writer's
thread, and a hook waits for that only where the container's first instruction depends on it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.devices import DeviceType
from koordlet.api.errors import RefusedError
from koordlet.collectors.metrics import Metrics
from koordlet.engine import (
    features,
    nesting,
    node_plans,
    planner,
    restarts,
    silent_ends,
    stale_specs,
    state,
)
from koordlet.engine.ledger import LedgerFile
from koordlet.engine.link import Channel, ContainerdConfig, Link
from koordlet.engine.notices import Notices
from koordlet.engine.placement import Placement
from koordlet.engine.pods import Pods
from koordlet.engine.reconciler import Reconciler
from koordlet.engine.restored_steering import restored_steering
from koordlet.engine.writer import Writer
from koordlet.host.watch import Watch
from koordlet.model.allocation import Allocation
from koordlet.model.applications import applications_on
from koordlet.model.knob import Knob, Values
from koordlet.model.kubelet import PluginDevices
from koordlet.model.layout import is_crio
from koordlet.model.node import NodeState
from koordlet.model.plan import NODE, PROTECTION, SUPPRESSION, Injection, Plan
from koordlet.model.pod import Container, Pod, informed, unconfirmed, with_runtimes_figures
from koordlet.model.steering import Suppression
from koordlet.qos import memory, suppression
from koordlet.qos.protection.memory import is_protected

log = logging.getLogger(__name__)

# The kubelet clears cpu.idle through systemd and then writes a weight, which would fail if we
# had put cpu.idle back in between.
_TIER_QUIET_S = 0.2


@dataclass(frozen=True, slots=True)
class Creation:
    """What to change in a new container's spec."""

    values: Values = field(default_factory=dict)
    injection: Injection | None = None
    allocation: Allocation | None = None  # to stamp on it


class PodSource(Protocol):
    """Knows pods better than the runtime does: their requests, and changes to their labels."""

    def find(self, pod: Pod) -> Pod | None: ...

    def find_active(self, namespace: str, name: str) -> Pod | None:
        """One that is neither finished nor being deleted."""

    async def fetch(self, pod: Pod) -> None:
        """Try to have it ready for `find`, for as long as a hook can wait. With no UID, by name."""


class Engine:
    def __init__(
        self,
        node: NodeState,
        writer: Writer,
        ledger_file: LedgerFile,
        notices: Notices,
        metrics: Metrics,
    ) -> None:
        self.node = replace(node, steering=restored_steering(writer))
        self.pods = Pods(writer.journal.entries())
        self.writer = writer
        self.ledger_file = ledger_file
        self.notices = notices
        self.metrics = metrics
        self.placement = Placement()
        self.source: PodSource | None = None
        self.reconciler = Reconciler(self._job_for, metrics)
        writer.on_refusal = self.reconciler.mark_after
        writer.on_outgrown = self._end_outgrown
        self.on_first_start: Callable[[frozenset[str]], object] = lambda containers: None
        self.link = Link()
        self.knows_pods = False  # until then, a pod that we do not know may still be there
        self.caught_up = False
        self.pass_due = asyncio.Event()
        self.network_due = asyncio.Event()  # the network has a writer of its own
        self.network_done = asyncio.Event()
        self.tier_watch = Watch(_TIER_QUIET_S)
        self._plugins = node.plugins  # as the kubelet has them, with pods that are long gone
        earlier = (entry.owner for entry in writer.journal.entries())  # the policy may have changed
        self.reconciler.mark([*node_plans.owners(node), *filter(node_plans.is_owner, earlier)])

    def unready(self) -> str:
        """Why the node is not yet in line with the runtime, if it is not."""
        problem = self.node.rival or ("" if self.is_without_runtime else self.link.problem)
        return problem or ("" if self.caught_up else "bringing pods into line")

    @property
    def is_without_runtime(self) -> bool:
        return not self.knows_pods and features.has_only_applications(self.node)

    def owners(self) -> list[str]:
        return [*node_plans.owners(self.node), *self.pods.uids()]

    @property
    def revision(self) -> int:
        return self.pods.revision

    @property
    def runtime_name(self) -> str:
        return self.link.name.lower()

    def running_pods(self) -> Iterator[Pod]:
        """As of now, however long the caller takes over them."""
        return iter(self.pods.running(self.node.options.cgroup_root or "/"))

    def flush(self) -> None:
        """Have what a full disk has kept in memory written, if there is room now."""
        self.reconciler.worker.submit(self.writer.journal.tidy)
        if self.knows_pods and not self.node.is_passive:
            self.ledger_file.save(self.node.ledger)

    # --- The operator, the kubelet and the machine ---

    def learn(self, **news: Any) -> None:
        """Take new values for some of NodeState's fields."""
        if any(getattr(self.node, name) != value for name, value in news.items()):
            if news.get("policy", self.node.policy) != self.node.policy:
                log.info("the policy has changed")
            node = self.placement.mend(self.pods.get, state.derive(replace(self.node, **news)))
            if node.options != self.node.options and self.knows_pods:  # who allocates has changed
                node = self.placement.rebuild(self.running_pods(), node)
            self._adopt(self.placement.retry(self.pods.get, node), everyone=True)

    def relist(self, uid: str) -> None:
        """The source has news of a pod."""
        old = self.pods.get(uid)
        if old and (pod := self._informed(old)) != old:
            self.reconciler.mark([self.pods.put(pod).uid])
            if pod.running and planner.is_ours(pod.parent, self.node):
                self._adopt(self.placement.revise(pod, self.node))

    @property
    def turned_away(self) -> Mapping[str, str]:
        return self.placement.turned_away

    def standing_refusal(self, uid: str) -> str:
        """For a pod that was turned away. Things may have changed since the kubelet last tried."""
        pod = self.pods.get(uid)
        if not (pod and pod.is_listed) or self.link.problem:
            return ""
        trial = Placement()
        node = trial.place(pod, self.node)
        return trial.refusals.get(uid) or planner.plan_pod(pod, node).refusal

    def set_plugins(self, plugins: PluginDevices) -> None:
        self._plugins = plugins
        given = plugins.given
        if self.knows_pods and given:
            given = {pod.uid: given[pod.uid] for pod in self.running_pods() if pod.uid in given}
        self.learn(plugins=replace(plugins, given=given))

    # --- The governors ---

    def suppress(self, new: Suppression | None) -> None:
        node = self.node
        old = self.node.steering.suppression
        self.node = replace(node, steering=replace(node.steering, suppression=new))
        if new != old:
            alone = (pod.uid for pod in suppression.cut_alone(self.pods, node))
            hosted = (one.title for one in applications_on(node) if one.qos is Qos.BE)
            self.reconciler.mark_first(SUPPRESSION, *hosted, *alone)

    def boost(self, boosts: Mapping[str, int]) -> None:
        if changed := {cgroup for cgroup, _ in boosts.items() ^ self.node.steering.boosts.items()}:
            self.node = replace(self.node, steering=replace(self.node.steering, boosts=boosts))
            self.reconciler.mark(
                pod.uid
                for pod in self.pods
                if any(one.cgroup in changed for one in pod.containers.values())
            )

    def limit_batch(self, owners: Iterable[str], **changes: Any) -> None:
        """Take new values for some of BatchLimits' fields. `owners` are those that they concern."""
        steering = self.node.steering
        batch = replace(steering.batch, **changes)
        self.node = replace(self.node, steering=replace(steering, batch=batch))
        self.reconciler.mark_first(*owners)
        old = steering.batch
        if (batch.pod_rates, batch.link_rates) != (old.pod_rates, old.link_rates):
            self.network_due.set()

    # --- The runtime ---

    def synchronize(self, channel: Channel, name: str, version: str, pods: Iterable[Pod]) -> None:
        """Take the runtime's full list. The writes that follow from it happen later."""
        self.reconciler.mark(self.pods.uids())
        self.link.connected(channel, name, version)
        self.pods.replace_all(map(self._informed, pods))
        if channel is Channel.NRI and is_crio(name):
            self._doubt_stopped_sandboxes()
        self.metrics.connections.inc()
        self.knows_pods = True
        self.caught_up = False
        self.placement.refusals.clear()  # so that nothing is placed before the ledger is squared
        self.node = replace(self.node, runtime=self.link.abilities)
        containers = [one for pod in self.pods for one in pod.containers.values()]
        if self.node.preexisting is None:
            self.node = replace(self.node, preexisting=(ids := frozenset(c.id for c in containers)))
            self.on_first_start(ids)
        self.set_plugins(self._plugins)
        self._adopt(self.placement.rebuild(self.running_pods(), self.node), everyone=True)
        self.reconciler.worker.submit(self.writer.speller.learn, containers)
        self.pass_due.set()

    def _doubt_stopped_sandboxes(self) -> None:
        """CRI-O lists a sandbox whose containers are crash-looping like one that has stopped."""
        for uid in {*self.node.ledger, *self._plugins.given}:
            if (pod := self.pods.get(uid)) and not pod.running:
                for sandbox_id in pod.sandboxes:
                    pod = self.pods.set_running(pod, sandbox_id, True)
                    self.link.sandboxes_in_doubt.add(sandbox_id)

    def annotations_read(self, read: Pod) -> None:
        """For a pod that `synchronize` was given unread."""
        if known := self.pods.get(read.uid):
            pod = replace(
                read,
                sandboxes=known.sandboxes,
                containers=known.containers,
                requested=known.requested,
                is_resized=known.is_resized,
            )
            self._pod_changed(self.pods.put(self._informed(pod)).uid)

    async def with_true_specs(self, runtime_name: str, pods: list[Pod]) -> list[Pod]:
        """For the runtime's full list, before `synchronize` takes it."""
        if not is_crio(runtime_name):
            return pods
        return await self.reconciler.worker.run(stale_specs.corrected, pods, self.writer)

    def learn_config(self, config: ContainerdConfig) -> None:
        self.link.config = config
        self.learn(runtime=self.link.abilities)

    async def ask_about(self, pod: Pod) -> None:
        """A hook may come before the watch that would have told us of its pod."""
        if self.source and not (pod.is_listed or pod.is_static):
            await self.source.fetch(pod)

    def skips_hooks(self, pod: Pod) -> bool:
        """A container that we leave alone may see every GPU, so a tenant cannot just opt out."""
        is_trusted = pod.namespace in self.node.options.trusted_namespaces
        return pod.skips_hooks and (is_trusted or not self.node.inventory.by_type[DeviceType.GPU])

    def _informed(self, pod: Pod) -> Pod:
        listed = self.source.find(pod) if self.source else None
        if listed:
            return informed(pod, listed)
        is_settled = pod.is_listed or pod.is_unconfirmed or pod.is_static or pod.is_standalone
        return pod if is_settled or not self.source else unconfirmed(pod)

    def sandbox_started(self, pod: Pod) -> Pod:
        """Allocate early, so that others are leaving its CPUs while its containers are made."""
        pod = self.pods.add_sandbox(self._informed(pod))
        self._pod_changed(pod.uid)
        if pod.kubepods and not self.node.host.kubepods and planner.is_ours(pod.parent, self.node):
            self.pass_due.set()
        return pod

    def sandbox_stopped(self, pod: Pod, sandbox_id: str) -> None:
        self._pod_changed(self.pods.set_running(pod, sandbox_id, False).uid)

    def sandbox_removed(self, pod: Pod, sandbox_id: str) -> None:
        self.pods.remove_sandbox(pod, sandbox_id)
        self._pod_changed(pod.uid)

    async def look_for_silent_ends(self, off_loop: Callable[..., Awaitable[Any]]) -> None:
        if self.link.channel is Channel.NRI and (pods := silent_ends.suspects(self.pods)):
            for sandbox_id in await off_loop(silent_ends.among, pods, self.writer.kernel) or ():
                if pod := self.pods.by_sandbox(sandbox_id):
                    self.sandbox_removed(pod, sandbox_id)

    def sandbox_updated(self, pod: Pod, requested: Values) -> None:
        self.pods.put(replace(pod, requested=requested, is_resized=False))
        self.reconciler.mark([pod.uid])

    async def create_container(self, pod: Pod, sandbox_id: str, container: Container) -> Creation:
        """Raises RefusedError if the container must not start."""
        await self.ask_about(pod)
        if pod.uid in self.placement.refusals:  # what it needs may be free after all
            await self.look_for_silent_ends(self.reconciler.hurry)
        pod = self.pods.get(pod.uid) or pod
        if not pod.running:  # CRI-O lists a sandbox that has no process like a stopped one
            pod = self.pods.set_running(pod, sandbox_id, True)
        # crictl need not give pod totals.
        if not (pod.is_listed or pod.requested or keys.CPU in pod.requests):
            pod = replace(pod, requests=with_runtimes_figures(pod.requests, container.requested))
        pod = self.pods.set_container(pod, container := replace(container, is_new=True))
        self._place(pod)
        plan = self.plan(pod)
        if self.node.is_passive:
            return Creation()
        injection = plan.injections.get(container.id)
        obstacle = _unconfirmed_request(pod) or plan.refusal or (injection and injection.obstacle)
        if refusal := self.placement.refusals.get(pod.uid) or obstacle:
            self.pods.remove_container(pod, container.id)
            self.metrics.refusals.inc()
            self.placement.turned_away[pod.uid] = refusal
            raise RefusedError(refusal)
        self.placement.turned_away.pop(pod.uid, None)
        allocation = self.node.ledger.get(pod.uid)
        return Creation(await self._reply(plan, container), injection, allocation)

    async def update_container(self, pod: Pod, seen: Container, request: Values) -> Values:
        """Returns what to change in the kubelet's request."""
        old = self.pods.observe_container(pod, seen).containers[seen.id]
        new = replace(
            old,
            requested={**old.requested, **request},
            spec={**old.spec, **request},
            stale={knob: value for knob, value in old.stale.items() if knob not in request},
        )
        pod = self.pods.set_container(pod, new)
        if old.requested.get(Knob.CPU_QUOTA) == new.requested.get(Knob.CPU_QUOTA):
            return await self._reply(self.plan(pod), new)
        # The kernel would refuse a new quota that is below the burst, or a raised child's.
        self.boost({key: n for key, n in self.node.steering.boosts.items() if key != new.cgroup})
        return await self._reply(self.plan(pod), new, must_wait=True)

    async def start_container(self, pod: Pod, seen: Container) -> None:
        """The container's cgroup exists and its command has not run: our last chance."""
        plan = self.plan(self.pods.observe_container(pod, seen))
        ready = self.writer.readiness.get(pod.uid)
        group = plan.group(seen.cgroup)
        if ready and group and ready.leaves_nothing_to_write(plan, group):
            self.reconciler.mark([pod.uid])
        elif self._writes(plan):
            await self.reconciler.hurry(self.writer.converge, plan)
        if pod.asks.network:
            self.network_due.set()
            self.network_done.clear()
            await self.reconciler.within_deadline(self.network_done.wait())

    def container_updated(self, pod: Pod, seen: Container) -> None:
        """The runtime has just written the container's whole spec over our direct writes."""
        plan = self.plan(self.pods.observe_container(pod, seen))
        if (group := plan.group(seen.cgroup)) and not self.node.is_passive:
            self.reconciler.after_reply(self.writer.specs.note, plan, group)
        self.reconciler.mark([pod.uid])

    def container_stopped(self, pod: Pod, container_id: str) -> None:
        if container_id in pod.containers:
            self.pods.remove_container(pod, container_id)
            self.reconciler.mark([pod.uid])

    async def _reply(self, plan: Plan, container: Container, *, must_wait: bool = False) -> Values:
        group = plan.group(container.cgroup)
        if group is None or not self._writes(plan):
            return {}
        wanted = planner.reply_for(group, self.node)
        ready = self.writer.readiness.get(plan.owner)
        if ready and not must_wait and ready.has_room_for({**container.spec, **wanted}):
            self.reconciler.after_reply(self.writer.specs.note, plan, group, wanted)
            reply: Values | None = wanted
        else:
            reply = await self.reconciler.hurry(self.writer.prepare_reply, plan, group, wanted)
        if reply is None:
            # The pod's cgroup may not be ready, and v1 fails a container that does not fit in it.
            risky = nesting.RULES if self.node.host.cgroup_version == 1 else {}
            reply = {knob: value for knob, value in wanted.items() if knob not in risky}
        if current := self.pods.get(plan.owner):
            self.pods.set_container(current, replace(container, spec={**container.spec, **reply}))
        return reply

    # --- Deciding ---

    def plan(self, pod: Pod) -> Plan:
        plan = planner.plan_pod(pod, self.node)
        if about_placing := self.placement.warnings(pod):
            plan = replace(plan, warnings=(*about_placing, *plan.warnings))
        can_help = self.link.gives_devices and not (pod.is_standalone or self.skips_hooks(pod))
        may_restart = can_help and not self.node.is_passive
        return self.notices.take(plan, restarts.due(pod, plan, self.node) if may_restart else ())

    def _end_outgrown(self, plan: Plan, container: Container) -> None:
        """On the writer's thread. cgroup v2 would have killed it when its limit was written."""
        self.notices.stop(container.id, 0, plan.title, "because it uses more than its memory limit")

    def _writes(self, plan: Plan) -> bool:
        """Whether the writer has, or may have had, anything to do for this plan."""
        wants = any(group.settings for group in plan.groups)
        return not self.node.is_passive and (wants or self.writer.journal.knows(plan.owner))

    def _pod_changed(self, uid: str) -> None:
        """An allocation lasts from a pod's first sandbox until its last one stops."""
        self.reconciler.mark_first(uid)
        if (pod := self.pods.get(uid)) and pod.running:
            self._place(pod)
            return
        if (node := self.placement.release(uid, self.node)) is not self.node:
            self._adopt(self.placement.retry(self.pods.get, node))
        if uid in self._plugins.given:
            self.set_plugins(self._plugins)

    def _place(self, pod: Pod) -> None:
        if pod.uid in self._plugins.given:
            self.set_plugins(self._plugins)
        if planner.is_ours(pod.parent, self.node):
            self._adopt(self.placement.place(pod, self.node))

    def _adopt(self, node: NodeState, *, everyone: bool = False) -> None:
        """Make a node state ours, and have the plans that it may change applied."""
        old = self.node
        self.node = node
        if node.ledger is not old.ledger:
            changed = [uid for uid, now in node.ledger.items() if now is not old.ledger.get(uid)]
            self.reconciler.mark(changed)
            loop = asyncio.get_running_loop()
            loop.call_soon(self.ledger_file.save, node.ledger)  # after the reply, for the GIL
            loop.call_soon(self.notices.log_changes, old.ledger, node.ledger)
        if (node.pools.shared, node.pools.best_effort) != (old.pools.shared, old.pools.best_effort):
            pools = node.pools
            log.info("the shared pool is %s; best-effort, %s", pools.shared, pools.best_effort)
        if everyone or node.pools != old.pools:
            self.reconciler.mark_first(*node_plans.owners(node), *node_plans.owners(old))
            self.reconciler.mark(self.pods.uids())

    def _job_for(self, owner: str) -> Callable[[], None] | None:
        if owner == NODE or not node_plans.is_owner(owner):
            self.network_due.set()
        if node_plans.is_owner(owner):
            return self._job_above_pods(owner)
        if (pod := self.pods.get(owner)) and (pod.is_expected or pod.is_unread):
            return None  # it may turn out to have values that must stay
        plan = self.plan(pod) if pod else self.notices.take(Plan(owner, f"pod {owner}"))
        has_protection = pod and (memory.policy_for(pod, self.node) or is_protected(pod, self.node))
        if has_protection or self.writer.journal.knows(PROTECTION):
            self.reconciler.mark([PROTECTION])  # which adds up the pods'
        return partial(self.writer.converge, plan) if not pod or self._writes(plan) else None

    def _job_above_pods(self, owner: str) -> Callable[[], None] | None:
        if owner == PROTECTION and not (self.knows_pods or self.is_without_runtime):
            return None
        plan = self.notices.take(node_plans.plan_for(owner, self.node, self.running_pods()))
        if owner == NODE and not self.node.is_passive:
            return None if self.tier_watch.busy else partial(self._converge_node, plan)
        return partial(self.writer.converge, plan) if self._writes(plan) else None

    def _converge_node(self, plan: Plan) -> None:
        cgroups = self.writer.cgroups
        self.tier_watch.aim(
            f"{cgroups.directory(group.cgroup, knob)}/{cgroups.dialect.file(knob)}"
            for group in plan.groups
            if group.sets(Knob.CPU_IDLE) or group.sets(Knob.CPU_SHARES)
            for knob in (Knob.CPU_IDLE, Knob.CPU_SHARES)
        )
        self.writer.converge(plan)


def _unconfirmed_request(pod: Pod) -> str:
    """A pod that waits is tried again by the kubelet."""
    return pod.awaited and (
        f"waiting for the API server: only the annotation {keys.EXTENDED_RESOURCE_SPEC}"
        f" says that the pod requests {pod.awaited}"
    )
