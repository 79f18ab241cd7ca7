import os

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
    "slow": "KOORDLET_TEST_SLOW",
}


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


def pytest_collection_modifyitems(config, items):
    """Tests with these markers exist only where they are asked for."""
    for marker, variable in ASKED_FOR_BY.items():
        if os.environ.get(variable):
            continue
        absent = [item for item in items if item.get_closest_marker(marker)]
        items[:] = [item for item in items if item not in absent]
        config.hook.pytest_deselected(items=absent)
