"""An uplink's speed, and changes to its HTB classes.

pyroute2 is imported on use, because it takes 12 MiB and most nodes never need it.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from koordlet.api.bandwidth import Band, NetClass
from koordlet.host.net.links import TRUNK, burst_bytes, queue_bytes
from koordlet.model.controls import CLASS_IDS, HANDLE

_UNKNOWN_SPEED = 2**32 - 1


def link_speed(name: str) -> int:
    """Return a link's speed in bits a second, or 0 if its driver does not know."""
    from pyroute2.ethtool.ioctl import IoctlEthtool, NoSuchDevice, NotSupportedError

    with closing(IoctlEthtool(name)) as tool, suppress(OSError, NoSuchDevice, NotSupportedError):
        megabits = int(tool.get_link_settings().speed)
        return 0 if megabits == _UNKNOWN_SPEED else megabits * 10**6
    return 0


@contextmanager
def opened() -> Iterator["Htb"]:
    from pyroute2 import IPRoute, NetlinkError

    try:
        with IPRoute(groups=0) as route:
            yield Htb(route)
    except NetlinkError as error:
        raise OSError(error.code, str(error.args[-1])) from None


class Htb:
    def __init__(self, route: Any) -> None:
        self._route = route

    def add_root(self, index: int) -> None:
        """Make HTB the root qdisc. Until it has classes, it lets everything through."""
        self._route.tc("replace", "htb", index, HANDLE, default=CLASS_IDS[NetClass.L0] & 0xFFFF)

    def set_tree(self, index: int, total: int, bands: Mapping[NetClass, Band]) -> None:
        """Create or change classes.

        Queued packets stay, and so do classes that are not in `bands`.
        """
        self._set_class(index, TRUNK, HANDLE, Band(total, total), 0)
        for name, band in bands.items():
            self._set_class(index, CLASS_IDS[name], TRUNK, band, list(NetClass).index(name))
            self._set_leaf(index, CLASS_IDS[name], band.limit)

    def _set_class(self, index: int, id_: int, parent: int, band: Band, priority: int) -> None:
        rates = {"rate": f"{band.request}bit", "ceil": f"{band.limit}bit", "quantum": 65536}
        bursts = {"burst": burst_bytes(band.request), "cburst": burst_bytes(band.limit)}
        self._route.tc(
            "replace-class", "htb", index, id_, parent=parent, prio=priority, **rates, **bursts
        )

    def _set_leaf(self, index: int, id_: int, bits: int) -> None:
        """Give a class a short queue. The default would hold a thousand packets of up to 64 KiB."""
        from pyroute2 import NetlinkError
        from pyroute2.netlink.rtnl.tcmsg import plugins

        plugins.setdefault("bfifo", plugins["pfifo"])  # they take the same options
        handle = HANDLE + ((id_ & 0xFFFF) << 12)
        try:
            self._route.tc("replace", "fq_codel", index, handle, parent=id_)
        except NetlinkError:
            self._route.tc("replace", "bfifo", index, handle, parent=id_, limit=queue_bytes(bits))
