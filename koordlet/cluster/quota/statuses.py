"""Compute an ElasticQuota's status and annotations, and define the built-in quotas."""

from collections.abc import Mapping

import msgspec

from koordlet.api import keys
from koordlet.api.quantity import format_amounts
from koordlet.cluster.config import QuotaArgs
from koordlet.cluster.quota.forest import QuotaForest
from koordlet.cluster.quota.gpus import format_figures
from koordlet.cluster.quota.quota import DEFAULT, ROOT, SYSTEM, Quota
from koordlet.model.manifests.objects import Json


def as_annotation(amounts: Mapping[str, int]) -> str:
    return msgspec.json.encode(format_figures(amounts), order="sorted").decode()


def figures_of(name: str, forest: QuotaForest) -> dict[str, Mapping[str, int]]:
    quota = forest.lineage(name)[0]
    kept = {} if quota.lends else quota.min
    return {
        "min": quota.min,
        "max": quota.max,
        "runtime": {} if forest.problem(name) else _shown(forest.runtime(name), quota),
        "request": {
            r: max(n, kept.get(r, 0)) for r, n in _shown(forest.requested(name), quota).items()
        },
        "used": _shown(forest.sums(name).used, quota),
    }


def report_of(name: str, forest: QuotaForest) -> tuple[dict[str, str], Json]:
    """Return a quota's annotations and its status."""
    quota = forest.lineage(name)[0]
    sums = forest.sums(name)
    figures = figures_of(name, forest)
    annotations = {
        keys.QUOTA_RUNTIME: figures["runtime"],
        keys.QUOTA_REQUEST: figures["request"],
        keys.QUOTA_CHILD_REQUEST: _shown(forest.requested(name), quota),
        keys.QUOTA_GUARANTEED: quota.min,
        keys.QUOTA_ALLOCATED: figures["used"],
        keys.QUOTA_FIRM_REQUEST: _shown(sums.non_preemptible_requested, quota),
        keys.QUOTA_FIRM_USED: _shown(sums.non_preemptible_used, quota),
    }
    status = {"used": format_figures(figures["used"])}
    return {key: as_annotation(amounts) for key, amounts in annotations.items()}, status


def _shown(amounts: Mapping[str, int], quota: Quota) -> dict[str, int]:
    """Return the amounts of the resources that a quota limits, or all if it limits none."""
    names = quota.max or [name for name, amount in amounts.items() if amount and name != keys.PODS]
    return {name: amounts.get(name, 0) for name in names}


def built_in(name: str, args: QuotaArgs) -> Json:
    most = {SYSTEM: args.system_quota_group_max, DEFAULT: args.default_quota_group_max}
    labels = {keys.QUOTA_IS_PARENT: "true", keys.QUOTA_LENDS: "false"} if name == ROOT else {}
    spec = {"max": format_amounts(most.get(name, {}))}
    return {"metadata": {"name": name, "labels": labels}, "spec": spec}
