"""resctrl's monitoring: how much last-level cache and memory bandwidth each group takes."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from koordlet.host.files import read_number, read_text
from koordlet.host.resctrl import DEFAULT_GROUP

OCCUPANCY = "llc_occupancy"
BANDWIDTHS = ("mbm_local_bytes", "mbm_total_bytes")
_DOMAIN = re.compile(r"mon_L3_(\d+)")


class ResctrlSample(NamedTuple):
    at_s: float
    values: Mapping[tuple[str, int], int]  # by event and cache id


def obstacle(mount: Path) -> tuple[str, str] | None:
    """Return why nothing can be read, and the remedy."""
    if not os.path.isdir(mount):
        return f"the CPU or the kernel has no resctrl: there is no {mount}", ""
    if not os.path.isdir(mount / "info"):
        return "resctrl is not mounted", f"mount -t resctrl resctrl {mount}"
    if not (read_text(mount / "info/L3_MON/mon_features") or ""):
        return "this CPU does not monitor its caches", ""
    return None


def groups(mount: Path) -> set[str]:
    try:
        return {DEFAULT_GROUP, *os.listdir(mount)}
    except OSError:
        return set()


def read_group(mount: Path, group: str) -> ResctrlSample:
    """Read a group's counters.

    Cache ids have gaps, and a counter that is not in place reads "Unavailable" or "Error".
    """
    data = mount / group / "mon_data"
    values = {}
    try:
        domains = [match for name in os.listdir(data) if (match := _DOMAIN.fullmatch(name))]
    except OSError:
        domains = []
    for domain in domains:
        for event in (OCCUPANCY, *BANDWIDTHS):
            if (value := read_number(f"{data}/{domain[0]}/{event}")) is not None:
                values[event, int(domain[1])] = value
    return ResctrlSample(time.monotonic(), values)
