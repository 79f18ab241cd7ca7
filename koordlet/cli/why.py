"""`koordlet why`: ask this node's daemon, or for a pending pod the cluster."""

from typing import Any
from urllib.parse import quote

from koordlet.api.duration import format_duration
from koordlet.api.errors import RefusedError
from koordlet.cli import history
from koordlet.cli.fleet import api
from koordlet.cli.output import phrases, printing
from koordlet.kube.resources import POD
from koordlet.model.blame import THE_SYSTEM, CauseKind, Contended
from koordlet.settings.settings import Settings

Json = dict[str, Any]


def fetch(given: Settings, pod: str, since: str) -> Json:
    try:
        return history.ask(given, "/why", pod, since)
    except RefusedError as not_here:
        if not api.can_reach_a_cluster(given):
            raise
        return _from_the_cluster(given, pod, not_here) | {"since": since}


def _from_the_cluster(given: Settings, pod: str, not_here: RefusedError) -> Json:
    from koordlet.cli.fleet import pending

    namespace, _, name = pod.rpartition("/")
    reader = api.ClusterReader(given)
    found = name and reader.find(POD, quote(namespace or "default", safe=""), quote(name, safe=""))
    if not found:
        raise RefusedError(f"the cluster has no pod {pod}, and {not_here}")
    if node := found["spec"].get("nodeName"):
        hint = f"{pod} is on the node {node}; `kubectl koordlet why {pod}` asks its daemon"
        raise RefusedError(f"{not_here}\n{hint}")
    return pending.explain(reader, given, found)


def show(report: Json) -> None:
    title = f"{report['namespace']}/{report['name']}".lstrip("/")
    if "waitsFor" in report:
        _show_pending(title, report)
    else:
        _show_stalls(title, report)
    printing.warnings(report["warnings"])


def _show_pending(title: str, report: Json) -> None:
    printing.say(
        f"{title} has been pending for {format_duration(report['pendingSeconds'])}.", "bold"
    )
    for wait in report["waitsFor"]:
        printing.say(f"- {wait['reason']} {wait['remedy']}".rstrip())
    if line := report["line"]:
        first = f" Ahead of it: {', '.join(line['first'])}" if line["first"] else ""
        more = line["place"] - 1 - len(line["first"])
        ahead = f"{first} and {more} more." if more else first and f"{first}."
        printing.say(f"Its place in line is {line['place']} of {line['length']}.{ahead}")


def _show_stalls(title: str, report: Json) -> None:
    stalls = {of: seconds for of, seconds in report["stalledSeconds"].items() if seconds}
    if stalls:
        parts = (
            f"{seconds:.1f} s on {Contended(of).in_words}"
            for of, seconds in sorted(stalls.items(), key=lambda pair: -pair[1])
        )
        printing.say(f"In the last {report['since']}, {title} stalled {', '.join(parts)}.", "bold")
    else:
        printing.say(f"{title} was not seen to stall in the last {report['since']}.", "bold")
    for cause in report["causes"]:
        printing.say(f"- {_sentences(cause)}")
    for of, seconds in report["unknownSeconds"].items():
        printing.say(f"- The cause of {seconds:.1f} s on {Contended(of).in_words} is unknown.")
    for claim in report.get("resourceClaims", ()):
        printing.say(phrases.claim(claim))


def _sentences(cause: Json) -> str:
    if cause["kind"] == CauseKind.OWN_LIMIT:
        who = cause["limit"]
    else:
        who = "the system" if cause["owner"] == THE_SYSTEM else cause["owner"]
    sentences = [
        f"{cause['stalledSeconds']:.1f} s on {Contended(cause['resource']).in_words}"
        f" ({cause['share']:.0%}, {cause['evidence']}) came from {who}.",
        f"What koordlet did: {cause['action']}." if cause["action"] else "",
        cause["advice"],
    ]
    return " ".join(filter(None, sentences))
