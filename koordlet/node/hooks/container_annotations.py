"""Annotations that we leave in a container's spec, and read back from the runtime.

They are stored by the same reply that they describe, so they survive whatever the journal and
the ledger miss: our death just after replying, or a damaged file.
"""

from collections.abc import Mapping
from contextlib import suppress

from koordlet.model.allocation import Allocation
from koordlet.model.controls import UNSET, Control, Value, Values
from koordlet.node.state import ledger

# A key for each control, because a runtime refuses two plugins that set the same annotation.
_REPLACED = "replaced.koordinator.sh/"
_ALLOCATION = "node.koordinator.sh/allocation"
BY_PROXY = "node.koordinator.sh/adjusted-by-proxy"
KEYS = (_ALLOCATION, BY_PROXY, *(_REPLACED + control for control in UNSET))


def for_reply(requested: Values, reply: Values, held: Allocation | None) -> dict[str, str]:
    notes = {
        _REPLACED + control: f"{requested.get(control, UNSET[control])} -> {value}"
        for control, value in reply.items()
    }
    return notes | ({_ALLOCATION: ledger.to_annotation(held)} if held else {})


def is_by_proxy(annotations: Mapping[str, str], pods: Mapping[str, str]) -> bool:
    return bool(_genuine(BY_PROXY, annotations, pods))


def allocation(annotations: Mapping[str, str], pods: Mapping[str, str]) -> Allocation | None:
    text = _genuine(_ALLOCATION, annotations, pods)
    return ledger.from_annotation(text) if text else None


def replaced(
    annotations: Mapping[str, str], pods: Mapping[str, str]
) -> dict[Control, tuple[Value, Value]]:
    """Return what was asked for and what we gave instead. `pods` are the pod's annotations."""
    found = {}
    for control in UNSET:
        if text := _genuine(_REPLACED + control, annotations, pods):
            with suppress(ValueError):
                asked, given = map(control.parse, text.split(" -> "))
                found[control] = asked, given
    return found


def _genuine(key: str, annotations: Mapping[str, str], pods: Mapping[str, str]) -> str:
    """Return a container's annotation, unless its pod has the same key.

    A runtime may copy a pod's annotations to its containers, and those are a tenant's.
    """
    return annotations[key] if key in annotations and key not in pods else ""
