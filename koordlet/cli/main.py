"""The commands. Each imports what it needs when it runs, so the daemon loads nothing else."""

import functools
import io
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from koordlet.api.duration import parse_duration
from koordlet.api.errors import InputError, RefusedError
from koordlet.cli.help import Commands
from koordlet.cli.options import files_option, output_option, since_option, with_settings
from koordlet.cli.output.phrases import printable
from koordlet.settings import go_flags
from koordlet.settings.settings import Settings

_FILES_HELP = "A file or directory of pods, workloads and node objects, or - for standard input."
_ALLOCATION_FLAGS = ("min-shared-cpus", "numa-scoring", "numa-weights", "device-scoring")
_CLUSTER_ROLE_FLAGS = {"extender-addr", "webhook-addr", "cluster-role-name", "lease-duration"}
_CLUSTER_ROLE_FLAGS |= {"descheduler-config", "yarn-resource-managers", "yarn-user"}
CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


@click.group(
    cls=Commands,
    context_settings=CONTEXT_SETTINGS,
    epilog="For a command's flags, run `koordlet COMMAND --help`.",
)
@click.version_option(package_name="koordlet", prog_name="koordlet")
def cli() -> None:
    """Lets latency-sensitive services and batch jobs share a Linux node safely."""


@cli.command()
@with_settings()
@click.pass_obj
def run(ignored: list[str], given: Settings, warnings: list[str]) -> None:
    """Run the node daemon, or with --cluster-role the cluster role.

    Each flag is also a KOORDLET_* environment variable, and a key of the --config file.
    """
    if ignored:
        warnings.append(f"these flags have no effect here: --{', --'.join(ignored)}")
    if given.cluster_role:
        from koordlet.cli import cluster_role

        cluster_role.run(given, warnings)
    else:
        from koordlet.node.daemon import run as daemon

        if idle := sorted(given.given & _CLUSTER_ROLE_FLAGS):
            warnings.append(f"without --cluster-role, these have no effect: --{', --'.join(idle)}")
        daemon.run(given, warnings)


@cli.command()
@output_option("text", "json")
@with_settings("state-dir", "nri-socket", "runtime-socket", "slo-file", "kubelet-cgroup-root")
def doctor(given: Settings, output: str) -> None:
    """Show which features work on this host, and how to get the others."""
    from koordlet.cli import doctor

    _print(doctor.examine(given), output, doctor.show)


@cli.command()
@click.argument("pod", metavar="NAMESPACE/POD")
@output_option("text", "json")
@with_settings("state-dir")
def explain(given: Settings, pod: str, output: str) -> None:
    """Show what koordlet has set on a pod, and why.

    Each setting has the wanted value, the value read back from the kernel, and the feature that
    set it. In place of a pod, give a host application's name, or "host" for the node's settings.
    """
    from koordlet.cli import explain
    from koordlet.node.daemon import control_socket

    _print(control_socket.ask(given.state_dir, "/explain", pod=pod), output, explain.show)


@cli.command()
@click.argument("pod", metavar="NAMESPACE/POD")
@since_option("10m")
@output_option("text", "json")
@with_settings("state-dir", "kubeconfig", "scheduler-config")
def why(given: Settings, pod: str, since: str, output: str) -> None:
    """Say what slowed a pod, or what keeps it pending.

    It names the neighbour, the pod's own limit or the system, and says what koordlet did about it.
    In place of a pod, give a host application's name.
    """
    from koordlet.cli import why

    _print(why.fetch(given, pod, since), output, why.show)


@cli.command()
@click.argument("pod", metavar="[NAMESPACE/POD]", default="")
@since_option("1h")
@output_option("text", "json")
@with_settings("state-dir")
def log(given: Settings, pod: str, since: str, output: str) -> None:
    """List each allocation, cut, eviction and repair, with its reason."""
    from koordlet.cli import history

    _print(history.ask(given, "/log", pod, since), output, history.show_log)


@cli.command()
@output_option("text", "json")
@with_settings("kubeconfig", "state-dir")
def status(given: Settings, output: str) -> None:
    """Show the capacity gained, services' health and the GPUs, for the cluster and by node.

    With no cluster to ask, it shows this node.
    """
    from koordlet.cli.fleet import status

    _print(status.fetch(given), output, status.show)


@cli.command()
@click.option("--once", is_flag=True, help="Print the table once, as it is outside a terminal.")
@click.option(
    "--sort",
    default="cpu",
    metavar="COLUMN",
    help="The column to sort by, such as name, memory or cpi. [default: cpu]",
)
@click.option(
    "--interval", default="2s", metavar="DURATION", help="The time between refreshes. [default: 2s]"
)
@output_option("text", "json")
@with_settings("state-dir")
def top(given: Settings, once: bool, sort: str, interval: str, output: str) -> None:
    """Show each pod's resource use, throttling and pressure in a live table."""
    from koordlet.cli import top

    by = top.check_column(sort)
    try:
        interval_s = parse_duration(interval)
    except InputError as error:
        raise InputError(f"--interval: {error}") from None
    if once or output == "json" or not (sys.stdin.isatty() and sys.stdout.isatty()):
        _print(top.fetch(given.state_dir, by), output, functools.partial(top.show, by=by))
    else:
        top.follow(given.state_dir, by, interval_s)


