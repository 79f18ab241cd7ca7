"""The NodeResourceTopology, whose zones we share with koord-manager. Pure."""

from collections.abc import Mapping

from koordlet.api import keys
from koordlet.api.quantity import format_amount
from koordlet.kube import fields
from koordlet.kube.client import Json

_OUR_KEYS = (
    keys.CPU_BASIC_INFO,
    keys.SHARED_POOLS,
    keys.BE_SHARED_POOLS,
    keys.POD_CPU_ALLOCS,
    keys.NODE_RESERVATION,
    keys.SYSTEM_QOS_RESOURCE,
)
_BATCH = (keys.BATCH_CPU, keys.BATCH_MEMORY)
_FIGURES = ("capacity", "allocatable", "available")

Batch = Mapping[int, Mapping[str, int]]  # by NUMA node


def updated(live: Json, wanted: Json, batch: Batch | None) -> Json:
    """Return what `live` should hold. If `batch` is None, its Batch entries are left alone."""

    def is_ours(name: str) -> bool:
        is_batch = batch is not None and name in _BATCH
        return is_batch or name in (keys.CPU, keys.MEMORY) or name.startswith(keys.HUGEPAGES)

    before = {zone["name"]: zone for zone in live.get("zones", ())}
    zones = []
    for zone in wanted["zones"]:
        old = before.pop(zone["name"], {})
        amounts = (batch or {}).get(int(zone["name"].removeprefix("node-")), {})
        resources = [
            *zone["resources"],
            *(
                {"name": k, **dict.fromkeys(_FIGURES, format_amount(k, n))}
                for k, n in amounts.items()
            ),
            *(entry for entry in old.get("resources", ()) if not is_ours(entry["name"])),
        ]
        # In koord-manager's order, so that neither has the other's work to redo.
        zones.append(
            old | zone | {"resources": sorted(resources, key=lambda resource: resource["name"])}
        )
    zones += (zone for zone in before.values() if zone.get("type") != "Node")
    metadata = fields.our_metadata(live, wanted, _OUR_KEYS)
    return {"metadata": metadata, "topologyPolicies": wanted["topologyPolicies"], "zones": zones}
