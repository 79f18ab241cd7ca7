"""Follow this node's part of the cluster, and keep a checkpoint of it."""

import asyncio
import logging
from collections.abc import Callable, Set
from functools import partial
from pathlib import Path
from urllib.parse import quote

import msgspec

from koordlet.api.policy import Policy
from koordlet.control.faults import contained
from koordlet.control.supervisor import Supervisor, until_first
from koordlet.control.worker import Worker
from koordlet.host import stored
from koordlet.kube.client import ApiError, Json, KubeClient
from koordlet.kube.events import EventRecorder
from koordlet.kube.informer import Informer, Subscription
from koordlet.kube.resources import CONFIG_MAP, DEVICE, NODE, NODE_SLO, POD
from koordlet.model.cluster import KoordinatorComponents
from koordlet.model.pod import Pod
from koordlet.node.cluster import checkpoint
from koordlet.node.cluster.checkpoint import ClusterCheckpoint
from koordlet.node.cluster.context import ClusterContext, ClusterOptions
from koordlet.node.cluster.dra import DraFollower
from koordlet.node.cluster.koordinator import NOT_YET_KNOWN, KoordinatorDetector
from koordlet.node.cluster.objects import NodeObjects
from koordlet.node.state.api_pods import ApiPod, read_api_pod
from koordlet.node.state.events import ApiPodChanged, ApiPodDeleted, ApiPodFetched
from koordlet.node.state.store import NodeStore

log = logging.getLogger(__name__)

FETCH_DEADLINE_S = 0.5  # runtimes drop a plugin after 2 s
_FETCH_REST_S = 5  # hooks come one at a time, so they must not each wait for a server that is slow
_CHECKPOINT_INTERVAL_S = 0.5


