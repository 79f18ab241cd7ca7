"""The node's state, and how each event changes it.

It lives on the event loop, and does no I/O. It calls the allocator, and then tells its subscribers
what has to be done. It knows nothing of the adapters, the controllers or the writer.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.device_types import DeviceType
from koordlet.model.allocation import Allocation
from koordlet.model.applications import applications_on
from koordlet.model.layout import is_crio
from koordlet.model.node import NodeState
from koordlet.model.plan import SUPPRESSION, Plan
from koordlet.model.pod import Pod, unconfirmed, with_api_pod, with_runtime_requests
from koordlet.node.plan import feature_statuses, node_plans, planner
from koordlet.node.state import derived, events
from koordlet.node.state.allocations import Allocations
from koordlet.node.state.api_pods import ApiPods
from koordlet.node.state.pods import JournaledSpecs, RuntimePods
from koordlet.node.state.runtime import RuntimeChannel, RuntimeConnection
from koordlet.qos.cpu import suppression

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Changes:
    """What one event calls for. An owner is a pod's UID, or another owner of a plan."""

    urgent_owners: list[str] = field(default_factory=list)  # apply their plans before all others
    owners: list[str] = field(default_factory=list)
    needs_resync: bool = False  # probe the host again, and check every pod


Subscriber = Callable[[events.NodeEvent, Changes], None]


