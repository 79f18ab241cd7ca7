"""systemd's readiness and watchdog protocol. Outside a Type=notify unit, it does nothing."""

import os
import socket
from contextlib import suppress

from koordlet.control.supervisor import Supervisor


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        abstract = "\0" + address[1:] if address.startswith("@") else address
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, suppress(OSError):
            link.sendto(state.encode(), socket.MSG_DONTWAIT, abstract)


def feed_watchdog(supervisor: Supervisor) -> None:
    """Ping from the event loop, so that systemd restarts a daemon whose loop has hung."""

    async def ping() -> None:
        notify("WATCHDOG=1")

    timeout_us = os.environ.get("WATCHDOG_USEC", "")
    if timeout_us.isdecimal() and int(timeout_us):
        supervisor.periodic("systemd-watchdog", int(timeout_us) / 3e6, ping)
