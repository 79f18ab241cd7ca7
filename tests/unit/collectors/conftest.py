import pytest

from tests.support.fakes.fake_counters import put_machine, put_usage
from tests.support.fakes.fake_runtime import container, sandbox

QUICKLY = ("--sample-interval=50ms", "--detail-interval=100ms", "--node-name=n1")


@pytest.fixture
def start(stopped, runtime, cgroups, home):
    """Starts the daemon on pods, each with one container, and each using the MiB given."""

    def start(*flags, pods=(), **sizes):
        put_machine(home / "proc")
        pods = [*pods, *map(sandbox, sizes)]
        for pod in pods:
            size = sizes.get(pod.name, 4)
            for cgroup in (pod.linux.cgroup_parent, container(pod).linux.cgroups_path):
                put_usage(cgroups, cgroups.make(cgroup), 5, size, 2 * size, 4 * size)
        stopped.start(*QUICKLY, *flags, ready=False)
        runtime.accept()
        runtime.synchronize(pods, map(container, pods))
        return stopped

    yield start
    assert "internal fault" not in stopped.log()