class ClusterConnection:
    def __init__(
        self,
        options: ClusterOptions,
        client: KubeClient,
        store: NodeStore,
        supervisor: Supervisor,
        *,
        checkpoint_path: Path,
        file_policy: Policy,
        on_koordinator: Callable[[KoordinatorComponents], None],
    ) -> None:
        """The node's state gets the checkpoint's content at once, before anything is written."""
        self._supervisor = supervisor
        last = checkpoint.load(checkpoint_path)
        on_koordinator(last.neighbours or NOT_YET_KNOWN)
        checkpoint.restore_pods(last, store)
        self.context = ClusterContext(
            options,
            client,
            EventRecorder(client, supervisor.clock, options.node_name),
            store,
            NodeObjects(store, last.objects, file_policy),
            supervisor.clock,
            last.neighbours,
        )
        self._dra = DraFollower(self.context, last)
        self._detector = KoordinatorDetector(self.context, on_koordinator)
        self._saver = stored.Saver(checkpoint_path)
        self._disk = Worker()
        self._saved: object = None
        self._fetch_after_s = 0.0
        # What must have been heard before the daemon is ready.
        self._first_answers = [self.context.objects.dra_answered, self._detector.is_known]

    def start(self) -> None:
        options = self.context.options
        this_node = f"metadata.name={options.node_name}"
        config_map = f"metadata.name={options.config_map}"
        self._first_answers += (
            self._follow_pods(),
            self._follow_object(Subscription(NODE, this_node)),
            self._follow_object(Subscription(CONFIG_MAP, config_map, options.namespace)),
        )
        self._follow_object(Subscription(NODE_SLO, this_node))
        self._follow_object(Subscription(DEVICE, this_node))
        self._dra.start(self._supervisor)
        self._detector.start(self._supervisor)
        self.context.recorder.start(self._supervisor)
        self._supervisor.periodic("save-cluster", _CHECKPOINT_INTERVAL_S, self._save_checkpoint)

    async def close(self, timeout_s: float) -> None:
        await self._save_checkpoint()
        self._disk.drain(timeout_s)

    async def wait_for_answers(self) -> None:
        """Return once the API server has told all that the node needs, or has failed to."""

        async def all_answered() -> None:
            for answer in self._first_answers:
                await answer.wait()

        await until_first(all_answered(), self._supervisor.health.has_been_unready.wait())

    def unready(self) -> str:
        if errors := self._supervisor.health.unready():
            return "; ".join(errors)
        if not all(answer.is_set() for answer in self._first_answers):
            return "not yet in step with the API server"
        if self.context.objects.node is None:
            return f"there is no Node {self.context.options.node_name}"
        return ""

    def problems(self) -> list[str]:
        return [*self.context.objects.all_problems(), *self._dra.problems()]

    async def fetch(self, pod: Pod) -> None:
        """Get a pod and its DRA claims, for as long as a hook can wait. With no UID, by name."""
        context = self.context
        if context.clock.now_s() < self._fetch_after_s:
            return
        try:
            async with asyncio.timeout(FETCH_DEADLINE_S):
                await self._fetch_pod(pod)
                api_pod = context.store.api_pods.named(pod.namespace, pod.name)
                if api_pod and self._dra.lacks_claims(api_pod):
                    await self._dra.fetch_claims(api_pod, FETCH_DEADLINE_S)
        except (ApiError, TimeoutError) as error:
            self._fetch_after_s = context.clock.now_s() + _FETCH_REST_S
            cause = str(error) or "the API server is slow"
            log.warning("%s: going by what the runtime knows: %s", pod.title, cause)

    async def _fetch_pod(self, pod: Pod) -> None:
        context = self.context
        api_pods = context.store.api_pods

        def is_known() -> bool:
            return bool(api_pods.find(pod) if pod.uid else api_pods.named(pod.namespace, pod.name))

        if is_known():
            return
        whole = await context.client.find(
            POD, quote(pod.name, safe=""), namespace=pod.namespace, timeout_s=FETCH_DEADLINE_S
        )
        is_here = whole and whole["spec"].get("nodeName") == context.options.node_name
        if whole and is_here and not is_known():  # else the informer has been, and may know better
            # A pod that cannot be read stays unconfirmed, which gives it nothing.
            with contained(f"reading pod {pod.title}"):
                context.store.apply(ApiPodFetched(read_api_pod(whole)))

    def _follow_pods(self) -> asyncio.Event:
        context = self.context
        store = context.store

        def on_change(uid: str, pod: ApiPod | None) -> None:
            store.apply(ApiPodChanged(pod) if pod else ApiPodDeleted(uid))

        def on_list(uids: Set[str]) -> None:
            for uid in {pod.uid for pod in store.api_pods} - uids:
                store.apply(ApiPodDeleted(uid))
            context.objects.pods_listed.set()

        on_this_node = Subscription(POD, f"spec.nodeName={context.options.node_name}", key="uid")
        informer = Informer(context.client, on_this_node, read_api_pod, on_change, on_list=on_list)
        informer.start(self._supervisor)
        return informer.synced

    def _follow_object(self, subscription: Subscription) -> asyncio.Event:
        set_object = partial(self.context.objects.set_object, subscription.resource)

        def on_list(names: Set[str]) -> None:
            if not names:
                set_object(None)

        informer = Informer[Json](
            self.context.client,
            subscription,
            lambda whole: whole,
            lambda _, whole: set_object(whole),
            on_list=on_list,
        )
        informer.start(self._supervisor)
        return informer.synced

    async def _save_checkpoint(self) -> None:
        context = self.context
        state = context.revision, context.koordinator, context.store.node.dra
        if state == self._saved:
            return
        self._saved = state
        content = ClusterCheckpoint(
            neighbours=context.koordinator,
            objects=context.objects.last_sound,
            pods=[msgspec.Raw(pod.text) for pod in context.store.api_pods],
            dra_devices=list(self._dra.ownership.devices.values()),
            dra_claims=dict(self._dra.ownership.claimed),
        )
        self._disk.submit(lambda: self._saver.save(content.encode()))
