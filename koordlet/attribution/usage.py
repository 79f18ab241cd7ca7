"""How much of a disk or a link each workload took, from counters that do not quite say."""

from collections.abc import Mapping
from typing import NamedTuple

from koordlet.model.blame import THE_SYSTEM
from koordlet.model.sample import DiskIo

_BYTES_AN_IO = 16 << 10  # about what an SSD moves in the time that it spends on each request
_BACKLOG_KEPT = 0.8  # of each window's. The kernel merges requests, so some is never done.
_COUNTERS_AGREE = 1.2  # A pod's and a NIC's are read a moment apart.


def disk_cost(io: DiskIo) -> float:
    """Return the work that some I/O is for a disk, in bytes."""
    requests = (io.reads or 0) + (io.writes or 0)
    return (io.read_bytes or 0) + (io.written_bytes or 0) + _BYTES_AN_IO * requests


class DiskShares(NamedTuple):
    costs: dict[str, float]  # by title
    unexplained: float
    backlog: dict[str, float]  # what each has asked for, and the disk has yet to do


def on_the_disk(
    asked: Mapping[str, float], backlog: Mapping[str, float], done: float
) -> DiskShares:
    """Divide what a disk did in a window among those who asked for it, now or earlier.

    A cgroup's I/O is counted as it is queued, and writeback queues seconds of it at once. So what
    the disk does beyond this window's requests is first taken to be their backlog.
    """
    total = sum(asked.values())
    spare = max(done - total, 0)
    owed = sum(backlog.values())
    caught_up = min(spare / owed, 1) if owed else 0
    put_off = max(total - done, 0) / total if total else 0
    costs = {}
    left = {}
    for title in asked.keys() | backlog.keys():
        earlier = backlog.get(title, 0)
        costs[title] = asked.get(title, 0) + caught_up * earlier
        left[title] = _BACKLOG_KEPT * (1 - caught_up) * earlier + put_off * asked.get(title, 0)
    still_owed = {title: cost for title, cost in left.items() if cost > _BYTES_AN_IO}
    return DiskShares(costs, spare - caught_up * owed, still_owed)


def on_the_link(rates: Mapping[str, float], link_rate: float) -> dict[str, float]:
    """Return each workload's part of one direction of the node's links.

    A pod's counters include its traffic within the node. One that moves more than the links carry
    has such traffic, and is taken to have on the links only what the others leave unexplained.
    """
    parts = {title: rate for title, rate in rates.items() if rate <= _COUNTERS_AGREE * link_rate}
    unexplained = max(link_rate - sum(parts.values()), 0)
    local = [title for title in rates if title not in parts] or [THE_SYSTEM]
    return parts | dict.fromkeys(local, unexplained / len(local))
