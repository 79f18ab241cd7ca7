"""Host applications: their own limits. Other features treat them like pods of their class."""

from koordlet.api.quantity import format_bytes
from koordlet.model import controls
from koordlet.model.applications import Application, managed_applications
from koordlet.model.controls import quota_for
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting
from koordlet.qos.feature import Feature, Subjects


def limits(application: Application, node: NodeState) -> list[Setting]:
    strategy = application.spec.strategy
    settings = []
    if millis := strategy.cpu_limit:
        reason = f"its cpuLimit is {millis}m"
        settings.append(Setting(controls.CPU_QUOTA, quota_for(millis), FEATURE.name, reason))
    if size := strategy.memory_limit:
        reason = f"its memoryLimit is {format_bytes(size)}"
        settings.append(Setting(controls.MEMORY_LIMIT, size, FEATURE.name, reason))
    return settings


def managed(node: NodeState) -> list[Application]:
    """Return the host applications that features may act on."""
    return managed_applications(node) if FEATURE.is_allowed(node) else []


FEATURE = Feature(
    name="HostApplications",
    mechanisms=("cgroup",),
    precedence=25,
    subjects=Subjects.HOST,
    for_application=limits,
    is_requested=lambda node: node.policy.slo.host_applications,
    warns_itself=True,
)
