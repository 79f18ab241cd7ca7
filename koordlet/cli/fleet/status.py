"""`koordlet status`: the totals of a cluster or of one node, and their text."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from koordlet.api.devices import WHOLE
from koordlet.api.errors import RefusedError
from koordlet.api.quantity import round_bytes
from koordlet.cli.fleet import api
from koordlet.cli.fleet.nodes import read_nodes
from koordlet.cli.output import printing
from koordlet.model.blame import CauseKind
from koordlet.model.node_status import NodeOverview
from koordlet.node.daemon import control_socket
from koordlet.settings.settings import Settings

Json = dict[str, Any]

_MOST_WAITING_SHOWN = 10
_NOT_OFFERED = "-"
_SUMMED = (
    *("batchCpuCores", "offeredBatchCpuCores", "batchMemoryBytes", "offeredBatchMemoryBytes"),
    *("gainedCoreHours", "gainedMemoryGibHours", "sufferingCount"),
)


def fetch(given: Settings) -> Json:
    """Read the cluster. Where that fails, as with a daemon's own rights, read this node."""
    if not api.can_reach_a_cluster(given):
        return _of_this_node(given) | {"warnings": []}
    warnings: list[str] = []
    try:
        return _report(*read_nodes(api.ClusterReader(given), warnings)) | {"warnings": warnings}
    except RefusedError as error:
        with suppress(RefusedError):
            return _of_this_node(given) | {"warnings": [f"only this node is shown: {error}"]}
        raise


def _of_this_node(given: Settings) -> Json:
    status = msgspec.convert(control_socket.ask(given.state_dir, "/status"), NodeOverview)
    return _report([status], [])


def _report(statuses: Sequence[NodeOverview], waiting: list[str]) -> Json:
    nodes = msgspec.to_builtins(list(statuses))
    for node in nodes:
        node |= node.pop("summary")
        node["strandedGpus"] = sum(gpu["strandedPercent"] for gpu in node["gpus"]) / WHOLE
    gpus = [gpu for node in nodes for gpu in node["gpus"]]
    totals = {key: _sum(node[key] for node in nodes) for key in _SUMMED} | {
        "nodes": len(nodes),
        "unwellNodes": sum(bool(node["problems"]) for node in nodes),
        "gainedSince": min(filter(None, (node["gainedSince"] for node in nodes)), default=""),
        "gpus": len(gpus),
        "freeGpus": sum(gpu["freePercent"] for gpu in gpus) / WHOLE,
        "strandedGpus": sum(gpu["strandedPercent"] for gpu in gpus) / WHOLE,
    }
    return {"totals": totals, "nodes": nodes, "waiting": waiting}


def _sum(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return round(sum(known), 4) if known else None


# --- As text ---


def show(report: Json) -> None:
    _show_totals(report["totals"])
    nodes = report["nodes"]
    headings = "NODE", "BATCH-CPU", "BATCH-MEMORY", "CORE-HOURS", "GIB-HOURS", "SUFFERING", "DAEMON"
    _section(headings, list(map(_node_row, nodes)))
    suffering = [_suffering_row(node, service) for node in nodes for service in node["suffering"]]
    _section(("SUFFERING", "NODE", "STALLED", "BECAUSE OF"), suffering)
    gpus = [row for node in nodes for row in _gpu_rows(node)]
    _section(("NODE", "GPU", "FREE", "STRANDED", "HELD BY"), gpus)
    problems = [(node["name"], problem) for node in nodes for problem in node["problems"]]
    _section(("UNWELL", "PROBLEM"), problems)
    if waiting := report["waiting"]:
        rest = len(waiting) - _MOST_WAITING_SHOWN
        more = f", and {rest} more" if rest > 0 else ""
        printing.say()
        printing.say(f"Waiting for a node: {', '.join(waiting[:_MOST_WAITING_SHOWN])}{more}.")
        printing.say("`koordlet why NAMESPACE/POD` says what a pod waits for.")
    printing.warnings(report["warnings"])


def _show_totals(totals: Json) -> None:
    cpu, memory = _batch_use(totals)
    since = f", since {totals['gainedSince']}" if totals["gainedSince"] else ""
    facts = {
        "Nodes": f"{totals['nodes']}, of which {totals['unwellNodes']} unwell",
        "Batch": f"{cpu} cores and {memory} of memory, used / offered",
        "Gained": (
            f"{totals['gainedCoreHours'] or 0:,.1f} core-hours and"
            f" {totals['gainedMemoryGibHours'] or 0:,.1f} GiB-hours{since}"
        ),
        "Services": f"{totals['sufferingCount'] or 0} suffering",
    }
    if totals["gpus"]:
        of_gpus = "{gpus}, with {freeGpus:g} free, of which {strandedGpus:g} stranded"
        facts["GPUs"] = of_gpus.format_map(totals)
    for subject, fact in facts.items():
        printing.say(f"{subject + ':':<10}{fact}")


def _section(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        printing.say()
        printing.columns(headings, rows)


def _batch_use(figures: Json) -> tuple[str, str]:
    cores = figures["offeredBatchCpuCores"]
    size = figures["offeredBatchMemoryBytes"]
    offered_cores = _NOT_OFFERED if cores is None else f"{cores:.1f}"
    offered_size = _NOT_OFFERED if size is None else round_bytes(size)
    return (
        f"{figures['batchCpuCores'] or 0:.1f} / {offered_cores}",
        f"{round_bytes(figures['batchMemoryBytes'] or 0)} / {offered_size}",
    )


def _node_row(node: Json) -> Sequence[str]:
    return (
        node["name"],
        *_batch_use(node),
        f"{node['gainedCoreHours']:,.1f}",
        f"{node['gainedMemoryGibHours']:,.1f}",
        str(node["sufferingCount"]),
        "unwell" if node["problems"] else "ok",
    )


def _suffering_row(node: Json, service: Json) -> Sequence[str]:
    stalled = f"{service['stalledSeconds']:.1f} s a minute on {service['resource']}"
    owner = "its own limit" if service["kind"] == CauseKind.OWN_LIMIT else service["owner"]
    return service["name"], node["name"], stalled, owner


def _gpu_rows(node: Json) -> list[Sequence[str]]:
    """Return a row for each GPU. Those that are alike in all but their number share one."""
    minors: dict[tuple[str, ...], list[str]] = {}
    for gpu in node["gpus"]:
        holders = (
            holder["pod"] + ("" if holder["percent"] == WHOLE else f" ({holder['percent']}%)")
            for holder in gpu["holders"]
        )
        held = ", ".join(filter(None, (*holders, gpu["problem"] and f"it {gpu['problem']}")))
        cells = f"{gpu['freePercent']}%", f"{gpu['strandedPercent']}%", held or "-"
        minors.setdefault(cells, []).append(str(gpu["minor"]))
    return [(node["name"], ",".join(numbers), *cells) for cells, numbers in minors.items()]
