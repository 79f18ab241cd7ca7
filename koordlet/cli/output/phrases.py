"""Allocations, injections and amounts in words, from the JSON that commands share."""

from collections.abc import Mapping
from typing import Any

from koordlet.api import keys


def pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())


def results(report: Mapping[str, Any]) -> str:
    status = report["resourceStatus"]
    parts = [f"CPUs {status['cpuset']}"] if "cpuset" in status else []
    for share in status.get("numaNodeResources", ()):
        amounts = (f"{n.rpartition('/')[2]} {amount}" for n, amount in share["resources"].items())
        parts.append(f"NUMA node {share['node']} ({', '.join(amounts)})")
    for kind, entries in report["deviceAllocated"].items():
        parts.append(f"{kind.upper()} {', '.join(map(_device, entries))}")
    return "; ".join(parts)


def _device(entry: Mapping[str, Any]) -> str:
    shares = (entry["resources"].get(name) for name in (keys.GPU_RATIO, *keys.GENERIC_DEVICES))
    share = next(filter(None, shares), "100")
    notes = [] if share == "100" else [f"{share}%"]
    notes += (f"VF {vf['busID']}" for vf in entry.get("extension", {}).get("vfs", ()))
    return f"{entry['minor']} ({', '.join(notes)})" if notes else str(entry["minor"])


def claim(entry: Mapping[str, Any]) -> str:
    return f"ResourceClaim {entry['name']} has {', '.join(entry['devices'])} of {entry['driver']}"


def injection(given: Mapping[str, Any]) -> str:
    mounts = [f"mount {mount['destination']}" for mount in given["mounts"]]
    return ", ".join(
        filter(None, (pairs(given["env"]), *given["devices"], *mounts, *given["cdiDevices"]))
    )


def eviction(record: Mapping[str, str]) -> str:
    return "{time} {namespace}/{name}: {outcome} ({gate}: {reason})".format_map(record)


def cores(amount: float) -> str:
    return f"{amount * 1000:.0f}m"


def printable(text: str) -> str:
    """Escape control characters.

    A tenant chooses names, and must not be able to control a terminal.
    """
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )
