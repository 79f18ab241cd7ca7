"""Predict peaks from decaying histograms, and from them what Prod pods can spare. Pure."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import msgspec

from koordlet.api import keys
from koordlet.api.classes import KubeQos
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod, total_requests
from koordlet.model.sample import Amount

NOTHING = Amount(0, 0)
_GROWTH = 1.05  # each bucket is this much wider than the one before
_NEGLIGIBLE = 1e-4  # of a new sample's weight

Weights = dict[Annotated[int, msgspec.Meta(ge=0, le=999)], Annotated[float, msgspec.Meta(gt=0)]]


@dataclass(frozen=True, slots=True)
class PredictionTuning:
    cpu_half_life_s: float = 12 * 3600
    memory_half_life_s: float = 24 * 3600
    margin_percent: int = 10
    cold_start_s: float = 24 * 3600  # a pod that we have known for less is not predicted
    expiry_s: float = 1800  # a model with no new sample for this long is dropped


class HistogramScale(NamedTuple):
    """A histogram's bucket sizes.

    Checkpoints hold bucket numbers, so these are part of the format.
    """

    first_width: float
    most: float

    def bucket(self, value: float) -> int:
        widths = min(max(value, 0), self.most) / self.first_width
        return int(math.log(widths * (_GROWTH - 1) + 1, _GROWTH))

    def upper_edge(self, bucket: int) -> float:
        return self.first_width * (_GROWTH ** (bucket + 1) - 1) / (_GROWTH - 1)

    def percentile(self, weights: Weights, percent: float) -> float:
        left = sum(weights.values()) * percent / 100
        for bucket in sorted(weights):
            left -= weights[bucket]
            if left <= 0:
                break
        return self.upper_edge(bucket)


CPU_SCALE = HistogramScale(0.025, 1024)
MEMORY_SCALE = HistogramScale(5 << 20, 1 << 41)


class Model(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """The usage histograms of one pod or one class. Times are seconds since 1970."""

    key: str
    first_seen: float
    last_seen: float
    cpu: Annotated[Weights, msgspec.Meta(min_length=1)]
    memory: Annotated[Weights, msgspec.Meta(min_length=1)]

    def peak(self, tuning: PredictionTuning) -> Amount:
        margin = 1 + tuning.margin_percent / 100
        cores = CPU_SCALE.percentile(self.cpu, 95)
        return Amount(cores * margin, MEMORY_SCALE.percentile(self.memory, 98) * margin)


def trained(
    old: Model | None, key: str, used: Amount, now_s: float, tuning: PredictionTuning
) -> Model:
    old = old or Model(key, now_s, now_s, {}, {})
    elapsed_s = max(now_s - old.last_seen, 0)  # the clock may have been set back

    def with_sample(weights: Weights, bucket: int, half_life_s: float) -> Weights:
        kept = 0.5 ** (elapsed_s / half_life_s)
        faded = {n: weight * kept for n, weight in weights.items() if weight * kept > _NEGLIGIBLE}
        return faded | {bucket: faded.get(bucket, 0) + 1}

    cpu = with_sample(old.cpu, CPU_SCALE.bucket(used.cores), tuning.cpu_half_life_s)
    bucket = MEMORY_SCALE.bucket(used.memory_bytes)
    memory = with_sample(old.memory, bucket, tuning.memory_half_life_s)
    return Model(key, min(old.first_seen, now_s), now_s, cpu, memory)


class Outlook(NamedTuple):
    reclaimable: Amount
    peak: Amount


@dataclass(frozen=True, slots=True)
class Forecast:
    """Two predictions for Prod pods: from each one's peak, and their joint one with the system."""

    by_pod: Outlook
    by_priority: Outlook
    pod_peaks: dict[str, Amount] = field(default_factory=dict)  # of all that are predicted, by UID

    @property
    def cautious(self) -> Outlook:
        reclaimable = map(min, self.by_pod.reclaimable, self.by_priority.reclaimable)
        peak = map(max, self.by_pod.peak, self.by_priority.peak)
        return Outlook(Amount._make(reclaimable), Amount._make(peak))


def by_pod(pods: Sequence[tuple[Amount, Amount | None]], allocatable: Amount) -> Outlook:
    """Predict from each pod's request and peak.

    A pod with no peak yet may use all of its request.
    """
    known = [(request, peak) for request, peak in pods if peak]
    unknown = [request for request, peak in pods if not peak]
    spare = total(_less(request, peak) for request, peak in known)
    peaks = total(peak for _, peak in known)
    return Outlook(_capped(spare, _less(allocatable, peaks)), total([peaks, *unknown]))


def by_priority(requests: Amount, peak: Amount, allocatable: Amount) -> Outlook:
    return Outlook(_capped(_less(requests, peak), _less(allocatable, peak)), peak)


def total(amounts: Iterable[Amount]) -> Amount:
    return Amount._make(map(sum, zip(NOTHING, *amounts, strict=True)))


def _less(amount: Amount, taken: Amount) -> Amount:
    return Amount(
        max(amount.cores - taken.cores, 0), max(amount.memory_bytes - taken.memory_bytes, 0)
    )


def _capped(amount: Amount, most: Amount) -> Amount:
    return Amount._make(map(min, amount, most))


def request_of(pod: Pod) -> Amount:
    """Return a pod's request.

    The runtime knows only a memory limit, which equals the request only in a Guaranteed pod.
    """
    is_exact = pod.is_listed or pod.kube_qos is KubeQos.GUARANTEED
    stated = pod.requests if is_exact else total_requests(pod.specs)
    return Amount(pod.requests.get(keys.CPU, 0) / 1000, stated.get(keys.MEMORY, 0))


def allocatable_on(node: NodeState) -> Amount:
    if listed := node.listing.allocatable:
        return Amount(listed.get(keys.CPU, 0) / 1000, listed.get(keys.MEMORY, 0))
    cpus = node.host.cpus - node.pools.reserved - node.pools.kubelet_reserved
    sizes = [amounts.get(keys.MEMORY, 0) for amounts in node.host.topology.resources.values()]
    reserved = node.policy.reservation.resources.get(keys.MEMORY, 0)
    return Amount(len(cpus), max(sum(sizes) - reserved, 0) if any(sizes) else math.inf)
