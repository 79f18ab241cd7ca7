"""Turn the disks that a plan names into the numbers that the kernel knows them by."""

import time
from dataclasses import replace

from koordlet.api.slo import BlockType
from koordlet.host.disks import Disk
from koordlet.host.kernel import Kernel
from koordlet.model import controls
from koordlet.model.controls import Control, ControlScope
from koordlet.model.plan import CgroupPlan, Plan, Setting

_TRUST_S = 5


class DiskNames:
    """Resolves disks' names, with a short-lived cache. Only the writer may use it."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._known: dict[tuple[str, str], list[Disk]] = {}
        self._stale_at_s = 0.0

    def resolved(self, plan: Plan) -> Plan:
        """Replace each disk's name by its number. A setting whose disk is not found is withheld."""
        if not any(
            s.control.scope is ControlScope.DISK for group in plan.groups for s in group.applied
        ):
            return plan
        if time.monotonic() > self._stale_at_s:
            self._known = {}
            self._stale_at_s = time.monotonic() + _TRUST_S
        return replace(plan, groups=tuple(self._group(group, plan) for group in plan.groups))

    def _group(self, group: CgroupPlan, plan: Plan) -> CgroupPlan:
        settings: dict[Control, Setting] = {}  # one disk may have been named in two ways
        for setting in (
            setting for requested in group.settings for setting in self._placed(requested, plan)
        ):
            earlier = settings.get(setting.control)
            # A pod's own name for the disk may have come first, with its class's after it.
            settings[setting.control] = (
                earlier.over(setting) if earlier and earlier.only_lowers else setting.over(earlier)
            )
        return replace(group, settings=tuple(settings.values()))

    def _placed(self, requested: Setting, plan: Plan) -> list[Setting]:
        if requested.withheld or requested.control.scope is not ControlScope.DISK:
            return [requested]
        kind, _, name = requested.control.key.partition(":")
        if kind == BlockType.POD_VOLUME and name not in plan.volumes:
            return [replace(requested, withheld=f"no running container has a volume {name}")]
        if kind == BlockType.POD_VOLUME:
            name = plan.volumes[name]
        elif kind != BlockType.VOLUME_GROUP:
            kind = BlockType.DEVICE
            name = requested.control.key
        if not (disks := self._find(kind, name)):
            return [replace(requested, withheld=f"no disk was found for {name}")]
        return [self._on(disk, requested, requested.control.base) for disk in disks]

    def _find(self, kind: str, name: str) -> list[Disk]:
        if (kind, name) not in self._known:
            disks = self._kernel.disks
            finders = {BlockType.POD_VOLUME: disks.of_path, BlockType.DEVICE: disks.of_device}
            self._known[kind, name] = finders.get(BlockType(kind), disks.of_volume_group)(name)
        return self._known[kind, name]

    def _on(self, disk: Disk, requested: Setting, control: Control) -> Setting:
        """Put a setting on one disk.

        A weight goes to the cost controller if that is on, else to BFQ.
        """
        withheld = ""
        if control is controls.IO_WEIGHT:
            cost = self._kernel.read("/", controls.IO_COST_QOS.with_key(disk.number)) or ""
            if "enable=1" not in cost and disk.uses_bfq:
                control = controls.BFQ_WEIGHT
            elif "enable=1" not in cost:
                withheld = "a weight needs the BFQ scheduler, or cgroupRoot.blkioQOS, on that disk"
        return replace(requested, control=control.with_key(disk.number), withheld=withheld)
