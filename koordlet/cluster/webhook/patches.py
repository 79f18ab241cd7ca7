"""The two kinds of patch that admission needs."""

from collections.abc import Iterator
from typing import Any

from koordlet.model.manifests.objects import Json

# The lists of a pod that a strategic merge joins, and the key that tells their items apart.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers", "env"), "name"),
    **dict.fromkeys(("volumes", "imagePullSecrets", "schedulingGates", "resourceClaims"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
    "ownerReferences": "uid",
}
_DIRECTIVE = "$patch"


def strategic_merge(old: Any, patch: Any, field: str = "") -> Any:
    """Apply a strategic merge patch to a pod, as `kubectl patch` does."""
    if isinstance(patch, list) and field == "finalizers":
        return [*(old or ()), *(item for item in patch if item not in (old or ()))]
    if (
        isinstance(patch, list)
        and field in _MERGE_KEYS
        and all(isinstance(item, dict) for item in patch)
    ):
        return _joined(old or [], patch, _MERGE_KEYS[field])
    if not isinstance(patch, dict):
        return patch
    merged = dict(old) if isinstance(old, dict) and patch.get(_DIRECTIVE) != "replace" else {}
    for key, value in patch.items():
        if value is None or (isinstance(value, dict) and value.get(_DIRECTIVE) == "delete"):
            merged.pop(key, None)
        elif not key.startswith("$"):
            merged[key] = strategic_merge(merged.get(key), value, key)
    return merged


def _joined(old: list[Json], patch: list[Json], key: str) -> list[Json]:
    replaces = {_DIRECTIVE: "replace"}
    items = [] if replaces in patch else list(old)
    for change in (change for change in patch if change != replaces):
        places = [n for n, item in enumerate(items) if item.get(key) == change.get(key)]
        if change.get(_DIRECTIVE) == "delete":
            items = [item for n, item in enumerate(items) if n not in places]
        elif places:
            items[places[0]] = strategic_merge(items[places[0]], change)
        else:
            items.append(strategic_merge({}, change))
    return items


def json_patch(old: Any, new: Any, path: str = "") -> Iterator[Json]:
    """Yield the RFC 6902 operations that turn `old` into `new`."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            place = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": place}
            elif key not in old:
                yield {"op": "add", "path": place, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], place)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from json_patch(pair[0], pair[1], f"{path}/{number}")
    else:
        yield {"op": "replace", "path": path, "value": new}
