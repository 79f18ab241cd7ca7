"""Every feature that is declared in this package."""

import importlib
import pkgutil

from koordlet import qos
from koordlet.api.gates import Gates, PolicyGate
from koordlet.qos import eviction
from koordlet.qos.devices import injection
from koordlet.qos.feature import Feature
from koordlet.qos.protection.scope import ProtectionFeature

# These two only measure, and so set nothing.
ATTRIBUTION = PolicyGate("Attribution")
CPU_WAIT_TRACING = PolicyGate("CPUWaitTracing")


def _discover() -> list[Feature]:
    found = set(injection.GENERIC_FEATURES.values())
    for module in pkgutil.walk_packages(qos.__path__, f"{qos.__name__}."):
        if module.name != __name__:
            values = vars(importlib.import_module(module.name)).values()
            found.update(value for value in values if isinstance(value, Feature))
    return sorted(found, key=lambda feature: (feature.precedence, feature.name))


FEATURES = {feature.name: feature for feature in _discover()}  # lowest precedence first
PROTECTIONS = [name for name, feature in FEATURES.items() if isinstance(feature, ProtectionFeature)]


def parse_gates(text: str) -> Gates:
    """Parse --feature-gates, which takes Koordinator's gates and those of our own features."""
    declared = [gate for feature in FEATURES.values() for gate in feature.gates]
    return Gates.parse(text, [*declared, *eviction.GATES, ATTRIBUTION, CPU_WAIT_TRACING])
