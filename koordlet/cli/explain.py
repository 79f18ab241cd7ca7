"""`koordlet explain`, as text."""

from typing import Any

from koordlet.api import keys
from koordlet.api.quantity import round_bytes
from koordlet.cli.output import feature_table, phrases, printing


def show(report: dict[str, Any]) -> None:
    printing.say(
        _heading(report) + (" (dry run: nothing is applied)" if report["dryRun"] else ""), "bold"
    )
    if report["kind"] == "Pod" and (held := phrases.results(report)):
        printing.say(f"Allocated by the {report['allocatedBy']}: {held}")
    for claim in report.get("resourceClaims", ()):
        printing.say(phrases.claim(claim))
    if report["settings"]:
        headings = ("CGROUP", "FILE", "WANTED", "ACTUAL", "FEATURE", "WHY")
        printing.table(headings, map(_row, report["settings"]))
    elif not report.get("injections"):
        printing.say(f"koordlet sets nothing on {'this pod' if report['kind'] == 'Pod' else 'it'}.")
    for entry in report.get("injections", ()):
        printing.say(f"{entry['name']}: {phrases.injection(entry)} ({entry['reason']})")
    for entry in report["coldReclaim"]:
        pause = f"; paused, because {entry['pausedBecause']}" if entry["pausedBecause"] else ""
        printing.say(f"Cold memory reclaimed: {round_bytes(entry['reclaimedBytes'])}{pause}")
    if gates := report.get("evictableBy"):
        printing.say(f"It may be evicted by {', '.join(gates)}.")
    for entry in report["evictions"]:
        printing.say(phrases.eviction(entry))
    if lack := report["starvedOf"]:
        printing.say(f"It is starved of {lack}, which services need.")
    if report["kind"] == "Host":
        feature_table.show(report["protection"])
        for entry in report["batchOffer"]:
            printing.say(_offer(entry))
    _show_usage(report["usage"])
    printing.warnings(report["warnings"])


def _heading(report: dict[str, Any]) -> str:
    if report["kind"] == "Host":
        return "The host, and the cgroups above the pods"
    if report["kind"] == "HostApplication":
        place = report["cgroup"] or "no cgroup"
        return f"{report['name']}: a host application, {report['qosClass']}, in {place}"
    origin = "by label" if report["qosClassLabelled"] else "by default"
    return (
        f"{report['namespace']}/{report['name']}: {report['qosClass']} ({origin}),"
        f" {report['priorityClass']}, {report['kubeQosClass']}"
    ) + ("" if report["running"] else ", stopped")


def _offer(figures: dict[str, Any]) -> str:
    def amount(key: str) -> str:
        is_cpu = figures["resource"] == keys.BATCH_CPU
        return f"{figures[key]}m" if is_cpu else round_bytes(figures[key])

    text = (
        f"{figures['resource']}: {amount('offered')} on offer, from"
        f" {figures['thresholdPercent']}% of {amount('capacity')}, less {amount('system')} for the"
        f" system and {amount('prodAndMidPods')} for Prod and Mid pods"
    )
    if figures["thirdParties"]:
        text += f", less {amount('thirdParties')} that third parties have taken"
    if figures["batchIsStarved"]:
        text += "; but no more than is requested already, while batch work is starved"
    return text


def _show_usage(usage: dict[str, Any]) -> None:
    def amount(cores: float, memory_bytes: float) -> str:
        return f"{phrases.cores(cores)} and {round_bytes(memory_bytes)}"

    for window in usage["windows"]:
        cores = window["cpuCores"]
        memory = window["memoryBytes"]
        figures = (f"{name} {amount(cores[name], memory[name])}" for name in ("avg", "p95", "p99"))
        printing.say(f"Use over {window['minutes']} minutes: {', '.join(figures)}")
    if peak := usage["predictedPeak"]:
        printing.say(f"Predicted peak: {amount(peak['cpuCores'], peak['memoryBytes'])}")


def _row(setting: dict[str, Any]) -> tuple[Any, ...]:
    named = setting["level"] in ("container", "tier", "application")
    actual = "(absent)" if setting["actual"] is None else setting["actual"] or "(unset)"
    problem = f"; NOT APPLIED: {setting['problem']}" if setting["problem"] else ""
    return (
        setting["name"] if named else f"({setting['level']})",
        setting["file"],
        setting["wanted"],
        printing.verdict(actual, setting["enforced"]),
        setting["feature"],
        setting["reason"] + problem,
    )
