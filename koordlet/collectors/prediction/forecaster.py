"""Train the prediction models, keep them on disk, and say what Prod pods can spare."""

import time
from pathlib import Path

from koordlet.api.classes import Priority
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.metric_store import Tick
from koordlet.collectors.prediction import checkpoint, peaks
from koordlet.collectors.prediction.peaks import Forecast, Model
from koordlet.collectors.targets import ScrapeTargets, TargetKind
from koordlet.control.pacing import sliced
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.stored import Saver
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.sample import NODE, SYSTEM, Amount

_STOP_WAIT_S = 2


def _used(tick: Tick, key: str) -> Amount | None:
    """Return a target's usage without page cache, whatever the policy, as that can be reclaimed."""
    usage = tick.computed.get(key)
    if usage and usage.cores is not None and usage.memory:
        return Amount(usage.cores, usage.memory.without_cache)
    return None


class Forecaster:
    def __init__(self, context: CollectorContext, path: Path | None) -> None:
        self._context = context
        self._worker = Worker()
        self._tuning = context.options.tuning
        self._models: dict[str, Model] = checkpoint.load(path) if path else {}
        self._saver = Saver(path) if path else None

    def status(self) -> FeatureStatus:
        return FeatureStatus(
            "PeakPrediction", "histogram", self._saver.problem if self._saver else ""
        )

    def start(self, supervisor: Supervisor) -> None:
        options = self._context.options
        supervisor.periodic("train-prediction", options.training_interval_s, self._train)
        supervisor.periodic("save-prediction", options.checkpoint_interval_s, self._save)

    def close(self) -> None:
        self._worker.submit(self._write, list(self._models.values()))
        self._worker.drain(_STOP_WAIT_S)

    async def _train(self) -> None:
        context = self._context
        now_s = time.time()
        if not context.source.knows_pods:  # their use would be taken for the system's
            return
        targets = await context.targets.current()
        tick = context.snapshot().tick
        samples = {NODE: _used(tick, NODE), SYSTEM: _used(tick, SYSTEM)}
        classes: dict[Priority, list[Amount]] = {priority: [] for priority in Priority}
        async for target in sliced(targets.of(TargetKind.POD)):
            if target.pod and (used := _used(tick, target.key)):
                samples[f"pod/{target.pod.uid}"] = used
                classes[target.pod.priority].append(used)
        if samples[SYSTEM]:  # else pods cannot be read just now, and their sums mean nothing
            samples |= {
                f"priority/{name}": peaks.total(amounts) for name, amounts in classes.items()
            }

        models = dict(self._models)
        async for key, used in sliced(samples.items()):
            if used:
                models[key] = peaks.trained(models.get(key), key, used, now_s, self._tuning)
        oldest_s = now_s - self._tuning.expiry_s
        self._models = {
            key: model
            for key, model in models.items()
            if model.last_seen > oldest_s or key in samples
        }
        forecast = await self._forecast(targets, now_s)
        context.post(context.options.training_interval_s, forecast=forecast)

    async def _forecast(self, targets: ScrapeTargets, now_s: float) -> Forecast | None:
        tuning = self._tuning
        models = self._models
        joint = [models.get(key) for key in (SYSTEM, f"priority/{Priority.PROD}")]
        if not all(joint):
            return None
        pod_peaks = {}
        prod = []
        async for pod in sliced(target.pod for target in targets.of(TargetKind.POD) if target.pod):
            model = models.get(f"pod/{pod.uid}")
            if model and now_s - model.first_seen >= tuning.cold_start_s:
                pod_peaks[pod.uid] = model.peak(tuning)
            if pod.priority is Priority.PROD:
                prod.append((peaks.request_of(pod), pod_peaks.get(pod.uid)))
        allocatable = peaks.allocatable_on(self._context.source.node)
        requests = peaks.total(request for request, _ in prod)
        peak = peaks.total(model.peak(tuning) for model in joint if model)
        by_priority = peaks.by_priority(requests, peak, allocatable)
        return Forecast(peaks.by_pod(prod, allocatable), by_priority, pod_peaks)

    async def _save(self) -> None:
        await self._worker.run(self._write, list(self._models.values()))

    def _write(self, models: list[Model]) -> None:
        if self._saver and models:
            self._saver.save(checkpoint.encode(models))
