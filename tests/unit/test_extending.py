"""The example of a feature in docs/development/extending.md, added to a copy of the source."""

import re
import shutil
import subprocess
import sys

import pytest

from lab.project import ROOT
from tests.support.fakes.fake_runtime import sandbox
from tests.support.pods import BE
from tests.support.waiting import becomes

PAGE = ROOT / "docs/development/extending.md"
EXAMPLE = re.compile(r"^```python\n# (\S+\.py)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A checkout with the example's files in it."""
    checkout = tmp_path_factory.mktemp("extended")
    for folder in ("koordlet", "tests/support", "lab"):
        shutil.copytree(ROOT / folder, checkout / folder)
    for name, code in EXAMPLE.findall(PAGE.read_text()):
        path = checkout / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
    return checkout


@pytest.fixture
def with_examples(stopped, extended, monkeypatch):
    monkeypatch.chdir(extended)  # `python -m koordlet` looks in the working directory first
    return stopped


def start_batch_pod(daemon, runtime, cgroups, *flags):
    """Return the pod's cgroup."""
    pod = sandbox("job", BE)
    cgroup = cgroups.make(pod.linux.cgroup_parent)
    for directory in ("/kubepods", cgroup):
        cgroups.set(directory, "memory.swap.max", "max")
    daemon.start(*flags, ready=False)
    runtime.accept()
    runtime.synchronize([pod])
    becomes(daemon.is_ready, True)
    return cgroup


def status_in_doctor(daemon):
    features = daemon.report("doctor")["features"]
    return next(status for status in features if status["feature"] == "BatchSwap")


def test_the_examples_own_tests_pass(extended):
    argv = [sys.executable, "-m", "pytest", "-q", "tests/unit"]
    done = subprocess.run(argv, cwd=extended, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_a_feature_in_one_file_is_enforced_explained_and_undone(with_examples, runtime, cgroups):
    daemon = with_examples
    cgroup = start_batch_pod(daemon, runtime, cgroups)
    becomes(lambda: cgroups.get(cgroup, "memory.swap.max"), "0")
    assert status_in_doctor(daemon)["enforced"]
    assert daemon.metric("koordlet_feature_enforced", feature="BatchSwap") == 1
    assert "BE pods do not swap" in daemon.command("explain", "default/job").stdout

    daemon.stop()
    assert daemon.command("reset").returncode == 0
    assert cgroups.get(cgroup, "memory.swap.max") == "max"


def test_a_feature_in_one_file_has_a_gate(with_examples, runtime, cgroups):
    daemon = with_examples
    cgroup = start_batch_pod(daemon, runtime, cgroups, "--feature-gates=BatchSwap=false")
    assert "BatchSwap" in status_in_doctor(daemon)["reason"]
    assert cgroups.get(cgroup, "memory.swap.max") == "max"


def test_doctor_says_that_the_kernel_lacks_a_new_control(with_examples, runtime, cgroups):
    cgroups.make("/kubepods")
    with_examples.start(ready=False)
    runtime.accept()
    runtime.synchronize()
    assert "memory.swap.max" in status_in_doctor(with_examples)["reason"]
