"""The demo's second half: a real nginx beside batch work that floods a disk and a link."""

import tempfile
from pathlib import Path

from koordlet.cli.output import printing
from lab.cluster.kubelet import StandaloneKubelet
from lab.containerd import Containerd
from lab.koordlet import Koordlet
from lab.network import Outside
from lab.workloads.colocation import DISK, INGRESS, Case, Outcome, Stage
from lab.workloads.services import Site

_FLOODS = Case("", "Burstable", (DISK, INGRESS))
_SITE_FILES = 1024
_ON_A_DISK = "/var/tmp"
_SECONDS = 4


def show() -> str:
    """Print the latencies and the cuts. Return what `koordlet why` says of nginx afterwards."""
    with (
        tempfile.TemporaryDirectory(dir=_ON_A_DISK) as home,
        Containerd(bridge=True) as node,
        Outside(node) as outside,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as koordlet,
    ):
        stage = Stage(StandaloneKubelet(node), outside, Site(Path(home), _SITE_FILES))
        with stage.serving(_FLOODS, ["nginx"]) as nginx:
            alone = stage.measure(None, nginx, (0, 0.5, _SECONDS))
            unprotected = stage.measure(_FLOODS, nginx, (0, 1, _SECONDS))
            koordlet.network = node.network
            stage.run_as_a_unit(koordlet.start().process.pid)
            protected = stage.measure(_FLOODS, nginx, (7, 8, _SECONDS))
        answer = koordlet.command("why", "default/nginx").stdout
        cuts = [line for line in koordlet.log().splitlines() if "batch work is held" in line]
    rows = (
        _row("alone", alone),
        _row("beside batch work, with the kubelet's defaults", unprotected),
        _row("beside batch work, with koordlet and no policy", protected),
    )
    printing.table(("NGINX", "P50 MS", "P99 MS", "WHAT BATCH WORK GOT"), rows)
    for line in cuts:
        printing.say(line[line.index("batch work") :])
    return answer


def _row(title: str, outcome: Outcome) -> tuple[str, ...]:
    took_ms = sorted(outcome.latencies_ms("nginx"))
    tails = (f"{took_ms[len(took_ms) * percent // 100]:.1f}" for percent in (50, 99))
    return title, *tails, ", ".join(f"{rate:.1f} {unit}" for unit, rate in outcome.work.items())