class NodeStore:
    """Its attributes are for reading. Only `apply` changes them."""

    def __init__(
        self, node: NodeState, journaled: JournaledSpecs | None = None, *, has_cluster: bool = False
    ) -> None:
        self.node = node
        self.pods = RuntimePods(journaled)
        self.api_pods = ApiPods()
        self.allocations = Allocations()
        self.runtime = RuntimeConnection()
        self.has_cluster = has_cluster
        self.synchronized = asyncio.Event()  # the runtime has listed its pods at least once
        self._plugin_devices = node.plugins  # as the kubelet has them, with pods that are long gone
        self._subscribers: list[Subscriber] = []
        self._changes = Changes()

    # --- Reading ---

    @property
    def knows_pods(self) -> bool:
        """Until this is true, a pod that we do not know may still be running."""
        return self.synchronized.is_set()

    @property
    def is_without_runtime(self) -> bool:
        return not self.knows_pods and feature_statuses.has_only_applications(self.node)

    @property
    def knows_workloads(self) -> bool:
        return self.knows_pods or self.is_without_runtime

    @property
    def revision(self) -> int:
        return self.pods.revision

    @property
    def runtime_name(self) -> str:
        return self.runtime.name.lower()

    def running_pods(self) -> Iterator[Pod]:
        """Return the running pods as of now, however long the caller takes over them."""
        return iter(self.pods.running(self.node.options.cgroup_root or "/"))

    def plan_for(self, pod: Pod) -> Plan:
        plan = planner.plan_pod(pod, self.node)
        if warnings := self.allocations.warnings(pod):
            return replace(plan, warnings=(*warnings, *plan.warnings))
        return plan

    def skips_hooks(self, pod: Pod) -> bool:
        """Return whether a pod's label to skip the hooks is honoured.

        A container that we leave alone may see every GPU, so on a GPU node only a trusted pod may.
        """
        is_trusted = pod.namespace in self.node.options.trusted_namespaces
        return pod.skips_hooks and (is_trusted or not self.node.inventory.by_type[DeviceType.GPU])

    def standing_refusal(self, uid: str) -> str:
        """Say why a refused pod would be refused now too. Empty if it might not be."""
        pod = self.pods.get(uid)
        if not (pod and pod.is_listed) or self.runtime.problem:
            return ""
        trial = Allocations()
        node = trial.place(pod, self.node)
        return trial.refusals.get(uid) or planner.plan_pod(pod, node).refusal

    def with_claim(self, key: str, allocation: Allocation | None) -> NodeState:
        """Return the node as it would be after a ClaimChanged.

        The scheduler may give a claim a core just as we pin a pod to it. Only the pod can move.
        """
        node = derived.derive(derived.with_allocation(self.node, key, allocation))
        return self.allocations.repair(self.pods.get, node)

    # --- Changing ---

    def subscribe(self, subscriber: Subscriber) -> None:
        """Have a function called after each event. It must be quick, and apply no event itself."""
        self._subscribers.append(subscriber)

    def apply(self, event: events.NodeEvent) -> None:
        self._changes = Changes()
        if isinstance(event, events.ContainerEvent):
            if pod := self.pods.get(event.uid):
                self._apply_container_event(pod, event)
        elif isinstance(event, events.SandboxEvent):
            self._apply_sandbox_event(event)
        elif isinstance(event, events.ControllerEvent):
            self._apply_controller_event(event)
        elif isinstance(event, events.ApiEvent):
            self._apply_api_event(event)
        elif isinstance(event, events.ConnectionEvent):
            self._apply_connection_event(event)
        elif isinstance(event, events.ClaimChanged):
            node = self.with_claim(event.key, event.allocation)
            self._commit(self.allocations.retry(self.pods.get, node))
            self._changes.urgent_owners += (pod.uid for pod in self.pods if pod.claims)
        elif isinstance(event, events.ClaimRefused):
            self.allocations.note_claim_refusal(event.key, event.reason)
        elif isinstance(event, events.DevicePluginsChanged):
            self._plugin_devices = event.devices
            self._count_plugin_devices()
        else:
            self._set_inputs(derived.with_input(self.node, event))
        for subscriber in self._subscribers:
            subscriber(event, self._changes)

    # --- Inputs ---

    def _set_inputs(self, node: NodeState) -> None:
        if node == self.node:
            return
        if node.policy != self.node.policy:
            log.info("the policy has changed")
        node = self.allocations.repair(self.pods.get, derived.derive(node))
        if node.options != self.node.options and self.knows_pods:  # who allocates has changed
            node = self.allocations.rebuild(self.running_pods(), node)
        self._commit(self.allocations.retry(self.pods.get, node), replans_everyone=True)

    def _count_plugin_devices(self) -> None:
        """Count what device plugins have given, but only to pods that are still running."""
        given = self._plugin_devices.given
        if self.knows_pods and given:
            given = {pod.uid: given[pod.uid] for pod in self.running_pods() if pod.uid in given}
        self._set_inputs(replace(self.node, plugins=replace(self._plugin_devices, given=given)))

    # --- The API server's pods ---

    def _apply_api_event(self, event: events.ApiEvent) -> None:
        if isinstance(event, events.ApiPodDeleted):
            # Its containers may outlive it a little, and keep what they were last known to need.
            self.api_pods.delete(event.uid)
            return
        is_stale = isinstance(event, events.ApiPodFetched) and self.api_pods.has_seen(event.pod)
        if is_stale or not self.api_pods.put(event.pod):
            return
        old = self.pods.get(event.pod.pod.uid)
        if old and (pod := self._with_api_pod(old)) != old:
            self._changes.owners.append(self.pods.put(pod).uid)
            if pod.running and planner.is_ours(pod.parent, self.node):
                self._commit(self.allocations.revise(pod, self.node))

    def _with_api_pod(self, pod: Pod) -> Pod:
        if api_pod := self.api_pods.find(pod):
            return with_api_pod(pod, api_pod.pod)
        is_settled = pod.is_listed or pod.is_unconfirmed or pod.is_static or pod.is_standalone
        return unconfirmed(pod) if self.has_cluster and not is_settled else pod

    # --- Controllers' decisions ---

    def _apply_controller_event(self, event: events.ControllerEvent) -> None:
        node = self.node
        output = node.controller_output
        match event:
            case events.SuppressionChanged(new):
                if new != output.suppression:
                    self._changes.urgent_owners += [
                        SUPPRESSION,
                        *(app.title for app in applications_on(node) if app.qos is Qos.BE),
                        *(pod.uid for pod in suppression.suppressed_one_by_one(self.pods, node)),
                    ]
                output = replace(output, suppression=new)
            case events.BoostsChanged(quotas):
                changed = {cgroup for cgroup, _ in quotas.items() ^ output.boosts.items()}
                if not changed:
                    return
                for pod in self.pods:
                    if any(container.cgroup in changed for container in pod.containers.values()):
                        self._changes.owners.append(pod.uid)
                output = replace(output, boosts=quotas)
            case events.BatchLimitsChanged(limits, owners):
                self._changes.urgent_owners += owners
                output = replace(output, batch=limits)
        self.node = replace(node, controller_output=output)

    # --- The connection to the runtime ---

    def _apply_connection_event(self, event: events.ConnectionEvent) -> None:
        match event:
            case events.RuntimeSynchronized():
                self._synchronize(event)
            case events.RuntimeDisconnected(channel, problem):
                self.runtime.disconnected(channel, problem)
            case events.CriNotServed(channel, problem):
                self.runtime.problems[channel] = problem
            case events.ContainerdConfigRead(config):
                self.runtime.config = config
                self._set_inputs(replace(self.node, runtime=self.runtime.abilities))
            case events.SandboxStatesRead(stopped):
                for sandbox_id in self.runtime.sandboxes_in_doubt & stopped:
                    if pod := self.pods.by_sandbox(sandbox_id):
                        self._pod_changed(self.pods.set_running(pod, sandbox_id, False).uid)
                self.runtime.sandboxes_in_doubt.clear()

    def _synchronize(self, event: events.RuntimeSynchronized) -> None:
        self._changes.owners += self.pods.uids()  # some of them may have gone
        self._changes.needs_resync = True
        self.runtime.connected(event.channel, event.name, event.version)
        self.pods.replace_all(map(self._with_api_pod, event.pods))
        if event.channel is RuntimeChannel.NRI and is_crio(event.name):
            self._doubt_stopped_sandboxes()
        self.synchronized.set()
        self.allocations.refusals.clear()  # so that nothing is placed before the ledger is rebuilt
        self.node = replace(self.node, runtime=self.runtime.abilities)
        if self.node.preexisting is None:
            ids = frozenset(container_id for pod in self.pods for container_id in pod.containers)
            self.node = replace(self.node, preexisting=ids)
        self._count_plugin_devices()
        self._commit(
            self.allocations.rebuild(self.running_pods(), self.node), replans_everyone=True
        )

    def _doubt_stopped_sandboxes(self) -> None:
        """Count stopped sandboxes that hold something as running, until CRI confirms it.

        CRI-O lists a sandbox whose containers are crash-looping like one that has stopped.
        """
        for uid in {*self.node.ledger, *self._plugin_devices.given}:
            if (pod := self.pods.get(uid)) and not pod.running:
                for sandbox_id in pod.sandboxes:
                    pod = self.pods.set_running(pod, sandbox_id, True)
                    self.runtime.sandboxes_in_doubt.add(sandbox_id)

    # --- Sandboxes and containers ---

    def _apply_sandbox_event(self, event: events.SandboxEvent) -> None:
        match event:
            case events.SandboxStarted(pod):
                # Allocate now, so that others are leaving its CPUs while its containers are made.
                pod = self.pods.add_sandbox(self._with_api_pod(pod))
                self._pod_changed(pod.uid)
                shows_kubepods = pod.kubepods and not self.node.host.kubepods
                if shows_kubepods and planner.is_ours(pod.parent, self.node):
                    self._changes.needs_resync = True
            case events.PodAnnotationsRead(read) if known := self.pods.get(read.uid):
                pod = replace(
                    read,
                    sandboxes=known.sandboxes,
                    containers=known.containers,
                    requested=known.requested,
                    is_resized=known.is_resized,
                )
                self._pod_changed(self.pods.put(self._with_api_pod(pod)).uid)
            case events.SandboxResized(uid, requested) if known := self.pods.get(uid):
                self.pods.put(replace(known, requested=requested, is_resized=False))
                self._changes.owners.append(uid)
            case events.SandboxStopped(uid, sandbox_id) if known := self.pods.get(uid):
                self.pods.set_running(known, sandbox_id, False)
                self._pod_changed(uid)
            case events.SandboxRemoved(uid, sandbox_id) if known := self.pods.get(uid):
                self.pods.remove_sandbox(known, sandbox_id)
                self._pod_changed(uid)

    def _apply_container_event(self, pod: Pod, event: events.ContainerEvent) -> None:
        match event:
            case events.ContainerCreating(_, sandbox_id, container):
                if not pod.running:  # CRI-O lists a sandbox that has no process like a stopped one
                    pod = self.pods.set_running(pod, sandbox_id, True)
                if not (pod.is_listed or pod.requested or keys.CPU in pod.requests):
                    # crictl need not give the pod's totals.
                    requests = with_runtime_requests(pod.requests, container.requested)
                    pod = replace(pod, requests=requests)
                self._allocate(self.pods.set_container(pod, container))
            case events.ContainerAdmitted():
                self.allocations.refused_containers.pop(pod.uid, None)
            case events.ContainerRefused(_, container_id, reason):
                self.pods.remove_container(pod, container_id)
                self.allocations.refused_containers[pod.uid] = reason
            case events.ContainerObserved(_, container):
                self.pods.observe_container(pod, container)
            case events.ContainerChanged(_, container):
                self.pods.set_container(pod, container)
            case events.ContainerStopped(_, container_id) if container_id in pod.containers:
                self.pods.remove_container(pod, container_id)
                self._changes.owners.append(pod.uid)

    # --- Allocating ---

    def _pod_changed(self, uid: str) -> None:
        """Allocate or release.

        An allocation lasts from a pod's first sandbox until its last stops.
        """
        if (pod := self.pods.get(uid)) and pod.running:
            self._allocate(pod)
        else:
            if (node := self.allocations.release(uid, self.node)) is not self.node:
                self._commit(self.allocations.retry(self.pods.get, node))
            if uid in self._plugin_devices.given:
                self._count_plugin_devices()
        self._changes.urgent_owners.append(uid)

    def _allocate(self, pod: Pod) -> None:
        if pod.uid in self._plugin_devices.given:
            self._count_plugin_devices()
        if planner.is_ours(pod.parent, self.node):
            self._commit(self.allocations.place(pod, self.node))

    def _commit(self, node: NodeState, *, replans_everyone: bool = False) -> None:
        """Take a new node state, and note the owners whose plans it may change."""
        old = self.node
        self.node = node
        if node.ledger is not old.ledger:
            changed = (uid for uid, held in node.ledger.items() if held is not old.ledger.get(uid))
            self._changes.owners += (uid for uid in changed if not node.ledger[uid].claim)
        pools = node.pools
        if pools.shared != old.pools.shared or pools.best_effort != old.pools.best_effort:
            log.info("the shared pool is %s; best-effort, %s", pools.shared, pools.best_effort)
        if replans_everyone or pools != old.pools:
            self._changes.urgent_owners += (*node_plans.owners(node), *node_plans.owners(old))
            self._changes.owners += self.pods.uids()
