"""What koordlet did about a cause, and what an owner could change, in words."""

from collections.abc import Callable, Sequence

from koordlet.api import keys
from koordlet.attribution.cpu import OWN_THREADS
from koordlet.model.action import Action, ActionKind
from koordlet.model.blame import MANY_OTHERS, Blame, CauseKind, Contended, Episode

_LAG_S = 10  # A cut is in answer to a stall if it comes this soon after it.
_RAISE_THE_LIMIT = {
    Contended.CPU: "Raise its CPU limit, or remove it.",
    Contended.MEMORY: "Raise its memory limit.",
    Contended.IO: "Raise its disk limit.",
    Contended.NETWORK: "Raise its bandwidth limit.",
}
_RAISE_THE_REQUEST = {
    Contended.CPU: "raise the CPU request of {victim}",
    Contended.MEMORY: "raise the memory request of {victim}",
}


def action_taken(
    episode: Episode, actions: Sequence[Action], held_now: str, clock_time: Callable[[float], str]
) -> str:
    """Say what was done to the owner of a cause. Empty if nothing was.

    `actions` are those on the owner, oldest first. `held_now` describes its cut, if it has one.
    """
    evictions = [
        action
        for action in actions
        if action.kind is ActionKind.EVICTION
        and episode.start_s - _LAG_S <= action.at_s <= episode.end_s + _LAG_S
    ]
    if evictions and episode.blame.kind is CauseKind.NEIGHBOUR:
        return f"{evictions[-1].what} at {clock_time(evictions[-1].at_s)}"
    cut = None  # the first of the latest run of cuts that began by the episode's end
    release = None
    for action in actions:
        if action.resource != episode.blame.cause.resource:
            continue
        if action.kind is ActionKind.RELEASE:
            release = release or action
        elif action.at_s <= episode.end_s + _LAG_S and (cut is None or release):
            cut = action
            release = None
    if cut is None or (release and release.at_s < episode.start_s):
        return ""
    if release:
        return f"{cut.what} from {clock_time(cut.at_s)} to {clock_time(release.at_s)}"
    if held_now:
        return f"{held_now} since {clock_time(cut.at_s)}"
    # The daemon was restarted during the cut, so its end is not on record.
    return f"{cut.what} at {clock_time(cut.at_s)}" if cut.at_s >= episode.start_s - _LAG_S else ""


def advice_for(blame: Blame, *, is_owner_batch: bool | None, was_acted_on: bool) -> str:
    """Say what could be changed. `is_owner_batch` is None for an owner that has gone."""
    cause = blame.cause
    if blame.kind is CauseKind.OWN_LIMIT:
        if was_acted_on:
            return "koordlet set that limit to protect services. A quieter node would give it more."
        if cause.limit == OWN_THREADS:
            return "Run fewer threads, or give it more CPUs."
        return _RAISE_THE_LIMIT[cause.resource]
    if was_acted_on:
        return ""
    remedies = []
    if own_remedy := _RAISE_THE_REQUEST.get(cause.resource):
        remedies.append(own_remedy.format(victim=blame.victim))
    if blame.kind is CauseKind.SYSTEM:
        remedies.append("if the work is batch, name it in the policy's hostApplications as BE")
        return _sentence(remedies)
    if cause.owner == MANY_OTHERS:
        return _sentence([*remedies, "move some pods to another node"])
    if is_owner_batch is None:
        return f"{cause.owner} no longer runs here."
    remedies.append("move one of the two to another node")
    if is_owner_batch:
        return _sentence(remedies)
    remedies.append(f"if {cause.owner} is batch work, label it {keys.QOS_CLASS}=BE")
    return f"koordlet limits only batch work. {_sentence(remedies)}"


def _sentence(remedies: Sequence[str]) -> str:
    text = ", or ".join(remedies)
    return f"{text[0].upper()}{text[1:]}."
