"""OOM scores: who is killed first when memory runs out."""

from koordlet.api import keys
from koordlet.api.classes import KubeQos
from koordlet.model import controls
from koordlet.model.capacity import capacity
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Container, Pod
from koordlet.qos.feature import Feature
from koordlet.qos.tenant import is_trusted

# The kubelet's scores. Burstable containers lie between them.
_GUARANTEED = -997
_BEST_EFFORT = 1000


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    """Set the scores that a pod asks for.

    A lower score sends the OOM killer to someone else, so an untrusted pod can only raise its own.
    """
    desired = DesiredSettings()
    by_name = pod.overrides.oom_scores or {}
    for container in pod.containers.values():
        if (score := by_name.get(container.name, pod.overrides.oom_score)) is None:
            continue
        if is_trusted(pod, node) or score >= (least := _kubelets_score(container, pod, node)):
            desired.containers[container.id] = settings_for(score)
        else:
            desired.warnings.append(
                f"container {container.name} keeps the kubelet's OOM score of {least}:"
                f" outside the trusted namespaces it cannot be lowered to {score}"
            )
    return desired


def settings_for(score: int | None) -> list[Setting]:
    if score is None:
        return []
    return [Setting(controls.OOM_SCORE, score, FEATURE.name, f"it asks for {score}")]


def _kubelets_score(container: Container, pod: Pod, node: NodeState) -> int:
    """Return the score that the kubelet gives. For a sidecar or a critical pod it may be lower."""
    score = _GUARANTEED if pod.kube_qos is KubeQos.GUARANTEED else _BEST_EFFORT
    if pod.kube_qos is KubeQos.BURSTABLE:
        matching = (spec for spec in pod.specs if spec.name == container.name)
        request = sum(spec.requests.get(keys.MEMORY, 0) for spec in matching)
        whole = capacity(keys.MEMORY, node)
        score = min(max(1000 - (1000 * request // whole if whole else 0), 1000 + _GUARANTEED), 999)
    return (
        score
        if container.creation_spec.oom_score is None
        else min(score, container.creation_spec.oom_score)
    )


FEATURE = Feature(
    name="OOMScoreAdj",
    mechanisms=(controls.OOM_SCORE,),
    precedence=81,  # over MemoryProtection's score
    for_pod=decide,
    for_application=lambda application, node: settings_for(application.overrides.oom_score),
)
