"""The end of a plan for a cluster: what is allocated, what is stranded and what is left waiting."""

from collections.abc import Iterable, Sequence
from typing import Any

from koordlet.api import keys
from koordlet.api.devices import WHOLE
from koordlet.api.quantity import round_bytes
from koordlet.cli.output import printing
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.packing.demand import Demand, demand_of
from koordlet.cluster.packing.room import has_gpus, room_of
from koordlet.cluster.state import ClusterState
from koordlet.model.node_status import GpuHolder, Unrequested, gpu_status

Json = dict[str, Any]


def summarize(
    state: ClusterState, waiting: Iterable[PodRecord], by_dra: Sequence[int] = ()
) -> Json:
    """`by_dra` has the percentage that is allocated of each GPU that our DRA driver offers."""
    nodes = list(filter(None, map(state.cache.node_info, state.cache.names())))
    gpu_nodes = [node for node in nodes if has_gpus(node.properties)]
    rooms = list(map(room_of, gpu_nodes))
    capacity_percent = sum(room_of(NodeInfo(node.properties)).percent for node in gpu_nodes)
    capacity = [demand_of(node.properties.allocatable) for node in nodes]
    taken = [
        Demand(
            offered.cpu_millis - n.free.get(keys.CPU, 0),
            offered.memory_bytes - n.free.get(keys.MEMORY, 0),
        )
        for offered, n in zip(capacity, nodes, strict=True)
    ]
    card_bytes = max((room.card_bytes for room in rooms), default=0)
    card_bytes = card_bytes or max(state.quota_manager.cards.sizes, default=0)
    requests = map(state.quota_manager.claims.requests_of, waiting)
    wanted = [demand_of(amounts).on_cards_of(card_bytes) for amounts in requests]
    allocated_percent = capacity_percent - sum(room.percent for room in rooms) + sum(by_dra)
    capacity_percent += WHOLE * len(by_dra)
    stranded_percent = sum(WHOLE - percent for percent in by_dra if percent)
    for room in rooms:
        left = Unrequested(room.cpu_millis, room.memory_bytes)
        for free in (*room.slices, *[WHOLE] * room.unused.bit_count()):
            holders = [GpuHolder("", WHOLE - free)] if free < WHOLE else []
            stranded_percent += gpu_status(0, holders, "", left).stranded_percent
    return {
        "capacity": _amounts(capacity_percent, capacity),
        "allocated": _amounts(allocated_percent, taken),
        "stranded": {"gpus": stranded_percent / WHOLE},
        "waiting": {"pods": len(wanted), **_amounts(sum(d.percent for d in wanted), wanted)},
    }


def _amounts(gpu_percent: int, demands: list[Demand]) -> Json:
    return {
        "gpus": gpu_percent / WHOLE,
        "cpus": sum(demand.cpu_millis for demand in demands) / 1000,
        "memoryBytes": sum(demand.memory_bytes for demand in demands),
    }


def show(summary: Json) -> None:
    capacity = summary["capacity"]
    allocated = summary["allocated"]
    waiting = summary["waiting"]
    shown = [key for key in ("gpus", "cpus", "memoryBytes") if capacity[key]]
    parts = (_share(allocated, capacity, key) for key in shown)
    printing.say()
    printing.say(f"Allocated: {', '.join(parts) or 'nothing'}", "bold")
    if capacity["gpus"]:
        idle = round(capacity["gpus"] - allocated["gpus"], 2)
        printing.say(f"Stranded:  {summary['stranded']['gpus']:g} of {idle:g} idle GPUs", "bold")
    wanted = ", ".join(_amount(waiting, key) for key in waiting if key != "pods" and waiting[key])
    pods = "1 pod" if waiting["pods"] == 1 else f"{waiting['pods'] or 'no'} pods"
    printing.say(f"Waiting:   {pods}{f', for {wanted}' if wanted else ''}", "bold")


def _share(part: Json, whole: Json, key: str) -> str:
    return f"{_number(part, key)} of {_amount(whole, key)} ({part[key] / whole[key]:.1%})"


def _number(amounts: Json, key: str) -> str:
    return round_bytes(amounts[key]) if key == "memoryBytes" else f"{amounts[key]:.10g}"


def _amount(amounts: Json, key: str) -> str:
    unit = {"gpus": "GPUs", "cpus": "CPUs", "memoryBytes": "of memory"}[key]
    return f"{_number(amounts, key)} {unit}"
