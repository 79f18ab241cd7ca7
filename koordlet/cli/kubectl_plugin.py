"""`kubectl koordlet`: the commands from a laptop.

One that is about a pod or a node runs in that node's daemon pod, through `kubectl exec`. One that
is about the cluster runs here. Either way it has only the user's own rights.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import click

from koordlet.api.errors import InputError, RefusedError, quote
from koordlet.cli import main as commands
from koordlet.cli.help import Commands
from koordlet.cli.options import Decorator, output_option, since_option
from koordlet.model.action import HOST
from koordlet.model.applications import PREFIX

Json = dict[str, Any]

_USUAL_NAMESPACE = "koordinator-system"
_DAEMON_LABELS = "app.kubernetes.io/name=koordlet,app.kubernetes.io/component=daemon"
_CONTAINER = "koordlet"
_NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")
_FORBIDDEN = re.compile(r'cannot (\w+) resource "([^"]+)"(?:.* in the namespace "([^"]+)")?')
_EXIT_NOTE = re.compile(r"command terminated with exit code \d+\n?")
_TIMEOUT = "--request-timeout=30s"


class _NotFoundError(RefusedError):
    pass


@dataclass(frozen=True, slots=True)
class Kubectl:
    flags: tuple[str, ...]  # those that choose the cluster, the user and the namespace

    def output(self, *words: str) -> str:
        done = self.run(*words, stdout=subprocess.PIPE)
        if done.returncode:
            raise _error_from(done.stderr)
        return done.stdout

    def get(self, *words: str) -> Json:
        return dict(json.loads(self.output("get", *words, "--output=json", _TIMEOUT)))

    def run(self, *words: str, stdout: int | None = None) -> "subprocess.CompletedProcess[str]":
        argv = ["kubectl", *self.flags, *words]
        try:
            return subprocess.run(
                argv, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False
            )
        except FileNotFoundError:
            raise RefusedError("kubectl is not on PATH") from None

    @contextmanager
    def kubeconfig(self) -> Iterator[str]:
        """Yield a private file with only the chosen context, however kubectl finds that."""
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            file.write(self.output("config", "view", "--minify", "--flatten"))
            file.flush()
            yield file.name


def _error_from(text: str) -> RefusedError:
    last_line = text.strip().rpartition("\n")[2]
    if found := _FORBIDDEN.search(text):
        verb, resource, namespace = found.groups()
        place = f"in the namespace {namespace}" if namespace else "across the cluster"
        return RefusedError(f"you lack the permission to {verb} {resource} {place}")
    if "(NotFound)" in last_line:
        return _NotFoundError(last_line.partition(": ")[2])
    return RefusedError(f"kubectl failed: {last_line}")


# --- Finding the daemon ---


def _find_pod(kubectl: Kubectl, name: str) -> Json:
    namespace, _, short_name = name.rpartition("/")
    if not all(map(_NAME.fullmatch, filter(None, (namespace, short_name or "?")))):
        raise InputError(f"expected NAMESPACE/POD, got {quote(name)}")
    try:
        return kubectl.get("pod", short_name, *([f"--namespace={namespace}"] if namespace else []))
    except _NotFoundError:
        hint = "for a deleted pod or a host application, name its node with --node"
        raise RefusedError(f"there is no pod {name}; {hint}") from None


def _find_daemon(kubectl: Kubectl, node: str, namespace: str | None) -> Json:
    """Return the daemon's pod on a node. With no node, the cluster must have only one."""
    selectors = [f"--selector={_DAEMON_LABELS}"]
    selectors += [f"--field-selector=spec.nodeName={node}"] if node else []
    pods = kubectl.get("pods", f"--namespace={namespace or _USUAL_NAMESPACE}", *selectors)["items"]
    if not (pods or namespace):
        # Any tenant can copy the labels, but one who can have the host's processes is root anyway.
        anywhere = kubectl.get("pods", "--all-namespaces", *selectors)["items"]
        pods = [pod for pod in anywhere if pod["spec"].get("hostPID")]
    if not pods:
        place = f"on the node {node}" if node else "in this cluster"
        raise RefusedError(f"there is no koordlet daemon pod {place}")
    if len({pod["spec"].get("nodeName") for pod in pods}) > 1:
        raise InputError("name a pod, or a node with --node")
    for pod in pods:
        if "running" in _state_of(pod):
            return dict(pod)
    states = _state_of(pods[0]).values()
    state = next((state["reason"] for state in states if "reason" in state), "not started")
    node = pods[0]["spec"].get("nodeName")
    raise RefusedError(f"the daemon on {node} is not running: {_title(pods[0])} is {state}")


def _state_of(pod: Json) -> Json:
    containers = pod["status"].get("containerStatuses") or ()
    return next((entry["state"] for entry in containers if entry["name"] == _CONTAINER), {})


