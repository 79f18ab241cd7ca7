import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from lab.process import UnavailableError

os.environ.pop("KUBERNETES_SERVICE_HOST", None)  # tests may run in a pod, whose cluster is not ours
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")

ASKED_FOR_BY = {
    "captures": "KOORDLET_MACHINES",
    "gpu": "KOORDLET_TEST_GPU",
    "hardware": "KOORDLET_TEST_HARDWARE",
}
UNIT_TESTS = Path(__file__).with_name("unit")
MEMORY = Path("/dev/shm")
MEMORY_NEEDED = 3 << 30


def pytest_configure(config):
    """Keep temporary files in memory, unless TMPDIR says where they go.

    Fake cgroup trees, etcd and containerd would otherwise spend much of a run waiting for the disk.
    """
    if "TMPDIR" in os.environ:  # as it does in a worker, which inherits it
        return
    if os.statvfs(MEMORY).f_flag & os.ST_NOEXEC or shutil.disk_usage(MEMORY).free < MEMORY_NEEDED:
        return
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=MEMORY)
    os.chmod(tempfile.tempdir, 0o755)  # nginx and apt drop their privileges
    config.add_cleanup(partial(shutil.rmtree, tempfile.tempdir))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A tier that cannot run says why and skips. In CI, every skip is a failure."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(UnavailableError):
        report.outcome = "skipped"
        report.longrepr = (str(item.path.parent), 1, f"Skipped: {call.excinfo.value}")
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI may not skip. {report.longrepr[2]}"
    return report


def pytest_itemcollected(item):
    if item.path.is_relative_to(UNIT_TESTS):
        item.add_marker("quick")


def pytest_collection_modifyitems(config, items):
    """Tests with these markers exist only where they are asked for."""
    for marker, variable in ASKED_FOR_BY.items():
        if os.environ.get(variable):
            continue
        absent = [item for item in items if item.get_closest_marker(marker)]
        items[:] = [item for item in items if item not in absent]
        config.hook.pytest_deselected(items=absent)
