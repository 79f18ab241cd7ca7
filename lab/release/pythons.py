"""Run unit tests on the oldest supported Python and dependencies, or on the newest Python.

python -m lab.release.pythons oldest|newest [PYTEST_ARGUMENT...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lab.downloads import conda_bin
from lab.process import LabError, run
from lab.project import METADATA, ROOT

_CLASSIFIER = "Programming Language :: Python :: "
# What a new Python can break: asyncio, threads, signals, sockets, the C extension and the parsers'
# limits. The rest is arithmetic on plain values.
_SENSITIVE_TO_PYTHON = [
    "api",
    "cli",
    "collectors/test_meters.py",
    "collectors/test_top.py",
    "fuzz",
    "host/test_devices.py",
    "control",
    "kube",
    "node/cluster",
    "node/controllers",
    "node/daemon",
    "nri",
    "runtimeproxy",
    "settings",
]


def declared_versions() -> list[str]:
    """Oldest first."""
    classifiers = METADATA["classifiers"]
    return [one.removeprefix(_CLASSIFIER) for one in classifiers if one.startswith(_CLASSIFIER)]


def lower_bounds() -> list[str]:
    return [requirement.replace(">=", "==") for requirement in METADATA["dependencies"]]


def run_pytest(version: str, requirements: list[str], arguments: list[str]) -> int:
    """In a new virtual environment, whose other packages are as constraints.txt pins them."""
    base = conda_bin(f"python-{version}", f"python={version}") / "python3"
    uv = sys.executable, "-m", "uv"
    with tempfile.TemporaryDirectory() as scratch:
        python = Path(scratch, "venv/bin/python")
        pins = Path(scratch, "pins.txt")
        run(*uv, "venv", f"--python={base}", Path(scratch, "venv"))
        # A preference, which gives way where an old requirement needs something else.
        pins.write_text((ROOT / "constraints.txt").read_text())
        wanted = "\n".join([*requirements, *METADATA["optional-dependencies"]["test"]])
        run(*uv, "pip", "compile", f"--python={python}", f"--output-file={pins}", "-", stdin=wanted)
        run(*uv, "pip", "install", f"--python={python}", f"--requirement={pins}", "-e", ROOT)
        # Each daemon that the tests start would otherwise compile all that it imports.
        environment = dict(os.environ)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return subprocess.call([python, "-m", "pytest", *arguments], cwd=ROOT, env=environment)


def main(end: str, *arguments: str) -> int:
    if end == "oldest":
        return run_pytest(declared_versions()[0], lower_bounds(), ["tests/unit", *arguments])
    tests = [f"tests/unit/{path}" for path in _SENSITIVE_TO_PYTHON]
    return run_pytest(declared_versions()[-1], METADATA["dependencies"], [*tests, *arguments])


if __name__ == "__main__":
    if sys.argv[1:2] not in (["oldest"], ["newest"]):
        sys.exit(__doc__)
    try:
        sys.exit(main(*sys.argv[1:]))
    except LabError as error:
        sys.exit(f"lab: {error}")
