"""Devices that DRA drivers own, as far as this node needs to know them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from koordlet.model.feature_status import FeatureStatus

DRIVER_FEATURE = "DRADriver"
SHARING_FEATURE = "DRAGPUSharing"

DeviceKey = tuple[str, str, str]  # a driver, a pool and a device, as a claim names them


class DraDevice(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A device in a ResourceSlice. The cluster's checkpoint stores these as they are."""

    driver: str
    pool: str
    name: str
    ids: tuple[str, ...] = ()  # its UUID and PCI address, or its parent card's
    numa_node: int | None = None

    @property
    def key(self) -> DeviceKey:
        return self.driver, self.pool, self.name


@dataclass(frozen=True, slots=True)
class DraDevices:
    published: frozenset[DraDevice] = frozenset()
    claimed: Mapping[str, frozenset[DraDevice]] = field(default_factory=dict)  # by pod UID


def statuses_when_off(
    reason: str = "--dra is off", remedy: str = "--dra=on"
) -> list[FeatureStatus]:
    """Return the statuses of our own drivers, where they are not loaded."""
    features = DRIVER_FEATURE, SHARING_FEATURE
    return [FeatureStatus.off(feature, "dra", reason, remedy) for feature in features]
