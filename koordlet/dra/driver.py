"""The three DRA drivers of a node: their loops, and what `doctor` says of them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry

from koordlet.api.device_types import DeviceType
from koordlet.api.dra import Driver
from koordlet.control.health import Health
from koordlet.control.supervisor import Supervisor
from koordlet.dra import offers
from koordlet.dra.metrics import DraMetrics
from koordlet.dra.plugin import KubeletPlugin
from koordlet.dra.preparer import CDI_IS_OFF, Preparer
from koordlet.dra.publisher import SlicePublisher
from koordlet.dra.repair import ClaimRepair
from koordlet.dra.slices import Sharing
from koordlet.dra.spec_files import SpecFiles
from koordlet.host.files import resolve_in
from koordlet.model.dra.devices import DRIVER_FEATURE, SHARING_FEATURE, statuses_when_off
from koordlet.model.feature_status import FeatureStatus
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.state import events
from koordlet.node.state.store import Changes

_PUBLISH_LOOP = "dra-publish-slices"
_PUBLISH_INTERVAL_S = 0.5  # it writes only if something has changed
_UPKEEP_INTERVAL_S = 2


@dataclass(frozen=True, slots=True)
class DraPaths:
    host_root: Path
    kubelet_dir: Callable[[], Path]  # on the host; known for sure only once a kubelet has started
    cdi_dir: Path  # on the host
    marker: Path  # while it exists, a daemon with DRA off still starts the drivers


class DraDrivers:
    """With DRA off they publish nothing, and serve the claims that are prepared already.

    The kubelet cannot delete a pod until the drivers of its claims have unprepared them.
    """

    def __init__(
        self,
        context: ClusterContext,
        health: Health,
        paths: DraPaths,
        registry: CollectorRegistry,
        wait_until_saved: Callable[[], Awaitable[None]],
    ) -> None:
        self._store = context.store
        self._health = health
        self._paths = paths
        self._metrics = metrics = DraMetrics(registry)
        files = SpecFiles(resolve_in(paths.host_root, paths.cdi_dir))
        self._preparer = Preparer(context, files, wait_until_saved)
        self._publisher = SlicePublisher(context, metrics)
        self._repair = ClaimRepair(context, self._preparer)
        self._plugins = [KubeletPlugin(driver, self._preparer, metrics) for driver in Driver]
        metrics.note_claims(self._store.node.ledger)
        self._store.subscribe(self._on_event)

    async def start(self, supervisor: Supervisor) -> None:
        await self._keep_up()
        supervisor.periodic("dra-plugins", _UPKEEP_INTERVAL_S, self._keep_up)
        supervisor.periodic(_PUBLISH_LOOP, _PUBLISH_INTERVAL_S, self._publisher.step)
        self._repair.start(supervisor)

    async def close(self) -> None:
        for plugin in self._plugins:
            await plugin.close()

    def _on_event(self, event: events.NodeEvent, changes: Changes) -> None:
        if isinstance(event, events.ClaimChanged):
            self._metrics.note_claims(self._store.node.ledger)

    async def _keep_up(self) -> None:
        paths = self._paths
        for plugin in self._plugins:
            await plugin.keep_listening(paths.host_root, paths.kubelet_dir())
        is_drained = self._repair.is_caught_up and self._publisher.counts is not None
        with suppress(OSError):  # a full disk; this is tried again
            if self._store.node.options.dra and not paths.marker.exists():
                paths.marker.touch()
            elif not self._store.node.options.dra and is_drained and not self._claim_count():
                paths.marker.unlink(missing_ok=True)

    def _claim_count(self) -> int:
        return len({held.claim.uid for held in self._store.node.ledger.values() if held.claim})

    # --- For `doctor` ---

    def statuses(self) -> list[FeatureStatus]:
        if not self._store.node.options.dra:
            return statuses_when_off()
        return [self._driver_status(), self._sharing_status()]

    def _driver_status(self) -> FeatureStatus:
        counts = self._publisher.counts
        if problem := self._health.error_of(_PUBLISH_LOOP):
            remedy = "DRA needs Kubernetes 1.34, and the rights that the chart's dra.enabled gives"
            return FeatureStatus(DRIVER_FEATURE, "dra", problem, remedy)
        if counts is None:
            return FeatureStatus(DRIVER_FEATURE, "dra", "the slices are not published yet")
        if problem := next(filter(None, (plugin.problem for plugin in self._plugins)), ""):
            remedy = "check --var-lib-kubelet-dir, and that the daemon may write there"
            return FeatureStatus(DRIVER_FEATURE, "dra", problem, remedy)
        action = f"devices published: {sum(counts.values())}, claims: {self._claim_count()}"
        return FeatureStatus(DRIVER_FEATURE, "dra", action=action)

    def _sharing_status(self) -> FeatureStatus:
        node = self._store.node
        reasons = []
        remedies = []
        if self._publisher.sharing is Sharing.OFF:
            reasons.append("the cluster has consumable capacity off")
            remedies.append("turn on DRAConsumableCapacity in the API server and the scheduler")
        if obstacle := offers.sharing_obstacle(node):
            reasons.append(obstacle)
        if node.inventory.isolation.problem:
            remedies.append("install HAMi-core there, or set --hami-library")
        if not reasons:
            shares = sum(held.is_isolated for held in node.ledger.values() if held.claim)
            return FeatureStatus(
                SHARING_FEATURE, "dra", action=f"claims: {shares}" if shares else ""
            )
        if not node.inventory.by_type[DeviceType.GPU]:
            return FeatureStatus(SHARING_FEATURE, "dra", obstacle)
        reason = f"only whole cards are offered: {'; '.join(reasons)}"
        return FeatureStatus(SHARING_FEATURE, "dra", reason, "; ".join(remedies))

    def problems(self) -> list[str]:
        node = self._store.node
        problems = list(self._repair.problems)
        if not node.options.dra:
            if count := self._claim_count():
                problems.append(f"DRA is off, and is still served for its prepared claims: {count}")
            return problems
        if node.inventory.has_claimable_devices and self._store.runtime.has_cdi is False:
            problems.append(f"claims for GPUs and NICs fail: {CDI_IS_OFF}")
        problems += (
            f"{driver} publishes nothing while the Node still advertises {resource}"
            for driver, resource in self._publisher.still_advertised().items()
        )
        return problems
