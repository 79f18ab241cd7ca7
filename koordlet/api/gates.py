"""Feature gates, under Koordinator's names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from koordlet.api.errors import InputError, quote, suggest
from koordlet.api.parsing.decode import decode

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
_ONLY_READ = ("ColdPageCollector", "CPICollector", "Libpfm4", "PSICollector", "ResctrlCollector")


_KOORDINATORS = frozenset((*_BETA, *_ALPHA, "AllAlpha", "AllBeta"))


class PolicyGate(str):
    """The gate of a feature that only a policy key or a flag of ours can ask for.

    Such a feature cannot surprise a Koordinator user, so its gate stays on beside koord-manager.
    """


@dataclass(frozen=True, slots=True)
class Gates:
    """A feature is on when a policy or a pod asks for it. A gate switches it off."""

    given: dict[str, bool] = field(default_factory=dict)
    cautious: bool = False  # beside koord-manager: what Koordinator has off by default is off

    @classmethod
    def parse(cls, text: str, own_gates: Iterable[str]) -> Self:
        names = {name.lower(): str(name) for name in sorted((*_KOORDINATORS, *own_gates))}
        given = {}
        for item in filter(None, re.split(r"\s*,\s*", text.strip())):
            name, _, value = (part.strip() for part in item.partition("="))
            if name.lower() not in names:
                raise InputError(f"unknown gate {quote(name)}{suggest(name, names.values())}")
            given[names[name.lower()]] = decode(value, bool, path=name)
        return cls(given)

    def allow(self, gate: str) -> bool:
        if gate not in _KOORDINATORS:  # AllAlpha and AllBeta do not cover our own gates
            return self.given.get(gate, isinstance(gate, PolicyGate) or not self.cautious)
        group = "AllBeta" if gate in _BETA else "AllAlpha"
        default = not self.cautious or gate in _BETA or gate in _ONLY_READ
        return self.given.get(gate, self.given.get(group, default))

    def obstacle(self, *gates: str) -> str:
        """Which of some gates is off, if any is."""
        return next((gate for gate in gates if not self.allow(gate)), "")

    def ask_for(self, gate: str) -> bool:
        """For what is off unless its gate is switched on: eviction, and the dear collectors."""
        return self.given.get(gate, gate in _ALPHA and self.given.get("AllAlpha", False))
