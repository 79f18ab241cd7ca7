"""Ask the daemon about the past, and print `koordlet log`."""

import re
from typing import Any

from koordlet.api.duration import parse_duration
from koordlet.api.errors import InputError
from koordlet.cli.output import printing
from koordlet.model.action import KEPT_S
from koordlet.node.daemon import control_socket
from koordlet.settings.settings import Settings

Json = dict[str, Any]

_DAY_S = 24 * 3600
_DAYS = re.compile(r"([1-9][0-9]{0,5})d")  # Go's durations stop at hours


def seconds_of(since: str) -> float:
    try:
        days = _DAYS.fullmatch(since)
        seconds = int(days[1]) * _DAY_S if days else parse_duration(since)
    except InputError as error:
        raise InputError(f"--since: {error}") from None
    if seconds > KEPT_S:
        raise InputError(f"--since: the history goes back at most {KEPT_S // _DAY_S}d, not {since}")
    return seconds


def ask(given: Settings, route: str, pod: str, since: str) -> Json:
    seconds = str(seconds_of(since))
    return control_socket.ask(given.state_dir, route, pod=pod, seconds=seconds) | {"since": since}


def show_log(report: Json) -> None:
    columns = ("time", "kind", "subject", "action", "reason")
    if report["entries"]:
        rows = ([entry[column] for column in columns] for entry in report["entries"])
        printing.columns([column.upper() for column in columns], rows)
    else:
        printing.say(f"Nothing was done in the last {report['since']}.")
    printing.warnings(report["warnings"])
