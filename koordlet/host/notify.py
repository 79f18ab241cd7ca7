"""systemd's readiness and watchdog protocol. Outside a Type=notify unit, it does nothing."""

import asyncio
import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        abstract = "\0" + address[1:] if address.startswith("@") else address
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, suppress(OSError):
            link.sendto(state.encode(), socket.MSG_DONTWAIT, abstract)


async def feed_watchdog() -> None:
    """Runs on the event loop, so that systemd restarts a daemon whose loop has hung."""
    interval_us = os.environ.get("WATCHDOG_USEC", "")
    while interval_us.isdecimal() and int(interval_us):
        notify("WATCHDOG=1")
        await asyncio.sleep(int(interval_us) / 3e6)
