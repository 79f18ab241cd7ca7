"""Which of this node's devices belong to DRA drivers. No I/O.

A slice that has gone proves little. The kubelet deletes slices whenever it or the driver restarts,
and a driver withdraws a card that is unhealthy. Only of our own drivers do we know better.
"""

from collections.abc import Collection, Iterable, Mapping

from koordlet.api.dra import OWN_DRIVERS
from koordlet.model.dra.devices import DeviceKey, DraDevice, DraDevices

FORGET_AFTER_S = 300  # as long as the kubelet waits for a device plugin to come back


class Ownership:
    def __init__(
        self, devices: Iterable[DraDevice], claimed: Mapping[str, list[DeviceKey]], now_s: float
    ) -> None:
        """Start from what was known before a restart."""
        self.devices = {device.key: device for device in devices}
        self.claimed = dict(claimed)  # by pod UID
        self._slices: dict[str, list[DraDevice]] = {}  # by name
        self._last_seen_s = {device.driver: now_s for device in self.devices.values()}

    def set_slice(self, name: str, devices: list[DraDevice], now_s: float) -> None:
        """Add or replace a slice. One with no devices is deleted."""
        for device in (*self._slices.pop(name, ()), *devices):
            self._last_seen_s[device.driver] = now_s
        if devices:
            self._slices[name] = devices
        self.devices.update({device.key: device for device in devices})

    def replace_slices(self, slices: Mapping[str, list[DraDevice]], now_s: float) -> None:
        for name in {*self._slices, *slices}:
            self.set_slice(name, slices.get(name, []), now_s)

    def forget(self, live_pods: Collection[str], now_s: float) -> None:
        """Drop pods that have ended, drivers that have left, and devices that neither holds."""
        self.claimed = {uid: keys for uid, keys in self.claimed.items() if uid in live_pods}
        present = {devices[0].driver for devices in self._slices.values()}
        self._last_seen_s = {
            driver: seen_s
            for driver, seen_s in self._last_seen_s.items()
            if driver in present or (driver not in OWN_DRIVERS and now_s < seen_s + FORGET_AFTER_S)
        }
        held = {key for keys in self.claimed.values() for key in keys}
        self.devices = {
            key: device
            for key, device in self.devices.items()
            if device.driver in self._last_seen_s or key in held
        }

    def summary(self) -> DraDevices:
        devices = self.devices
        published = (device for device in devices.values() if device.driver in self._last_seen_s)
        claimed = {
            uid: frozenset(devices[key] for key in keys if key in devices)
            for uid, keys in self.claimed.items()
        }
        return DraDevices(frozenset(published), claimed)
