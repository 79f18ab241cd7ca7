"""The options that commands share, with their shell completion."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from koordlet.cli.help import SubjectOption
from koordlet.settings import settings
from koordlet.settings.flags import Flag
from koordlet.settings.settings import FLAGS

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
Completer = Callable[[click.Context, click.Parameter, str], list[Any]]

DEFAULT_CONFIG = Path("/etc/koordlet/config.yaml")

_FILE = click.Path()
_PATH_TYPES = {"FILE": _FILE, "PATH": _FILE, "DIR": click.Path(file_okay=False)}


def output_option(*formats: str) -> Decorator:
    return click.option(
        "-o",
        "--output",
        type=click.Choice(formats),
        default="text",
        help="The output format. [default: text]",
    )


def since_option(default: str) -> Decorator:
    return click.option(
        "--since",
        default=default,
        metavar="DURATION",
        help=f"How far back to look, at most 7d. [default: {default}]",
    )


def files_option(meaning: str) -> Decorator:
    return click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        metavar="FILE",
        help=meaning,
        shell_complete=_FILE.shell_complete,
    )


def with_settings(*shown: str) -> Decorator:
    """Give a command every flag, and pass it the loaded `Settings` as its first argument.

    All commands take all flags, so that one command line or file serves them all. If `shown`
    names some flags, the command's help lists only those.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(config: Path | None, **arguments: Any) -> None:
            values = {flag: arguments.pop(flag.replace("-", "_")) for flag in FLAGS}
            flags = {flag: str(value) for flag, value in values.items() if value is not None}
            config = config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
            loaded, warnings = settings.load(flags, config)
            if command.__name__ == "run":  # the daemon logs them, once its log is set up
                arguments["warnings"] = warnings
            else:
                click.echo("".join(f"koordlet: {one}\n" for one in warnings), err=True, nl=False)
            command(loaded, **arguments)

        # This list is where `click.option` puts the options that it makes, the last one first.
        vars(wrapper).setdefault("__click_params__", []).extend(
            _flag_option(name, hidden=bool(shown) and name not in shown) for name in reversed(FLAGS)
        )
        return click.option(
            "--config",
            type=Path,
            envvar="KOORDLET_CONFIG",
            metavar="FILE",
            help=f"A YAML file with flags as its keys. [default: {DEFAULT_CONFIG}, if it exists]",
            shell_complete=_FILE.shell_complete,
        )(wrapper)

    return decorate


@functools.cache
def _flag_option(name: str, *, hidden: bool) -> click.Option:
    """Commands share these. A set for each would take 2 MiB of the daemon's memory."""
    flag = FLAGS[name]
    return SubjectOption(
        [f"--{name}/--no-{name}" if flag.is_switch else f"--{name}"],
        subject=flag.subject,
        default=None,  # so that a variable or the file can give the value
        metavar=flag.metavar or None,
        help=f"{flag.meaning} [default: {flag.default}]" if flag.default else flag.meaning,
        hidden=hidden,
        shell_complete=_completer(flag),
    )


def _completer(flag: Flag) -> Completer | None:
    if choices := flag.choices:
        return lambda ctx, param, typed: [one for one in choices if one.startswith(typed)]
    path_type = _PATH_TYPES.get(flag.metavar)
    return path_type.shell_complete if path_type else None
