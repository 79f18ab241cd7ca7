"""What each feature is doing now, for `doctor`, `explain` and the metrics."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from koordlet.engine.engine import Engine
from koordlet.engine.governors.governors import Governors
from koordlet.engine.journal import Place
from koordlet.engine.network.shaper import Shaper
from koordlet.model.feature import Feature
from koordlet.model.objects import timestamp
from koordlet.qos.protection import scope

_LATELY = timedelta(minutes=1)


def actions_of(engine: Engine, governors: Governors, shaper: Shaper) -> dict[str, str]:
    """A feature acts while it has values in the kernel. Protection acts only while it cuts."""
    entries = engine.writer.journal.entries()
    values = Counter(one.feature for one in entries if one.place in (Place.FILE, Place.TASKS))
    actions = {
        feature: f"values set: {count}"
        for feature, count in values.items()
        if feature not in scope.FEATURES
    }
    if shaping := shaper.asked_for:
        actions[shaping] = "shaping traffic"
    ledger = engine.node.ledger.values()
    for feature, kind in ((Feature.GPU, "gpu"), (Feature.RDMA, "rdma")):
        if count := sum(any(grant.type == kind for grant in one.devices) for one in ledger):
            actions[feature] = f"pods with such devices: {count}"
    if count := sum(one.local for one in ledger):
        actions["LocalAllocation"] = f"pods allocated: {count}"
    since = timestamp(datetime.now(UTC) - _LATELY)
    for record in governors.evictor.report():
        if record["time"] > since:
            actions[record["gate"]] = "{namespace}/{name}: {outcome}".format_map(record)
    return actions | {name: "; ".join(cuts) for name, cuts in governors.protector.actions.items()}
