"""Validate an ElasticQuota, alone and in its tree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from koordlet.api import keys
from koordlet.cluster.quota.directory import lineage
from koordlet.cluster.quota.forest import add_to
from koordlet.cluster.quota.gpus import format_figure
from koordlet.cluster.quota.quota import BUILT_IN, DEEPEST, ROOT, Quota


def objections_to(quota: Quota, others: Mapping[str, Quota]) -> Iterator[str]:
    """Yield what is wrong with a quota. `others` exist already, and may include its old self."""
    if quota.problem:
        yield quota.problem
        return
    if (old := others.get(quota.name)) and old.namespace != quota.namespace:
        yield f"quotas go by name alone, and {quota.name} exists in {old.namespace}"
        return
    yield from _alone(quota)
    yield from _about_namespaces(quota, others.values())
    if quota.name not in BUILT_IN:
        quotas = {**others, quota.name: quota}
        yield from _below(quota, quotas)
        yield from _above(quota, _children(quota.name, quotas))
    if old and old.tree and old.tree != quota.tree:
        yield f"the label {keys.QUOTA_TREE} cannot change"


def objections_to_removal(quota: Quota, others: Mapping[str, Quota]) -> Iterator[str]:
    if quota.name != ROOT and (children := _children(quota.name, others)):
        yield f"{quota.name} still has children, such as {children[0].name}"


def _children(name: str, quotas: Mapping[str, Quota]) -> list[Quota]:
    return sorted(
        (quota for quota in quotas.values() if quota.parent == name), key=lambda q: q.name
    )


def _alone(quota: Quota) -> Iterator[str]:
    for name, least in quota.min.items() if quota.name != ROOT else ():
        if name not in quota.max:
            yield f"min has {name}, and max does not"
        elif least > quota.max[name]:
            low = format_figure(name, least)
            high = format_figure(name, quota.max[name])
            yield f"min is above max: {name} {low} against {high}"


def _about_namespaces(quota: Quota, others: Iterable[Quota]) -> Iterator[str]:
    for other in others:
        if other.name != quota.name and (both := other.namespaces & quota.namespaces):
            yield f"the namespace {min(both)} belongs to {other.name}"


def _below(quota: Quota, quotas: Mapping[str, Quota]) -> Iterator[str]:
    """Yield what is wrong with a quota as a child."""
    if quota.parent in ("", ROOT):
        if quota.parent and quota.tree:
            yield f"it is in the tree {quota.tree}, so it needs a parent there"
        return
    line = list(lineage(quota.name, quotas))
    if line[-1].parent == quota.name:
        yield "its parents form a cycle: " + " -> ".join(
            ancestor.name for ancestor in (*line, quota)
        )
    elif not (parent := quotas.get(quota.parent)):
        yield f"its parent {quota.parent} does not exist"
    elif len(line) > DEEPEST:
        yield f"it is more than {DEEPEST} levels deep"
    else:
        yield from _keys_against(parent, quota)
        yield from _above(parent, _children(parent.name, quotas))
        if quota.tree and quota.tree != (tree := line[-1].tree):
            yield f"it is in the tree {quota.tree}, and its parent in {tree or 'the default one'}"


def _keys_against(parent: Quota, child: Quota) -> Iterator[str]:
    """Require a child to limit the same resources as its parent, or it would escape a limit."""
    if odd := child.max.keys() - parent.max.keys():
        yield f"it has a max for {min(odd)}, and its parent {parent.name} has none"
    elif odd := parent.max.keys() - child.max.keys():
        yield f"it has no max for {min(odd)}, and its parent {parent.name} has one"


def _above(parent: Quota, children: list[Quota]) -> Iterator[str]:
    """Yield what is wrong with a quota as a parent."""
    if children and not parent.is_parent:
        yield f'{parent.name} needs the label {keys.QUOTA_IS_PARENT}: "true" to have children'
    floors: Counter[str] = Counter()
    for child in children:
        add_to(floors, child.min, 1)
    for name, total in floors.items():
        if total > (parent_min := parent.min.get(name, 0)):
            yield (
                f"the mins of the children of {parent.name} add up to {name}"
                f" {format_figure(name, total)}, above its own {format_figure(name, parent_min)}"
            )
