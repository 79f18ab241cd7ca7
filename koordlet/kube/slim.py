"""The few fields that we use of each watched object. Pure.

Pods are large and change often. Cut down, most of their changes are no change at all.
"""

from collections.abc import Mapping
from typing import Any

from koordlet.api import keys
from koordlet.kube import device_object, fields
from koordlet.kube.client import Json
from koordlet.model.pod_metadata import our_annotations, our_labels


def _only(entries: Mapping[str, Any] | None, *names: str) -> Json:
    return {name: entries[name] for name in names if entries and name in entries}


def _ours(entries: Mapping[str, str] | None) -> Json:
    entries = entries or {}
    return {k: entries[k] for k in entries if keys.DOMAIN in k}


def _metadata(obj: Json) -> Json:
    return _only(obj["metadata"], "name", "namespace", "uid")


def pod(obj: Json) -> Json:
    meta = obj["metadata"]
    spec = obj["spec"]
    status = obj.get("status") or {}
    states = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    granted = {state["name"]: _granted(state) for state in states}

    def container(entry: Json) -> Json:
        resources = _only(entry.get("resources"), "requests", "limits", "claims")
        resources["requests"] = {**resources.get("requests", {}), **granted.get(entry["name"], {})}
        kept = {**_only(entry, "name", "restartPolicy"), "resources": resources}
        if keys.BLKIO_QOS in (meta.get("annotations") or ()):  # which may name a volume
            mounts = entry.get("volumeMounts", ())
            kept["volumeMounts"] = [_only(mount, "name", "mountPath") for mount in mounts]
        return kept

    owners = [
        _only(o, "kind", "uid") for o in meta.get("ownerReferences", ()) if o.get("controller")
    ]
    return {
        "metadata": {
            **_metadata(obj),
            **_only(meta, "deletionTimestamp"),
            "labels": our_labels(meta.get("labels") or {}),
            "annotations": our_annotations(meta.get("annotations") or {}),
            "ownerReferences": owners,
        },
        "spec": {
            **_only(spec, "resources", "overhead", "priority", "resourceClaims", "restartPolicy"),
            **{
                key: list(map(container, spec.get(key, ())))
                for key in ("initContainers", "containers")
            },
        },
        "status": _only(status, "phase", "resourceClaimStatuses", "extendedResourceClaimStatus"),
    }


def _granted(state: Json) -> Json:
    """Return a container's allocated requests. A resize counts once the kubelet has made room."""
    requests = state.get("allocatedResources") or (state.get("resources") or {}).get("requests")
    return _only(requests, keys.CPU, keys.MEMORY)


def node(obj: Json) -> Json:
    meta = obj["metadata"]
    notes = {"labels": meta.get("labels", {}), "annotations": _ours(meta.get("annotations"))}
    status = _only(obj.get("status"), "capacity", "allocatable")
    return {"metadata": {**_metadata(obj), **notes}, "status": status}


def config_map(obj: Json) -> Json:
    return {"metadata": _metadata(obj), "data": obj.get("data", {})}


def with_spec(obj: Json) -> Json:
    return {"metadata": _metadata(obj), "spec": obj.get("spec", {})}


def device(obj: Json) -> Json:
    """Keep only an operator's edits. The rest is our own report, and may be out of date."""
    meta = obj["metadata"]
    notes = {
        section: _only(meta.get(section), *fields.set_by_others(obj, section))
        for section in ("labels", "annotations")
    }
    return {
        "metadata": {**_metadata(obj), **notes},
        "spec": {"devices": device_object.edits(obj)},
    }
