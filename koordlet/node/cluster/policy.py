"""From the cluster's objects, and the policy file, to one policy. Pure."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

from koordlet.api.errors import InputError
from koordlet.api.parsing.manifest import Manifest, to_manifest
from koordlet.api.policy import Policy, policy_of
from koordlet.api.slo_config import SLO_KEYS
from koordlet.kube.client import Json

# The mappings whose keys each stand or fall alone.
_SECTIONS = (("data",), ("spec",), ("metadata", "labels"), ("metadata", "annotations"))


def _section(whole: Json, way: tuple[str, ...]) -> Json:
    for key in way:
        whole = whole.get(key) or {}
    return whole


def with_good_keys(kind: str, new: Json, last_good: Json | None) -> tuple[Json, list[str]]:
    """Return the object with each bad key at its last good value, and what was wrong."""
    good = deepcopy(new)
    problems = []
    for way in _SECTIONS:
        entries = _section(good, way)
        before = _section(last_good or {}, way)
        for key, value in list(entries.items()):
            alone: Json = {key: value}
            for outer in reversed(way):
                alone = {outer: alone}
            try:
                if before.get(key) != value:
                    policy_of([to_manifest(kind, alone)])
            except InputError as error:
                outcome = "its last good value stays" if key in before else "it is ignored"
                problems.append(f"{kind} {new['metadata']['name']}: {error}; {outcome}")
                if key in before:
                    entries[key] = before[key]
                else:
                    del entries[key]
    return good, problems


def combined(objects: Mapping[str, Json], file: Policy) -> Policy:
    """Take the policy from the NodeSLO, else the ConfigMap, else the file.

    The real Node's labels and annotations override those of the file's.
    """
    theirs = {kind: to_manifest(kind, whole) for kind, whole in objects.items()}
    found = {manifest.kind: manifest for manifest in file.sources}
    if config := theirs.get("ConfigMap"):
        found.pop("NodeSLO", None)
        if "NodeSLO" in theirs:  # which koord-manager has made from those keys
            data = {key: text for key, text in config.body["data"].items() if key not in SLO_KEYS}
            theirs["ConfigMap"] = replace(config, body={"data": data})
    for kind in ("Node", "Device"):
        if kind in found and kind in theirs:
            theirs[kind] = _over(found[kind], theirs[kind])
    return policy_of((found | theirs).values())


def _over(base: Manifest, top: Manifest) -> Manifest:
    has_devices = (top.body.get("spec") or {}).get("devices")
    return replace(
        top if has_devices else base,
        labels={**base.labels, **top.labels},
        annotations={**base.annotations, **top.annotations},
    )