def _title(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


# --- Running a command ---


def _kubectl(options: Json) -> Kubectl:
    names = ("kubeconfig", "context", "namespace")
    return Kubectl(tuple(f"--{name}={options[name]}" for name in names if options.get(name)))


def _passed_on(options: Json, *names: str) -> list[str]:
    return [f"--{name}={options[name]}" for name in names if options.get(name)]


def _run_here(options: Json, words: Sequence[str]) -> NoReturn:
    with _kubectl(options).kubeconfig() as path:
        namespace = options["daemon_namespace"] or _USUAL_NAMESPACE
        commands.main([*words, f"--kubeconfig={path}", f"--namespace={namespace}"])


def _run_on_the_node(
    options: Json, words: Sequence[str], node: str, *, is_live: bool = False
) -> NoReturn:
    kubectl = _kubectl(options)
    daemon = _find_daemon(kubectl, node, options["daemon_namespace"])
    metadata = daemon["metadata"]
    flags = [f"--namespace={metadata['namespace']}", f"--container={_CONTAINER}"]
    flags += ["--stdin", "--tty"] if is_live else []
    done = kubectl.run("exec", metadata["name"], *flags, "--", "koordlet", *words)
    message, has_run = _EXIT_NOTE.subn("", done.stderr)
    if done.returncode and not has_run:
        node = daemon["spec"]["nodeName"]
        raise RefusedError(f"cannot reach the daemon on {node}: {_error_from(message)}")
    click.echo(message, err=True, nl=False)
    sys.exit(done.returncode)


def _locate(options: Json, name: str) -> tuple[str, str, bool]:
    """Return a subject's full name and its node, and whether it is a pod that has no node yet."""
    if (node := options["node"]) and not _NAME.fullmatch(node):
        raise InputError(f"--node: expected a node's name, got {quote(node)}")
    if node or name in ("", HOST) or name.startswith(PREFIX):
        is_bare = name and "/" not in name and options["namespace"]
        return f"{options['namespace']}/{name}" if is_bare else name, node or "", False
    pod = _find_pod(_kubectl(options), name)
    return _title(pod), pod["spec"].get("nodeName", ""), "nodeName" not in pod["spec"]


def _ask_about(options: Json, command: str, name: str, *flags: str, names_it: bool) -> NoReturn:
    title, node, is_pending = _locate(options, name)
    words = [command, *_passed_on(options, "output", "since", "sort", "interval"), *flags]
    if is_pending and command == "why":
        _run_here(options, [*words, title])
    if is_pending:
        raise RefusedError(f"{title} has no node yet; `kubectl koordlet why {title}` says why")
    is_in_a_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    is_live = command == "top" and not flags and options["output"] == "text" and is_in_a_terminal
    _run_on_the_node(
        options, [*words, "--", title] if title and names_it else words, node, is_live=is_live
    )


# --- The commands ---


def _cluster_options(command: Any) -> Any:
    options: list[Decorator] = [
        output_option("text", "json"),
        click.option("--kubeconfig", metavar="FILE", help="As for kubectl."),
        click.option("--context", metavar="NAME", help="As for kubectl."),
        click.option("-n", "--namespace", metavar="NAME", help="The pod's namespace."),
        click.option(
            "--daemon-namespace",
            envvar="KOORDLET_NAMESPACE",
            metavar="NAME",
            help=f"Where koordlet is installed. [default: {_USUAL_NAMESPACE}, or else any]",
        ),
    ]
    for option in reversed(options):
        option(command)
    return command


_node_option = click.option("--node", metavar="NAME", help="The node whose daemon to ask.")
_pod_argument = click.argument("pod", metavar="NAMESPACE/POD")
_optional_pod_argument = click.argument("pod", metavar="[NAMESPACE/POD]", default="")


@click.group(cls=Commands, context_settings=commands.CONTEXT_SETTINGS)
@click.version_option(package_name="koordlet", prog_name="kubectl-koordlet")
def plugin() -> None:
    """Ask koordlet about a pod, a node or the cluster.

    Asking about a pod or a node needs the right to exec into the daemon's pod, which equals root on
    the node.
    """


@plugin.command()
@_pod_argument
@since_option("10m")
@_node_option
@_cluster_options
def why(pod: str, **options: Any) -> None:
    """Say what slowed a pod, or what keeps it pending."""
    _ask_about(options, "why", pod, names_it=True)


@plugin.command()
@_pod_argument
@_node_option
@_cluster_options
def explain(pod: str, **options: Any) -> None:
    """Show what koordlet has set on a pod, and why."""
    _ask_about(options, "explain", pod, names_it=True)


@plugin.command()
@_optional_pod_argument
@since_option("1h")
@_node_option
@_cluster_options
def log(pod: str, **options: Any) -> None:
    """List what koordlet did to a pod, or on a node."""
    _ask_about(options, "log", pod, names_it=True)


@plugin.command()
@_optional_pod_argument
@click.option("--once", is_flag=True, help="Print the table once.")
@click.option("--sort", metavar="COLUMN", help="The column to sort by.")
@click.option("--interval", metavar="DURATION", help="The time between refreshes.")
@_node_option
@_cluster_options
def top(pod: str, once: bool, **options: Any) -> None:
    """Show the pods of a node, or of a pod's node, in a live table."""
    _ask_about(options, "top", pod, *(["--once"] if once else []), names_it=False)


@plugin.command()
@_optional_pod_argument
@_node_option
@_cluster_options
def doctor(pod: str, **options: Any) -> None:
    """Show which features work on a node, or on a pod's node."""
    _ask_about(options, "doctor", pod, names_it=False)


@plugin.command()
@_cluster_options
def status(**options: Any) -> None:
    """Show the capacity gained, services' health and the GPUs, for the cluster and by node."""
    _run_here(options, ["status", *_passed_on(options, "output")])


@plugin.command()
@click.argument("name", default="")
@_cluster_options
def quota(name: str, **options: Any) -> None:
    """Show each elastic quota's min, max, runtime and use."""
    _run_here(options, ["quota", *_passed_on(options, "output"), name])


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    with commands.exiting():
        plugin.main(words or ["--help"], "kubectl koordlet", standalone_mode=False)
    sys.exit(0)
