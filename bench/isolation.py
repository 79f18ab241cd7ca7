"""Real services' p99 beside batch work: alone, under the kubelet's defaults, the peer, and us.

Neither daemon has a policy. They are only told which of the host's work is batch.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench import figures, hooks, plot
from bench.rounds import Rounds
from lab.cluster.kube_api import KubeApi
from lab.cluster.kubelet import Kubelet, Workload
from lab.containerd import Containerd, Resources
from lab.koordlet import Koordlet
from lab.network import Outside
from lab.peer import Peer
from lab.process import run
from lab.workloads.colocation import CASES, DISK, Case, Outcome, Stage, keep_files_in_memory
from lab.workloads.services import Answer, Site

ALONE = "alone"
DEFAULTS = "kubelet"
PEER = "peer"
OURS = "ours"
_NAMES = {DEFAULTS: "The kubelet's defaults", PEER: "Go koordlet", OURS: "koordlet"}
_SERVICES = "nginx", "valkey"
_SITE_FILES = 16384  # 128 MiB
_BEFORE_S = 3  # of the services alone, before the batch work starts
_BUCKET_S = 0.1
_GAP_BUCKETS = 3
_RECOVERY_S = 4
# So that it has caught up with new pods before they are measured.
_PEERS_FLAGS = "--kubelet-sync-interval=1s", "--runtime-hooks-reconcile-interval=1s"


def seconds_to_recover(answers: Sequence[Answer], started_s: float, target_ms: float) -> float:
    """The longest spell over the target, in the first seconds of the batch work.

    A tenth of a second is over it if a tenth of its requests are. A spell spans gaps of 0.3 s.
    """
    buckets: dict[int, list[float]] = defaultdict(list)
    for one in answers:
        if 0 <= one.due_s - started_s < _RECOVERY_S:
            buckets[int((one.due_s - started_s) / _BUCKET_S)].append(one.took_ms)
    longest = 0
    first = 0
    last = -_GAP_BUCKETS - 2
    for n, times in sorted(buckets.items()):
        if figures.percentile(times, 90) > target_ms:
            first = first if n - last <= _GAP_BUCKETS + 1 else n
            last = n
            longest = max(longest, last - first + 1)
    return _BUCKET_S * longest


class Results:
    def __init__(self) -> None:
        self.tails = {service: Rounds() for service in _SERVICES}
        self.work = Rounds()
        self.busy = Rounds()
        self.recovery = Rounds()
        self.resting = Rounds()
        self._alone_ms: dict[str, float] = {}  # nginx's latest, by case

    def add(self, case: Case, arm: str, outcome: Outcome) -> None:
        p99_ms = {name: figures.percentile(outcome.latencies_ms(name), 99) for name in _SERVICES}
        work = {unit: round(amount, 2) for unit, amount in outcome.work.items()}
        print(
            f"{case.title}, {arm}:", {n: round(ms, 2) for n, ms in p99_ms.items()}, work, flush=True
        )
        for service, tail in p99_ms.items():
            self.tails[service].add(case.title, arm, tail)
        if arm == ALONE:
            self._alone_ms[case.title] = p99_ms["nginx"]
            return
        for unit, amount in outcome.work.items():
            self.work.add(f"{case.title}: {unit}", arm, amount)
        self.busy.add(case.title, arm, outcome.busy_percent)
        if arm == OURS and (alone_ms := self._alone_ms.get(case.title)):
            target_ms = alone_ms * (2 if DISK in case.harms else 1.1)
            took_s = seconds_to_recover(outcome.answers["nginx"], outcome.started_s, target_ms)
            self.recovery.add(case.title, arm, took_s)

    def show(self) -> None:
        for service, tails in self.tails.items():
            tails.show(
                f"{service.upper()}'S P99, MS", (DEFAULTS, ALONE), (PEER, ALONE), (OURS, ALONE)
            )
        self.work.show("WHAT BATCH WORK GOT")
        self.busy.show("THE NODE'S CPU IN USE, %")
        self.recovery.show("NGINX OVER ITS TARGET, S")
        self.resting.show("WITH THE SERVICES IDLE", (OURS, DEFAULTS))


@contextmanager
def governed_by(daemon: Koordlet | Peer | None, stage: Stage, *flags: str) -> Iterator[None]:
    if isinstance(daemon, Koordlet):
        hooks.renice(daemon.start(*flags), hooks.UNITS_NICE)
    elif daemon:
        daemon.start()
    if daemon:
        stage.run_as_a_unit(daemon.process.pid)
    yield
    if daemon:
        daemon.stop()
    if isinstance(daemon, Koordlet):
        daemon.report("reset")
    stage.kubelet.weigh_tiers()


@contextmanager
def write_limit(stage: Stage, disk: str, mib: int) -> Iterator[None]:
    """What an operator could have set by hand."""
    cgroups = stage.kubelet.node.cgroups

    def limit(cgroup: str) -> None:
        name = cgroups.pick("blkio.throttle.write_bps_device", "io.max")
        cgroups.write(cgroup, name, f"{disk} {cgroups.pick('', 'wbps=')}{mib << 20}")

    usual = stage.on_disk_job
    stage.on_disk_job = limit
    yield
    stage.on_disk_job = usual


def measure(options: argparse.Namespace) -> None:
    with (
        tempfile.TemporaryDirectory(dir=options.directory) as home,
        KubeApi() as api,
        Containerd("2", bridge=True) as node,
        Outside(node) as outside,
        Kubelet(api, node) as kubelet,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as ours,
        ExitStack() as stack,
    ):
        stage = Stage(kubelet, outside, Site(Path(home), _SITE_FILES))
        results = Results()
        kubelet.set_policy({"hostApplications": stage.host_applications(has_own_root=True)})
        # In the node's network it cannot reach the API server, so it has that as a file.
        spec = {"hostApplications": stage.host_applications()}
        ours.slo_file.write_text(json.dumps({"kind": "NodeSLO", "spec": spec}))
        ours.network = node.network
        flags = (
            f"--runtime-socket={node.cri_socket}",
            f"--log-level={'debug' if options.log else 'info'}",
        )
        daemons: dict[str, Koordlet | Peer | None] = {ALONE: None, DEFAULTS: None, OURS: ours}
        if options.peer:
            daemons[PEER] = stack.enter_context(
                Peer(options.peer, kubelet, node.nri_socket, *_PEERS_FLAGS)
            )
        daemons = {arm: daemon for arm, daemon in daemons.items() if arm in options.arms}
        # The peer takes a kubelet with no pods for a broken one.
        kubelet.run(Workload("idle", "LS", Resources(10)))
        device = run("findmnt", "-nvo", "SOURCE", "-T", home).strip()
        disk = run("lsblk", "--inverse", "-lno", "MAJ:MIN", device).split()[-1]
        ticks = figures.cpu_ticks()

        def take(case: Case, arm: str) -> None:
            """Only we have anything to learn, before the batch work and after it has begun."""
            before_s, settle_s = (_BEFORE_S, options.settle) if arm == OURS else (0.5, 1.5)
            with stage.serving(case, _SERVICES) as endpoints:
                batch = None if arm == ALONE else case
                outcome = stage.measure(batch, endpoints, (before_s, settle_s, options.seconds))
                results.add(case, arm, outcome)

        for _ in range(options.rounds):
            for case in map(CASES.__getitem__, options.cases):
                for arm, daemon in daemons.items():
                    with governed_by(daemon, stage, *flags):
                        take(case, arm)
                for mib in options.write_limits if case.harms == (DISK,) else ():
                    with write_limit(stage, disk, mib):
                        take(case, f"{mib} MiB/s")
            for arm in (DEFAULTS, OURS) if options.idle else ():
                with governed_by(daemons[arm], stage, *flags):
                    for unit, amount in stage.measure_at_rest(options.seconds).items():
                        results.resting.add(unit, arm, amount)
        if options.log:
            options.log.write_text(ours.log())
        print(f"{figures.machine()}; the hypervisor took {figures.stolen_percent(ticks):.0f}%")
        results.show()
        if options.plot:
            bars = {
                _NAMES[arm]: results.tails["nginx"].ratios(arm, ALONE)
                for arm in _NAMES
                if arm in daemons
            }
            plot.draw_bars(options.plot, bars, "nginx's p99 beside batch work, over its p99 alone")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, metavar="PATH", help="Koordinator's koordlet")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--arms", nargs="+", default=[ALONE, DEFAULTS, PEER, OURS])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="to measure each for")
    parser.add_argument(
        "--settle", type=float, default=10, help="seconds of batch work before that"
    )
    parser.add_argument("--write-limits", nargs="*", type=int, default=[40, 80, 160], metavar="MIB")
    parser.add_argument(
        "--idle",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also measure with the services idle",
    )
    parser.add_argument("--directory", default="/var/tmp", help="on a disk, for the files")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw nginx's p99s")
    parser.add_argument("--log", type=Path, metavar="FILE", help="keep our log, with each reading")
    keep_files_in_memory()
    figures.run(measure, parser.parse_args())
