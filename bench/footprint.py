"""The daemon's CPU and memory while it samples each second and is scraped like any target."""

import gzip
import http.client
import os
import re
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bench import figures
from bench.floor.launcher import Floor
from lab.koordlet import Koordlet
from lab.namespaces import within
from lab.peer import Peer

Measured = Koordlet | Peer | Floor

HEADINGS = ("MILLICORES", "IN THE KERNEL", "PEAK RSS MIB", "SERIES", "SCRAPE MS", "STOLEN %")
WARM_UP_S = 15  # every collector has had its first turn
SCRAPE_INTERVAL_S = 15


class Cost(NamedTuple):
    millicores: float
    in_kernel: float
    peak_rss_mib: float
    series: int
    scrape_ms: float
    stolen_percent: float

    def cells(self) -> tuple[str, ...]:
        """Under HEADINGS."""
        return tuple(f"{number:.0f}" for number in self)


def scrape(port: int) -> bytes:
    """Compressed, as Prometheus asks for it."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as link:
        link.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
        return link.getresponse().read()


def _cpu_s(pid: int) -> tuple[float, float]:
    """In user space and in the kernel, over all of its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, kernel = (int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in fields[11:13])
    return user, kernel


def peak_rss_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def count_series(scrape: str) -> int:
    return sum(not line.startswith("#") for line in scrape.splitlines())


def measure(daemon: Measured, seconds: int) -> Cost:
    """Everything that the process does counts: its pass that repairs drift too."""
    time.sleep(WARM_UP_S)
    network = daemon.network if isinstance(daemon, Koordlet) else None
    pid = daemon.process.pid
    scrapes_ms = []
    body = b""
    before = _cpu_s(pid)
    started = time.monotonic()
    ticks = figures.cpu_ticks()
    for _ in range(max(seconds // SCRAPE_INTERVAL_S, 1)):
        asked = time.monotonic()
        body = within(network, scrape, daemon.port)
        scrapes_ms.append((time.monotonic() - asked) * 1000)
        time.sleep(max(asked + SCRAPE_INTERVAL_S - time.monotonic(), 0))
    elapsed_s = time.monotonic() - started
    user, kernel = (1000 * (a - b) / elapsed_s for a, b in zip(_cpu_s(pid), before, strict=True))
    series = count_series(gzip.decompress(body).decode())
    found = user + kernel, kernel, peak_rss_mib(pid), series, figures.percentile(scrapes_ms, 50)
    return Cost(*found, figures.stolen_percent(ticks))
