"""One disk's value in the I/O controller's files, which have a line for each disk. No I/O."""

from koordlet.model import controls
from koordlet.model.controls import IO_LIMITS, Control

_NO_LIMIT = "max"
_NO_WEIGHT = "default"


def blank(control: Control) -> str:
    """What a disk has when it has no line."""
    if control.base in IO_LIMITS:
        return _NO_LIMIT
    costs = {controls.IO_COST_QOS: "enable=0 ctrl=auto", controls.IO_COST_MODEL: "ctrl=auto"}
    return costs.get(control.base, _NO_WEIGHT)


def value_in(text: str, control: Control) -> str:
    lines = (line.split() for line in text.splitlines())
    words = next((own[1:] for own in lines if own[:1] == [control.key]), None)
    if not words:
        return blank(control)
    if "=" not in words[0]:
        return words[0]
    pairs = dict(word.split("=", 1) for word in words if "=" in word)
    if control.base in IO_LIMITS:
        return pairs.get(_field(control), _NO_LIMIT)
    # While the kernel is in control, the other figures are its own, and writing one would end that.
    is_users = pairs.get("ctrl") == "user"
    kept = pairs.keys() - {"model", "min", "max"} if is_users else {"enable", "ctrl"}
    return " ".join(f"{key}={value}" for key, value in pairs.items() if key in kept)


def line_for(control: Control, text: str, cgroup_version: int) -> str:
    if control.base not in IO_LIMITS:
        return f"{control.key} {text}"
    if cgroup_version == 2:
        return f"{control.key} {_field(control)}={text}"
    return f"{control.key} {0 if text == _NO_LIMIT else text}"


def _field(control: Control) -> str:
    return control.base.removeprefix("io.")
