"""A pod's Kubernetes QoS class, Koordinator QoS class and priority class."""

from enum import StrEnum


class KubeQos(StrEnum):
    """Kubernetes' own class, which decides the directory that holds the pod's cgroup."""

    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"


class Qos(StrEnum):
    """Koordinator's class: how much isolation a pod gets."""

    SYSTEM = "SYSTEM"
    LSE = "LSE"  # latency-sensitive; its CPUs are shared with nobody
    LSR = "LSR"  # latency-sensitive; its CPUs are shared only with best-effort work
    LS = "LS"  # latency-sensitive, on the shared pool
    BE = "BE"  # best-effort


class Priority(StrEnum):
    """Koordinator's priority class: which resources a pod uses, and so which pod yields first."""

    PROD = "koord-prod"
    MID = "koord-mid"
    BATCH = "koord-batch"
    FREE = "koord-free"


_DEFAULT_QOS = {
    KubeQos.GUARANTEED: Qos.LSR,
    KubeQos.BURSTABLE: Qos.LS,
    KubeQos.BEST_EFFORT: Qos.BE,
}
_BANDS = {9: Priority.PROD, 7: Priority.MID, 5: Priority.BATCH, 3: Priority.FREE}  # thousands


def default_qos(label: Qos | None, kube_qos: KubeQos) -> Qos:
    return label or _DEFAULT_QOS[kube_qos]


def priority_class(label: Priority | None, value: int, qos: Qos) -> Priority:
    """Return the label's class, else that of `spec.priority`, else a guess from the QoS class."""
    return (
        label or _BANDS.get(value // 1000) or (Priority.BATCH if qos is Qos.BE else Priority.PROD)
    )
