"""Run a tutorial's commands in bash, and compare their output with what the page shows."""

import os
import re
import shlex
import shutil
import subprocess
import time
from typing import NamedTuple

from lab.koordlet import COMMAND
from lab.project import ROOT
from tests.support.waiting import PATIENCE

_STEP = re.compile(
    r"^(?:<!-- not run: (?P<skipped_as>[^\n]*) -->\n)?"
    r"```sh\n(?P<commands>(?:(?!```)[^\n]*\n)*)```\n"
    r"(?:\n```text\n(?P<shown>(?:(?!```)[^\n]*\n)*)```\n)?",
    re.MULTILINE,
)
_HOST_PATH = re.compile(r"(?<![\w.])(?:~|/(?:etc|opt|proc|run|sys|usr|var))/[\w./-]*")
_TIMEOUT_S = 60 * PATIENCE


class Step(NamedTuple):
    skipped_as: str | None  # the name in its "not run" comment
    commands: str
    shown: str | None


def read_steps(text):
    return [Step(**match.groupdict()) for match in _STEP.finditer(text)]


def matches(shown, output):
    """Runs of spaces count as one. `...` is any text in a line, or by itself any lines."""

    def lines(text):
        return [" ".join(line.split()) for line in text.splitlines() if line.strip()]

    def pattern(line):
        if line == "...":
            return r"(?:.*\n)*?"
        return ".*".join(re.escape(part.strip()) for part in line.split("...")) + r"\n"

    actual = "".join(f"{line}\n" for line in lines(output))
    return bool(re.fullmatch("".join(map(pattern, lines(shown))), actual))


def koordlet_function(name, flags):
    return f'{name}() {{ {shlex.join(COMMAND)} "$@" {shlex.join(flags)}; }}\n'


class Shell:
    """A reader's terminal. It keeps variables and functions from one step to the next.

    Only the programs that are added to it are on its PATH. A step that names one of the host's
    directories is refused, unless `paths` leads that directory into the lab.
    """

    def __init__(self, home):
        self._home = home
        self._bin = home / "bin"
        self._bin.mkdir(parents=True)
        self._state = home / "state.sh"
        self._state.touch()
        self.prelude = 'sudo() { "$@"; }\n'
        self.environment = {k: v for k, v in os.environ.items() if k.startswith("PYTHON")}
        self.paths = {}
        self.while_waiting = lambda: None
        for name in ("cat", "tee"):
            self.add_program(shutil.which(name))

    def add_program(self, path):
        (self._bin / os.path.basename(path)).symlink_to(path)

    def follow(self, page, substitutes):
        """`substitutes` has a function for each step that the page marks as not run."""
        steps = read_steps((ROOT / "docs/start" / page).read_text())
        assert {step.skipped_as for step in steps if step.skipped_as} == substitutes.keys()
        for step in steps:
            if step.skipped_as:
                assert step.shown is None, "nothing would check this output"
                substitutes[step.skipped_as]()
            else:
                self.check(step)

    def check(self, step):
        deadline = time.monotonic() + _TIMEOUT_S / 2
        output = self.run(step.commands)
        while step.shown and not matches(step.shown, output):
            assert time.monotonic() < deadline, f"{step.commands}printed:\n{output}"
            output = self.run(step.commands)
        print(step.commands, output, sep="")

    def run(self, commands):
        save = f"{{ export -p; declare -f; }} >{self._state}"
        script = f"set -ae\n. {self._state}\n{self.prelude}\n{self._in_the_lab(commands)}\n{save}"
        log = self._home / "output"
        environment = self.environment | {"PATH": str(self._bin), "HOME": str(self._home)}
        with log.open("w") as output:
            bash = subprocess.Popen(
                [shutil.which("bash"), "--norc", "-c", script],
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            deadline = time.monotonic() + _TIMEOUT_S
            while bash.poll() is None:
                assert time.monotonic() < deadline, f"{commands}hangs after:\n{log.read_text()}"
                self.while_waiting()
                time.sleep(0.1)
        finally:
            if bash.poll() is None:
                os.killpg(bash.pid, 9)
                bash.wait()
        assert bash.returncode == 0, f"{commands}failed:\n{log.read_text()}"
        return log.read_text()

    def _in_the_lab(self, commands):
        def redirect(match):
            known = [path for path in self.paths if match[0].startswith(path)]
            assert known, f"{match[0]} is this machine's; mark its step as not run"
            return match[0].replace(known[0], str(self.paths[known[0]]), 1)

        return _HOST_PATH.sub(redirect, commands)
