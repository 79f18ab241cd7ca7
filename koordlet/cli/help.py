"""The layout of `--help`: whole summaries of commands, and flags grouped by subject."""

from typing import Any

import click


def summary_of(command: click.Command) -> str:
    """Return the first paragraph of a command's help, on one line."""
    return " ".join((command.help or "").partition("\n\n")[0].split())


class SubjectOption(click.Option):
    """An option that `--help` lists under the heading `subject`."""

    def __init__(self, *args: Any, subject: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.subject = subject


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                heading = param.subject if isinstance(param, SubjectOption) else "Options"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class Commands(click.Group):
    command_class = GroupedCommand

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.short_help = summary_of(cmd)  # by default, click cuts a summary to fit one line
        super().add_command(cmd, name)
