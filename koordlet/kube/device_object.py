"""The Device object, which holds both our report and the operator's edits. Pure.

Its list of devices is one field, so the API server cannot say who wrote which entry. An annotation
therefore records what was discovered. Whatever differs from that is an edit.
"""

import json
from contextlib import suppress
from typing import Any

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.kube import fields
from koordlet.kube.client import Json

_FOUND_BY_GO_KOORDLET = (DeviceType.GPU, DeviceType.RDMA)
_OUR_KEYS = (
    keys.GPU_VENDOR,
    keys.GPU_MODEL,
    keys.GPU_DRIVER_VERSION,
    keys.GPU_PARTITION_POLICY,
    keys.GPU_PARTITIONS,
)


def _entries(device_object: Json) -> list[Json]:
    return list((device_object.get("spec") or {}).get("devices") or ())


def _place(entry: Json) -> list[Any]:
    return [entry.get("topology", {}).get(key) for key in ("nodeID", "pcieID")]


def _recorded(device_object: Json) -> Json | None:
    """Return each device's location as it was discovered, by id. The Go koordlet records none."""
    with suppress(KeyError, ValueError, TypeError):
        return dict(json.loads(device_object["metadata"]["annotations"][keys.DISCOVERED]))
    return None


def _is_added(entry: Json, recorded: Json | None) -> bool:
    """Return whether the operator added this entry."""
    if recorded is None:
        return entry.get("type") not in _FOUND_BY_GO_KOORDLET
    return entry.get("id") not in recorded


def edits(device_object: Json) -> list[Json]:
    """Return the operator's edits: labels, which nothing discovers, and corrected locations."""
    recorded = _recorded(device_object) or {}
    found = []
    for entry in _entries(device_object):
        edit: Json = {"labels": entry["labels"]} if entry.get("labels") else {}
        if groups := [group for group in entry.get("vfGroups", ()) if group.get("labels")]:
            edit["vfGroups"] = groups
        if recorded.get(entry.get("id", ""), _place(entry)) != _place(entry):
            edit["topology"] = entry.get("topology", {})
        if edit and entry.get("type") in list(DeviceType):
            found.append(
                {key: entry[key] for key in ("type", "id", "minor") if key in entry} | edit
            )
    return found


def has_edits(device_object: Json) -> bool:
    is_added = any(_is_added(entry, _recorded(device_object)) for entry in _entries(device_object))
    return bool(is_added or edits(device_object) or not fields.is_only_ours(device_object))


def updated(live: Json, desired: Json, as_discovered: Json) -> Json:
    """Return what `live` should hold.

    `desired` is our report with the known edits applied, and `as_discovered` is the same without
    them.
    """
    before = {entry.get("id"): entry for entry in _entries(live)}
    recorded = _recorded(live)
    edited = {edit.get("id"): edit for edit in edits(live)}
    entries = []
    for entry in _entries(desired):
        old = before.pop(entry["id"], {})
        edit = edited.get(entry["id"], {})
        # An edit that we could not take in, or not yet, must not be lost.
        entry = entry | {key: edit[key] for key in ("labels", "topology") if key in edit}
        if edit.get("vfGroups") and not any(g.get("labels") for g in entry.get("vfGroups", ())):
            entry["vfGroups"] = old["vfGroups"]
        if _untimed(old) == _untimed(entry) and "conditions" in old:
            entry["conditions"] = old["conditions"]
        entries.append({key: old[key] for key in ("moduleID",) if key in old} | entry)
    entries += (entry for entry in before.values() if _is_added(entry, recorded))

    metadata = fields.our_metadata(live, desired, _OUR_KEYS)
    places = {entry["id"]: _place(entry) for entry in _entries(as_discovered)}
    metadata["annotations"][keys.DISCOVERED] = json.dumps(places, separators=(",", ":"))
    return {"metadata": metadata, "spec": {"devices": entries}}


def _untimed(entry: Json) -> list[Json]:
    return [{**condition, "lastTransitionTime": ""} for condition in entry.get("conditions", ())]
