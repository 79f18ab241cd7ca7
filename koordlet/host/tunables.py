"""Settings of the whole kernel: sysctls, files in sysfs, and the scheduler's features."""

import os
from pathlib import Path

from koordlet.host.files import read_text, write_text
from koordlet.model import controls
from koordlet.model.controls import TUNABLES, Control

# The first is the path since Linux 5.13.
_FEATURE_FILES = ("kernel/debug/sched/features", "kernel/debug/sched_features")


class Tunables:
    def __init__(self, proc_root: Path, sys_root: Path) -> None:
        self._proc_root = proc_root
        self._sys_root = sys_root

    def read(self, control: Control) -> str | None:
        text = read_text(self._path(control))
        if control.base is controls.TUNABLE or text is None:
            return text
        states = {word.removeprefix("NO_"): not word.startswith("NO_") for word in text.split()}
        return str(int(states[control.key])) if control.key in states else None

    def write(self, control: Control, text: str) -> None:
        if control.base is controls.SCHED_FEATURE:
            text = f"NO_{control.key}" if text == "0" else control.key
        write_text(self._path(control), text)

    def missing(self) -> dict[str, str]:
        absent = (tunable for tunable in TUNABLES if not os.path.exists(self._path(tunable)))
        lacks: dict[str, str] = {tunable: f"the kernel has no {tunable.key}" for tunable in absent}
        if not os.path.exists(self._features_file()):
            lacks[controls.SCHED_FEATURE] = (
                "the kernel has no sched/features, or debugfs is not mounted"
            )
        return lacks

    def _path(self, control: Control) -> str:
        if control.base is controls.SCHED_FEATURE:
            return self._features_file()
        if "/" in control.key:
            return f"{self._sys_root}/{control.key}"
        return f"{self._proc_root}/sys/{control.key.replace('.', '/')}"

    def _features_file(self) -> str:
        paths = [f"{self._sys_root}/{name}" for name in _FEATURE_FILES]
        return next(filter(os.path.exists, paths), paths[0])
