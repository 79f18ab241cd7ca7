"""Refuse pods whose classes contradict one another, or their requests."""

from collections.abc import Iterator

from koordlet.api import keys
from koordlet.api.annotations import read_label
from koordlet.api.classes import Priority, Qos
from koordlet.api.device_types import DeviceType
from koordlet.cluster.cache.pods import requirements_of
from koordlet.model.manifests.objects import Json
from koordlet.sched.device_requests import InvalidRequestError, device_request_of

_BANDS = "3000 to 3999, 5000 to 5999 or 7000 to 7999"


def objections_to_new(pod: Json) -> Iterator[str]:
    requirements = requirements_of(pod)
    labels = pod["metadata"].get("labels") or {}
    if requirements.problem:
        yield requirements.problem
        return
    priority = requirements.pod.priority
    requests = requirements.requests
    misspelt: list[str] = []
    qos = read_label(labels, keys.QOS_CLASS, Qos, misspelt)
    read_label(labels, keys.PRIORITY_CLASS, Priority, misspelt)
    yield from (text.removesuffix("; the label is ignored") for text in misspelt)
    if qos is not Qos.BE and (keys.BATCH_CPU in requests or keys.BATCH_MEMORY in requests):
        yield f"Batch resources need the label {keys.QOS_CLASS}: BE"
    if qos is Qos.BE and priority is Priority.PROD:
        yield f"a BE pod cannot be {Priority.PROD}: give it a priority from {_BANDS}"
    if qos is Qos.LSR and priority is not Priority.PROD:
        yield f"an LSR pod must be {Priority.PROD}, and this one is {priority}"
    millis = requirements.pod.containers_millis
    if qos in (Qos.LSE, Qos.LSR) and (not millis or millis % 1000):
        yield f"an {qos} pod must request whole CPUs, not {millis}m"
    for kind in DeviceType:
        try:
            hint = requirements.pod.placement.hints.of(kind)
            device_request_of(kind, requirements.pod.requests, requirements.pod.specs, hint)
        except InvalidRequestError as error:
            yield str(error)


def objections_to_change(old: Json, new: Json) -> Iterator[str]:
    """Yield the labels that may not change. All else may, such as a finalizer."""
    before = old["metadata"].get("labels") or {}
    after = new["metadata"].get("labels") or {}
    for key in (keys.QOS_CLASS, keys.PRIORITY_CLASS):
        if before.get(key) != after.get(key):
            yield f"the label {key} cannot change: the pod was placed by it"
    if old["spec"].get("nodeName") and before.get(keys.QUOTA_NAME) != after.get(keys.QUOTA_NAME):
        yield f"the label {keys.QUOTA_NAME} cannot change: the pod was admitted by that quota"
