"""What the node's controllers share of the cluster."""

from dataclasses import dataclass

from koordlet.api.colocation import DEFAULTS, Colocation
from koordlet.api.parsing.decode import overlay
from koordlet.control.clock import Clock
from koordlet.kube.client import KubeClient
from koordlet.kube.events import EventRecorder
from koordlet.model.cluster import KoordinatorComponents
from koordlet.model.node import Mode
from koordlet.node.cluster.objects import NodeObjects
from koordlet.node.state.store import NodeStore


@dataclass(frozen=True, slots=True)
class ClusterOptions:
    """The operator's flags."""

    node_name: str
    namespace: str
    config_map: str
    local_manager: Mode
    mid_caps_sum: bool
    ends_refused: bool
    evicts_refused: bool
    reports_metrics: bool
    resync_s: float


@dataclass(slots=True)
class ClusterContext:
    options: ClusterOptions
    client: KubeClient
    recorder: EventRecorder
    store: NodeStore
    objects: NodeObjects
    clock: Clock
    koordinator: KoordinatorComponents | None  # None until the cluster has been asked

    @property
    def revision(self) -> int:
        """A number that changes whenever a pod or another watched object does."""
        return self.objects.revision + self.store.api_pods.revision

    @property
    def colocation(self) -> Colocation:
        return overlay(DEFAULTS, self.store.node.policy.colocation)

    @property
    def is_manager(self) -> bool:
        """Whether this daemon does koord-manager's work for its own node."""
        if self.options.local_manager is not Mode.AUTO:
            return self.options.local_manager is Mode.ON
        if self.koordinator is None:
            return False
        return not (self.koordinator.manager or self.objects.has_seen_manager)

    @property
    def may_write(self) -> bool:
        """Whether enough is known to write to the API server, and this is not a dry run."""
        knows_cluster = self.objects.node is not None and self.koordinator is not None
        knows_devices = self.objects.dra_answered.is_set()
        return knows_cluster and knows_devices and not self.store.node.is_passive
