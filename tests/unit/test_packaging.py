"""The package installs, and runs with nothing of the checkout in reach."""

import json
import shutil
import sys

import pytest

from lab.process import run
from lab.project import ROOT
from tests.support.sources import copy_sources


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree, which the test deletes once it has installed."""
    copy = tmp_path / "repository"
    copy_sources(copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *words, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_it_installs_and_runs(source, repository, tmp_path, stopped):
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip"]
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    target = f"git+file://{repository}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", tmp_path, repository)
        (target,) = tmp_path.glob("*-cp311-abi3-*.whl")  # one serves every later Python
    pins = ["--constraint", ROOT / "constraints.txt"]
    # uv unpacks the dependencies much faster than pip, which then only installs koordlet.
    declared = ["--requirement", repository / "pyproject.toml"]
    run(sys.executable, "-m", "uv", "pip", "install", "--python", python, *pins, *declared)
    run(*pip, "--python", python, "install", "--no-compile", *pins, target)
    shutil.rmtree(repository)

    report = run(python.with_name("koordlet"), "doctor", "-o", "json", *stopped.flags, cwd=tmp_path)
    assert json.loads(report)["cpus"]["all"] == "0-7"
    assert run(python, "-c", "import koordlet.node.daemon.run; print('ok')", cwd=tmp_path) == "ok\n"
