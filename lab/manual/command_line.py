"""The references of commands and flags, from the declarations behind `--help`."""

import inspect

import click

from koordlet.cli.help import SubjectOption
from koordlet.cli.kubectl_plugin import plugin
from koordlet.cli.main import cli
from koordlet.settings.settings import FLAGS
from lab.manual.markdown import code, code_list, from_plain_text, table


def flag_sections() -> dict[str, str]:
    by_subject: dict[str, list[tuple[str, ...]]] = {}
    for name, flag in FLAGS.items():
        value = "A switch" if flag.is_switch else code_list(flag.choices or [flag.metavar])
        row = code(f"--{name}"), value, code(flag.default), from_plain_text(flag.meaning)
        by_subject.setdefault(flag.subject, []).append(row)
    tables = (
        f"## {subject}\n\n{table(('Flag', 'Value', 'Default', 'Meaning'), rows)}"
        for subject, rows in by_subject.items()
    )
    return {"flags": "\n\n".join(tables)}


def command_sections() -> dict[str, str]:
    return {
        "commands": "\n\n".join(_describe(*one) for one in sorted(cli.commands.items())),
        "plugin": table(("Command", "Options"), map(_plugin_row, sorted(plugin.commands))),
    }


def _plugin_row(name: str) -> tuple[str, str]:
    command = plugin.commands[name]
    arguments = command.collect_usage_pieces(click.Context(command))[1:]
    options = (one.opts[-1] for one in command.params if isinstance(one, click.Option))
    return code(" ".join(["kubectl koordlet", name, *arguments])), code_list(options)


def _describe(name: str, command: click.Command) -> str:
    context = click.Context(command)
    usage = " ".join(["koordlet", name, *command.collect_usage_pieces(context)]).strip()
    about = from_plain_text(inspect.cleandoc(command.help or ""))
    parts = [f"## `koordlet {name}`", about, f"```text\n{usage}\n```"]
    options = [one for one in command.params if isinstance(one, click.Option) and not one.hidden]
    own = [one for one in options if not isinstance(one, SubjectOption) and one.name != "config"]
    if own:
        rows = ((code_list(o.opts), _value_of(o), from_plain_text(o.help or "")) for o in own)
        parts.append(table(("Option", "Value", "Meaning"), rows))
    flags = [one.opts[0] for one in options if isinstance(one, SubjectOption)]
    if len(flags) < len(FLAGS):
        parts.append(f"The [flags](flags.md) that matter most to it: {code_list(flags)}.")
    else:
        parts.append("Its options are the [flags](flags.md).")
    return "\n\n".join(parts)


def _value_of(option: click.Option) -> str:
    if isinstance(option.type, click.Choice):
        return code_list(option.type.choices)
    return "A switch" if option.is_flag else code(option.metavar)
