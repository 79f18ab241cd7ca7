"""The command line. Each command imports what it needs, so that the daemon carries nothing else."""

import functools
import io
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click

from koordlet.api.duration import parse_duration
from koordlet.api.errors import InputError, RefusedError
from koordlet.cli.output.phrases import printable
from koordlet.settings import go_flags, settings
from koordlet.settings.settings import FLAGS, Settings
from koordlet.settings.values import parse_switch

Command = Callable[..., None]
_DEFAULT_CONFIG = Path("/etc/koordlet/config.yaml")

_FILES_HELP = "Pods, workloads and objects about the node; a directory; or - for standard input."
_ALLOCATION_FLAGS = ("min-shared-cpus", "numa-scoring", "numa-weights", "device-scoring")
_CLUSTER_ROLE_FLAGS = {"extender-addr", "webhook-addr", "cluster-role-name", "lease-duration"}
_CLUSTER_ROLE_FLAGS |= {"descheduler-config", "yarn-resource-managers", "yarn-user"}

_output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="How to print."
)


def _with_settings(*shown: str) -> Callable[[Command], Command]:
    """Give a command every flag, so that one line serves all. Its help lists those in `shown`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(config: Path | None, **arguments: Any) -> None:
            values = {flag: arguments.pop(flag.replace("-", "_")) for flag in FLAGS}
            flags = {flag: str(value) for flag, value in values.items() if value is not None}
            config = config or (_DEFAULT_CONFIG if _DEFAULT_CONFIG.exists() else None)
            loaded, warnings = settings.load(flags, config)
            if command.__name__ == "run":
                arguments["warnings"] = warnings
            else:
                click.echo("".join(f"koordlet: {one}\n" for one in warnings), err=True, nl=False)
            command(loaded, **arguments)

        for flag, about in reversed(FLAGS.items()):
            is_switch = about["parse"] is parse_switch
            default = f" [{about['default']}]" if about["default"] and not is_switch else ""
            click.option(
                f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
                default=None,
                metavar=about["metavar"] or None,
                help=about["meaning"] + default,
                hidden=bool(shown) and flag not in shown,
            )(wrapper)
        return click.option(
            "--config",
            type=Path,
            envvar="KOORDLET_CONFIG",
            metavar="FILE",
            help=f"YAML with any of the flags as keys. [{_DEFAULT_CONFIG}, if it exists]",
        )(wrapper)

    return decorate


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="koordlet", prog_name="koordlet")
def cli() -> None:
    """Lets latency-sensitive services and batch jobs share a Linux node safely."""


@cli.command()
@_with_settings()
@click.pass_obj
def run(ignored: list[str], given: Settings, warnings: list[str]) -> None:
    """Run the daemon. Each flag is also a KOORDLET_* variable."""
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
@_output_option
@_with_settings("state-dir", "nri-socket", "runtime-socket", "slo-file", "kubelet-cgroup-root")
def doctor(given: Settings, output: str) -> None:
    """Show what is enforced on this host, how, and how to get the rest."""
    from koordlet.cli import doctor

    _print(doctor.examine(given), output, doctor.show)


@cli.command()
@click.argument("pod", metavar="NAMESPACE/POD")
@_output_option
@_with_settings("state-dir")
def explain(given: Settings, pod: str, output: str) -> None:
    """Show each of a pod's settings: wanted, read back, by which feature, and why.

    It also takes a host application's name, or "host" for what is set outside all of them.
    """
    from koordlet.cli import explain
    from koordlet.node.daemon import control_socket

    _print(control_socket.ask(given.state_dir, "/explain", pod=pod), output, explain.show)


@cli.command()
@click.option("--once", is_flag=True, help="Print it once, as happens outside a terminal.")
@click.option("--sort", default="cpu", metavar="COLUMN", help="Such as name, memory or cpi. [cpu]")
@click.option("--interval", default="2s", metavar="DURATION", help="Between refreshes. [2s]")
@_output_option
@_with_settings("state-dir")
def top(given: Settings, once: bool, sort: str, interval: str, output: str) -> None:
    """Show what each pod uses and suffers, live."""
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
@click.option("-f", "--filename", "files", multiple=True, metavar="FILE", help=_FILES_HELP)
@click.argument("more_files", nargs=-1, metavar="")
@click.option("--cgroup-version", type=click.Choice([1, 2]), help="Whose file names to show.")
@_output_option
@_with_settings(*_ALLOCATION_FLAGS, "scheduler-config")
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
        report = one_node.simulate(read, inputs.node_of(read, given, cgroup_version))
        _print(report, output, one_node.show)
    if not all(one["admitted"] for one in (*report["pods"], *report.get("reservations", ()))):
        sys.exit(1)


@cli.command()
@click.option("-f", "--filename", "files", multiple=True, metavar="FILE", help="A described node.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "yaml", "json"]),
    default="text",
    help="How to print.",
)
@_with_settings("sys-root-dir", "nvidia-driver-root", "xpu-device-infos-dir", "node-name")
def topology(given: Settings, files: tuple[str, ...], output: str) -> None:
    """Show this machine's CPUs, memory and devices. `plan` takes the YAML as a described node."""
    from koordlet.cli import topology
    from koordlet.cli.planning import inputs

    read = inputs.read_files(files)
    node = inputs.node_of(read, given)
    described = (manifest.name for _, manifest in read.about_node.values())
    topology.present(node, given.node_name or next(described, "") or given.name_of_node, output)


@cli.command()
@click.argument("name", required=False, default="")
@_output_option
@_with_settings("kubeconfig")
def quota(given: Settings, name: str, output: str) -> None:
    """Show the cluster's quota trees, or the one below NAME: min, max, runtime and use."""
    from koordlet.cli import quota

    _print(quota.fetch(given, name), output, quota.show)


@cli.command()
@click.option("--every-node", is_flag=True, help="Withdraw what all the daemons published.")
@click.option("--cron-job", default="", hidden=True)  # the chart's, which is removed at the end
@_output_option
@_with_settings("state-dir", "kubeconfig", "namespace", "cluster-role")
def reset(given: Settings, every_node: bool, cron_job: str, output: str) -> None:
    """With the daemon stopped, put back everything that it changed.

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
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        ignored: list[str] = []
        if words[:1] == ["run"]:
            words[1:], ignored = go_flags.translate(words[1:])
        cli.main(words or ["--help"], "koordlet", standalone_mode=False, obj=ignored)
    except click.UsageError as error:
        _fail(2, error.format_message())
    except InputError as error:
        _fail(2, str(error))
    except RefusedError as error:
        _fail(1, str(error))
    except click.Abort:
        sys.exit(130)
    sys.exit(0)


def _fail(status: int, message: str) -> NoReturn:
    lines = map(printable, message.split("\n"))
    click.echo("koordlet: " + "\n".join(lines), err=True)
    sys.exit(status)
