"""Who has written which field of an object, and the least patch that changes it. Pure."""

import re
from collections.abc import Mapping
from typing import Any

from koordlet.kube.client import FIELD_MANAGER, Json

_KOORD_MANAGER = re.compile("koord(inator)?-manager")


def _managers(whole: Json) -> list[Json]:
    return list(whole["metadata"].get("managedFields", ()))


def is_touched_by_koord_manager(whole: Json) -> bool:
    return any(_KOORD_MANAGER.fullmatch(entry.get("manager", "")) for entry in _managers(whole))


def is_only_ours(whole: Json) -> bool:
    return all(entry.get("manager") == FIELD_MANAGER for entry in _managers(whole))


def set_by_others(whole: Json, section: str) -> list[str]:
    """The keys of its `labels` or `annotations` that someone else was the last to change."""
    return sorted(
        key.removeprefix("f:")
        for entry in _managers(whole)
        if entry.get("manager") != FIELD_MANAGER
        for key in entry.get("fieldsV1", {}).get("f:metadata", {}).get(f"f:{section}", {})
        if key.startswith("f:")
    )


def difference(live: Mapping[str, Any], wanted: Mapping[str, Any]) -> Json:
    """A merge patch. None in `wanted` removes a key; one that it does not name is left alone."""
    patch = {}
    for key, value in wanted.items():
        if isinstance(value, Mapping):
            if inner := difference(live.get(key) or {}, value):
                patch[key] = inner
        elif (live.get(key) or None) != (value or None):
            patch[key] = value
    return patch


def replacement(live: Mapping[str, Any], wanted: Mapping[str, Any]) -> Json:
    """A merge patch that leaves nothing but `wanted`."""
    patch = dict.fromkeys(live) | dict(wanted)
    for key, value in wanted.items():
        if isinstance(value, Mapping) and isinstance(live.get(key), Mapping):
            patch[key] = replacement(live[key], value)
    return patch


def our_metadata(live: Json, wanted: Json, our_keys: tuple[str, ...]) -> Json:
    """`wanted`'s labels and annotations, less what others have set, with our stale ones removed."""
    metadata = {}
    for section in ("labels", "annotations"):
        entries = dict.fromkeys(our_keys) | wanted["metadata"].get(section, {})
        theirs = set_by_others(live, section)
        metadata[section] = {key: value for key, value in entries.items() if key not in theirs}
    return metadata