@cli.command()
@files_option(_FILES_HELP)
@click.argument("more_files", nargs=-1, metavar="")
@click.option(
    "--cgroup-version",
    type=click.Choice([1, 2]),
    help="The cgroup version whose file names to show.",
)
@output_option("text", "json")
@with_settings(*_ALLOCATION_FLAGS, "scheduler-config")
def plan(
    given: Settings,
    files: tuple[str, ...],
    more_files: tuple[str, ...],
    cgroup_version: int | None,
    output: str,
) -> None:
    """Show what would happen to pods on this machine, or on a described node.

    Given several nodes, it shows where each pod would go, and why not to the others.
    """
    from koordlet.cli.planning import inputs, one_node

    if not files + more_files:
        raise InputError("plan needs -f FILE, with some pods in it")
    read = inputs.read_files(files + more_files)
    if read.is_for_a_cluster or "scheduler-config" in given.given:
        from koordlet.cli.planning import many_nodes

        report = many_nodes.simulate(read, given)
        _print(report, output, many_nodes.show)
    else:
        report = one_node.simulate(
            read, inputs.node_of(read, given, cgroup_version), given.name_of_node
        )
        _print(report, output, one_node.show)
    if not all(one["admitted"] for one in (*report["pods"], *report.get("reservations", ()))):
        sys.exit(1)


@cli.command()
@files_option("Show the node that this file describes, instead of this machine.")
@output_option("text", "yaml", "json")
@with_settings("sys-root-dir", "nvidia-driver-root", "xpu-device-infos-dir", "node-name")
def topology(given: Settings, files: tuple[str, ...], output: str) -> None:
    """Show this machine's CPUs, memory and devices.

    With -o yaml, it prints a description of the node that `plan` takes.
    """
    from koordlet.cli import topology
    from koordlet.cli.planning import inputs

    read = inputs.read_files(files)
    node = inputs.node_of(read, given)
    described = (manifest.name for _, manifest in read.about_node.values())
    topology.present(node, given.node_name or next(described, "") or given.name_of_node, output)


@cli.command()
@click.argument("name", required=False, default="")
@output_option("text", "json")
@with_settings("kubeconfig")
def quota(given: Settings, name: str, output: str) -> None:
    """Show each elastic quota's min, max, runtime and use.

    It shows every quota tree of the cluster, or only the tree below NAME.
    """
    from koordlet.cli.fleet import quota

    _print(quota.fetch(given, name), output, quota.show)


@cli.command()
@click.option(
    "--every-node",
    is_flag=True,
    help="Withdraw what all the daemons have published in the API server.",
)
@click.option("--cron-job", default="", hidden=True)  # the chart's, to delete when done
@output_option("text", "json")
@with_settings("state-dir", "kubeconfig", "namespace", "cluster-role")
def reset(given: Settings, every_node: bool, cron_job: str, output: str) -> None:
    """Undo everything that the daemon has changed. Stop the daemon first.

    With --cluster-role or --every-node, it cleans up the API server instead, and touches no node.
    """
    if given.cluster_role or every_node:
        from koordlet.cli import reset_cluster

        removed = reset_cluster.undo(given, every_node=every_node, cron_job=cron_job)
        _print(removed, output, reset_cluster.show)
        return
    from koordlet.cli import reset

    report = reset.undo(given)
    _print(report, output, reset.show)
    if failed := len(report["failed"]):
        raise RefusedError(f"{failed} values could not be restored; they stay in the journal")
    if report["mayRemain"]:
        raise RefusedError("\n".join(report["mayRemain"]))


def _print(report: dict[str, Any], output: str, show: Callable[[dict[str, Any]], None]) -> None:
    if output == "json":
        click.echo(json.dumps(report, indent=2))
    else:
        show(report)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words and words[0].startswith("-") and words[0] not in ("-h", "--help", "--version"):
        words.insert(0, "run")  # as in Koordinator's DaemonSet
    with exiting():
        ignored: list[str] = []
        if words[:1] == ["run"]:
            words[1:], ignored = go_flags.translate(words[1:])
        cli.main(words or ["--help"], "koordlet", standalone_mode=False, obj=ignored)
    sys.exit(0)


@contextmanager
def exiting() -> Iterator[None]:
    """Turn an expected error into its message and its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except click.UsageError as error:
        _fail(2, error.format_message())
    except InputError as error:
        _fail(2, str(error))
    except RefusedError as error:
        _fail(1, str(error))
    except click.Abort:
        sys.exit(130)


def _fail(status: int, message: str) -> NoReturn:
    lines = map(printable, message.split("\n"))
    click.echo("koordlet: " + "\n".join(lines), err=True)
    sys.exit(status)
