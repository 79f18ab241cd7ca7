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
_READ_ONLY = ("ColdPageCollector", "CPICollector", "Libpfm4", "PSICollector", "ResctrlCollector")


_KOORDINATOR_GATES = frozenset((*_BETA, *_ALPHA, "AllAlpha", "AllBeta"))


class PolicyGate(str):
    """The gate of a feature that only a policy key or a flag of ours can switch on.

    Such a feature cannot surprise a Koordinator user, so its gate stays on beside koord-manager.
    """


@dataclass(frozen=True, slots=True)
class Gates:
    """The feature gates.

    A feature is on when a policy or a pod requests it, unless its gate is off.
    """

    given: dict[str, bool] = field(default_factory=dict)
    cautious: bool = False  # beside koord-manager: what Koordinator has off by default is off

    @classmethod
    def parse(cls, text: str, own_gates: Iterable[str]) -> Self:
        names = {name.lower(): str(name) for name in sorted((*_KOORDINATOR_GATES, *own_gates))}
        given = {}
        for item in filter(None, re.split(r"\s*,\s*", text.strip())):
            name, _, value = (part.strip() for part in item.partition("="))
            if name.lower() not in names:
                raise InputError(f"unknown gate {quote(name)}{suggest(name, names.values())}")
            given[names[name.lower()]] = decode(value, bool, path=name)
        return cls(given)

    def allow(self, gate: str) -> bool:
        if gate not in _KOORDINATOR_GATES:  # AllAlpha and AllBeta do not cover our own gates
            return self.given.get(gate, isinstance(gate, PolicyGate) or not self.cautious)
        group = "AllBeta" if gate in _BETA else "AllAlpha"
        default = not self.cautious or gate in _BETA or gate in _READ_ONLY
        return self.given.get(gate, self.given.get(group, default))

    def obstacle(self, *gates: str) -> str:
        """Return the first of `gates` that is off, or an empty string."""
        return next((gate for gate in gates if not self.allow(gate)), "")

    def is_switched_on(self, gate: str) -> bool:
        """Return whether the operator switched a gate on.

        Eviction and costly collectors need that.
        """
        return self.given.get(gate, gate in _ALPHA and self.given.get("AllAlpha", False))
