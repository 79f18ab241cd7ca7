"""Who has written which field of an object, and the least patch that changes it. Pure."""

import re
from collections.abc import Mapping
from typing import Any

from koordlet.kube.client import FIELD_MANAGER, Json

_KOORD_MANAGER = re.compile("koord(inator)?-manager")


def _managers(obj: Json) -> list[Json]:
    return list(obj["metadata"].get("managedFields", ()))


def is_touched_by_koord_manager(obj: Json) -> bool:
    return any(_KOORD_MANAGER.fullmatch(entry.get("manager", "")) for entry in _managers(obj))


def is_only_ours(obj: Json) -> bool:
    return all(entry.get("manager") == FIELD_MANAGER for entry in _managers(obj))


def set_by_others(obj: Json, section: str) -> list[str]:
    """Return the keys of its `labels` or `annotations` that someone else last changed."""
    return sorted(
        key.removeprefix("f:")
        for entry in _managers(obj)
        if entry.get("manager") != FIELD_MANAGER
        for key in entry.get("fieldsV1", {}).get("f:metadata", {}).get(f"f:{section}", {})
        if key.startswith("f:")
    )


def difference(live: Mapping[str, Any], wanted: Mapping[str, Any]) -> Json:
    """Return a merge patch. None in `wanted` removes a key, and a key that it lacks stays."""
    patch = {}
    for key, value in wanted.items():
        if isinstance(value, Mapping):
            if inner := difference(live.get(key) or {}, value):
                patch[key] = inner
        elif (live.get(key) or None) != (value or None):
            patch[key] = value
    return patch


def replacement(live: Mapping[str, Any], wanted: Mapping[str, Any]) -> Json:
    """Return a merge patch that leaves nothing but `wanted`."""
    patch = dict.fromkeys(live) | dict(wanted)
    for key, value in wanted.items():
        if isinstance(value, Mapping) and isinstance(live.get(key), Mapping):
            patch[key] = replacement(live[key], value)
    return patch


def our_metadata(live: Json, wanted: Json, our_keys: tuple[str, ...]) -> Json:
    """Return the labels and annotations to write: ours, with None for our stale keys.

    Keys that someone else has set are left out.
    """
    metadata = {}
    for section in ("labels", "annotations"):
        entries = dict.fromkeys(our_keys) | wanted["metadata"].get(section, {})
        theirs = set_by_others(live, section)
        metadata[section] = {key: value for key, value in entries.items() if key not in theirs}
    return metadata
