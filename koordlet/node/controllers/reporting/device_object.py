"""The Device object, which holds both our report and the operator's edits. Pure.

Its list of devices is one field, so the API server cannot say who wrote which entry. An annotation
therefore records what was discovered. Whatever differs from that is an edit.
"""

import json
from contextlib import suppress
from typing import Any

from koordlet.api import keys
from koordlet.api.devices import DeviceType
from koordlet.kube import fields
from koordlet.kube.client import Json

_DISCOVERABLE = (DeviceType.GPU, DeviceType.RDMA)
_OUR_KEYS = (
    keys.GPU_VENDOR,
    keys.GPU_MODEL,
    keys.GPU_DRIVER_VERSION,
    keys.GPU_PARTITION_POLICY,
    keys.GPU_PARTITIONS,
)


def _entries(whole: Json) -> list[Json]:
    return list((whole.get("spec") or {}).get("devices") or ())


def _place(entry: Json) -> list[Any]:
    return [entry.get("topology", {}).get(key) for key in ("nodeID", "pcieID")]


def _recorded(whole: Json) -> Json | None:
    """Each device's place as it was discovered, by id. The Go koordlet records none."""
    with suppress(KeyError, ValueError, TypeError):
        return dict(json.loads(whole["metadata"]["annotations"][keys.DISCOVERED]))
    return None


def _is_added(entry: Json, recorded: Json | None) -> bool:
    return (
        entry.get("type") not in _DISCOVERABLE
        if recorded is None
        else entry.get("id") not in recorded
    )


def edits(whole: Json) -> list[Json]:
    """Labels, which nothing discovers, and places that have been corrected."""
    recorded = _recorded(whole) or {}
    found = []
    for entry in _entries(whole):
        said: Json = {"labels": entry["labels"]} if entry.get("labels") else {}
        if groups := [group for group in entry.get("vfGroups", ()) if group.get("labels")]:
            said["vfGroups"] = groups
        if recorded.get(entry.get("id", ""), _place(entry)) != _place(entry):
            said["topology"] = entry.get("topology", {})
        if said and entry.get("type") in list(DeviceType):
            found.append(
                {key: entry[key] for key in ("type", "id", "minor") if key in entry} | said
            )
    return found


def has_edits(whole: Json) -> bool:
    is_added = any(_is_added(entry, _recorded(whole)) for entry in _entries(whole))
    return bool(is_added or edits(whole) or not fields.is_only_ours(whole))


def updated(live: Json, wanted: Json, as_discovered: Json) -> Json:
    """What `live` should hold. The others are our report, with the known edits and without."""
    before = {one.get("id"): one for one in _entries(live)}
    recorded = _recorded(live)
    edited = {edit.get("id"): edit for edit in edits(live)}
    entries = []
    for entry in _entries(wanted):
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

    metadata = fields.our_metadata(live, wanted, _OUR_KEYS)
    places = {entry["id"]: _place(entry) for entry in _entries(as_discovered)}
    metadata["annotations"][keys.DISCOVERED] = json.dumps(places, separators=(",", ":"))
    return {"metadata": metadata, "spec": {"devices": entries}}


def _untimed(entry: Json) -> list[Json]:
    return [{**one, "lastTransitionTime": ""} for one in entry.get("conditions", ())]
