"""Only our scheduler gives pinned CPUs and koordlet's devices, so such pods must go through it."""

from collections.abc import Iterator

from koordlet.api import keys
from koordlet.cluster.cache.pods import requirements_of
from koordlet.model.manifests.objects import Json

_DEFAULT_SCHEDULER = "default-scheduler"
# nvidia.com/gpu and its like are left out. Other schedulers find them only beside a device plugin.
_OWN_DEVICES = tuple(name for name in keys.ANY_DEVICE if name not in keys.WHOLE_GPUS)


def routed(pod: Json, scheduler: str) -> Json:
    """Give our scheduler to a pod that needs it and names no other."""
    spec = pod["spec"]
    if _scheduler_of(pod) == _DEFAULT_SCHEDULER and not spec.get("nodeName") and _asked(pod):
        return pod | {"spec": spec | {"schedulerName": scheduler}}
    return pod


def goes_through(pod: Json, scheduler: str) -> bool:
    """Return whether this scheduler will place the pod."""
    return _scheduler_of(pod) == scheduler and not pod["spec"].get("nodeName")


def objections_to_route(pod: Json, scheduler: str) -> Iterator[str]:
    if goes_through(pod, scheduler) or requirements_of(pod).placed or not (asked := _asked(pod)):
        return
    if pod["spec"].get("nodeName"):
        remedy = "use a node selector in place of nodeName"
    else:
        remedy = f"it names the scheduler {_scheduler_of(pod)}"
    yield f"it asks for {asked}, which only the scheduler {scheduler} can give: {remedy}"


def _scheduler_of(pod: Json) -> str:
    return pod["spec"].get("schedulerName") or _DEFAULT_SCHEDULER


def _asked(pod: Json) -> str:
    requirements = requirements_of(pod)
    devices = (name for name in _OWN_DEVICES if name in requirements.requests)
    return "pinned CPUs" if requirements.is_pinned else next(devices, "")
