"""Start the DRA drivers. They are imported only if they have work to do."""

from __future__ import annotations

from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from koordlet.control.supervisor import Supervisor
from koordlet.model.dra.devices import statuses_when_off
from koordlet.model.feature_status import FeatureStatus
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.daemon.host import KubeletFiles
from koordlet.node.state import state_dir
from koordlet.node.state.persistence import StatePersistence
from koordlet.settings.settings import Settings

if TYPE_CHECKING:
    from koordlet.dra.driver import DraDrivers


class OptionalDra:
    def __init__(
        self,
        settings: Settings,
        context: ClusterContext | None,
        kubelet: KubeletFiles,
        persistence: StatePersistence,
        registry: CollectorRegistry,
        supervisor: Supervisor,
    ) -> None:
        self._supervisor = supervisor
        self._is_dry_run = settings.dra and settings.dry_run
        self._drivers: DraDrivers | None = None
        marker = settings.state_dir / state_dir.DRA
        if context and not settings.dry_run and (settings.dra or marker.exists()):
            from koordlet.dra import driver

            cdi_dir = settings.cdi_spec_dirs[-1]
            paths = driver.DraPaths(
                settings.host_root_dir, lambda: kubelet.root_dir, cdi_dir, marker
            )
            self._drivers = driver.DraDrivers(
                context, supervisor.health, paths, registry, persistence.wait_until_saved
            )

    async def start(self) -> None:
        if self._drivers:
            await self._drivers.start(self._supervisor)

    async def close(self) -> None:
        if self._drivers:
            await self._drivers.close()

    def statuses(self) -> list[FeatureStatus]:
        if self._is_dry_run:
            return statuses_when_off("this is a dry run", "run without --dry-run")
        return self._drivers.statuses() if self._drivers else statuses_when_off()

    def problems(self) -> list[str]:
        return self._drivers.problems() if self._drivers else []
