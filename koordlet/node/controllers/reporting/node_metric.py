"""A NodeMetric's status. Pure."""

from datetime import datetime

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import WHOLE
from koordlet.api.duration import format_duration
from koordlet.api.quantity import format_amounts
from koordlet.kube.client import Json
from koordlet.model.cluster import Aggregates, UsageReport, Use
from koordlet.model.device import Inventory
from koordlet.model.manifests.objects import timestamp
from koordlet.model.sample import Amount


def status_of(report: UsageReport, inventory: Inventory, now: datetime) -> Json:
    def usage(use: Use) -> Json:
        return _resources(use.amount) | _present(devices=_cards(use, inventory))

    numa = [
        {"numaNodeID": zone, "nodeUsage": _resources(whole), "systemUsage": _resources(system)}
        for zone, (whole, system) in sorted(report.numa.items())
    ]
    pods = [
        {"namespace": pod.namespace, "name": pod.name, "priority": pod.priority.value}
        | {"qos": pod.qos.value, "podUsage": usage(use)}
        for pod, use in sorted(report.pods, key=lambda pair: (pair[0].namespace, pair[0].name))
    ]
    applications = [
        _present(
            name=application.name,
            priority=application.priority,
            qos=application.qos,
            usage=usage(use),
        )
        for application, use in sorted(report.applications, key=lambda pair: pair[0].name)
    ]
    reclaimable, peak = (
        amount and {"resource": _resources(amount)}
        for amount in (report.prod_reclaimable, report.prod_peak)
    )
    return _present(
        updateTime=timestamp(now),
        nodeMetric=_present(
            nodeUsage=usage(report.node),
            aggregatedNodeUsages=_aggregated(report.node_aggregates),
            systemUsage=usage(report.system),
            aggregatedSystemUsages=_aggregated(report.system_aggregates),
            numaUsages=numa,
        ),
        podsMetric=pods,
        hostApplicationMetric=applications,
        prodReclaimableMetric=reclaimable,
        prodPeakMetric=peak,
    )


def _present(**entries: object) -> Json:
    return {key: value for key, value in entries.items() if value}


def _resources(amount: Amount) -> Json:
    amounts = {keys.CPU: round(amount.cores * 1000), keys.MEMORY: round(amount.memory_bytes)}
    return {"resources": format_amounts(amounts)}


def _aggregated(aggregates: Aggregates) -> list[Json]:
    return [
        {
            "duration": format_duration(seconds),
            "usage": {k: _resources(v) for k, v in aggregate.items()},
        }
        for seconds, aggregate in aggregates.items()
    ]


def _cards(use: Use, inventory: Inventory) -> list[Json]:
    entries = []
    for card in inventory.by_type[DeviceType.GPU]:
        if gpu_use := use.gpus.get(card.id):
            amounts = {}
            if gpu_use.busy_share is not None:
                amounts[keys.GPU_CORE] = round(gpu_use.busy_share * WHOLE)
            if gpu_use.memory_bytes is not None:
                amounts[keys.GPU_MEMORY] = round(gpu_use.memory_bytes)
                if size := card.resources.get(keys.GPU_MEMORY):
                    amounts[keys.GPU_RATIO] = round(gpu_use.memory_bytes * WHOLE / size)
            entry = {"type": "gpu", "id": card.id, "minor": card.minor, "health": not card.fault}
            entries.append(entry | {"resources": format_amounts(amounts)})
    return entries
