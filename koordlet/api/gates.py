"""Feature gates, under Koordinator's names."""

import re
from dataclasses import dataclass, field
from typing import Self

from koordlet.api.decode import decode
from koordlet.api.errors import InputError, quote, suggest

_BETA = [
    "BatchResource",
    "BECPUSuppress",
    "CPUBurst",
    "CPUSetAllocator",
    "GroupIdentity",
    "NodeTopologyReport",
    "RdtResctrl",
]
_ALPHA = [
    "Accelerators",
    "AuditEvents",
    "AuditEventsHTTPHandler",
    "BECPUEvict",
    "BECPUManager",
    "BEMemoryEvict",
    "BlkIOReconcile",
    "CgroupReconcile",
    "ColdPageCollector",
    "CoreSched",
    "CPICollector",
    "CPUAllocatableEvict",
    "CPUEvict",
    "CPUNormalization",
    "GPUEnvInject",
    "HamiCoreVGPUMonitor",
    "HugePageReport",
    "Libpfm4",
    "MemoryAllocatableEvict",
    "MemoryEvict",
    "NodeMetricPromMetrics",
    "OOMScoreAdj",
    "PerCPUMetric",
    "PodResourcesProxy",
    "PSICollector",
    "RDMADeviceInject",
    "RDMADevices",
    "Resctrl",
    "ResctrlCollector",
    "SystemConfig",
    "TCNetworkQoS",
    "TerwayQoS",
]
# Ours. Koordinator has no such behaviour, so not even AllAlpha asks for it.
_OURS = ["BECPUWeight", "HostApplications", "MidResource"]
# Ours too, but only a policy or a flag of ours asks for them.
_OURS_BY_POLICY = ["ColdMemoryReclaim", "PressureEvict"]
_OURS_BY_POLICY += (f"{name}Protection" for name in ("CPU", "Memory", "Disk", "Network"))
_ONLY_READ = ("ColdPageCollector", "CPICollector", "Libpfm4", "PSICollector", "ResctrlCollector")
_ALL = (*_BETA, *_ALPHA, *_OURS, *_OURS_BY_POLICY, "AllAlpha", "AllBeta")
_NAMES = {name.lower(): name for name in _ALL}


@dataclass(frozen=True, slots=True)
class Gates:
    """A feature is on when a policy or a pod asks for it. A gate switches it off."""

    given: dict[str, bool] = field(default_factory=dict)
    cautious: bool = False  # beside koord-manager: what Koordinator has off by default is off

    @classmethod
    def parse(cls, text: str) -> Self:
        given = {}
        for item in filter(None, re.split(r"\s*,\s*", text.strip())):
            name, _, value = (part.strip() for part in item.partition("="))
            if name.lower() not in _NAMES:
                raise InputError(f"unknown gate {quote(name)}{suggest(name, _NAMES.values())}")
            given[_NAMES[name.lower()]] = decode(value, bool, path=name)
        return cls(given)

    def allow(self, gate: str) -> bool:
        if gate in _OURS or gate in _OURS_BY_POLICY:
            return self.given.get(gate, gate in _OURS_BY_POLICY or not self.cautious)
        group = "AllBeta" if gate in _BETA else "AllAlpha"
        default = not self.cautious or gate in _BETA or gate in _ONLY_READ
        return self.given.get(gate, self.given.get(group, default))

    def obstacle(self, *gates: str) -> str:
        """Which of some gates is off, if any is."""
        return next((gate for gate in gates if not self.allow(gate)), "")

    def ask_for(self, gate: str) -> bool:
        """For what is off unless its gate is switched on: eviction, and the dear collectors."""
        return self.given.get(gate, gate in _ALPHA and self.given.get("AllAlpha", False))
