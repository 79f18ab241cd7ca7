"""What each feature is doing now, for `doctor`, `explain` and the metrics."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from koordlet.api.device_types import DeviceType
from koordlet.model.manifests.objects import timestamp
from koordlet.model.node import NodeState
from koordlet.node.apply.journal import EntryKind, Journal
from koordlet.node.apply.network.applier import NetworkApplier
from koordlet.node.controllers.qos_controllers import QosControllers
from koordlet.qos.registry import PROTECTIONS

_LATELY = timedelta(minutes=1)


def actions_of(
    node: NodeState, journal: Journal, controllers: QosControllers, network_applier: NetworkApplier
) -> dict[str, str]:
    """Describe what each feature is doing.

    A feature acts while it has values in the kernel, but protection acts only while it limits batch
    work.
    """
    entries = journal.entries()
    values = Counter(
        entry.feature for entry in entries if entry.place in (EntryKind.FILE, EntryKind.TASKS)
    )
    actions = {
        feature: f"values set: {count}"
        for feature, count in values.items()
        if feature not in PROTECTIONS
    }
    if shaping := network_applier.asked_for:
        actions[shaping] = "shaping traffic"
    ledger = node.ledger.values()
    for kind in DeviceType:
        count = sum(any(grant.type is kind for grant in held.devices) for held in ledger)
        if count and kind.definition.gate:
            actions[kind.definition.gate] = f"pods with such devices: {count}"
    if count := sum(held.local for held in ledger):
        actions["LocalAllocation"] = f"pods allocated: {count}"
    since = timestamp(datetime.now(UTC) - _LATELY)
    for record in controllers.eviction.report():
        if record["time"] > since:
            actions[record["gate"]] = "{namespace}/{name}: {outcome}".format_map(record)
    return actions | {
        name: "; ".join(cuts) for name, cuts in controllers.protection.actions.items()
    }
