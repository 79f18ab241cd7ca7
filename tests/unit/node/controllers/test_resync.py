"""What must not wait for the periodic pass, which is an hour away in these tests."""

import subprocess
from contextlib import contextmanager

from tests.support.fakes.fake_runtime import container, sandbox
from tests.support.pods import BE, batch
from tests.support.policies import slo
from tests.support.waiting import becomes


@contextmanager
def file_that_refuses_writes(text):
    """A process's name: anyone may read it, but even root gets EINVAL for writing another's."""
    argv = ["sh", "-c", 'printf %s "$0" >/proc/self/comm; echo; read line', text]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield f"/proc/{process.pid}/comm"


def test_a_refused_write_is_tried_again_when_its_back_off_ends(stopped, runtime, cgroups):
    """The kernel refuses to lower a pod's quota for a moment after a container's cgroup is gone."""
    pod = sandbox("job", BE, batch())
    cgroup = cgroups.make(pod.linux.cgroup_parent)
    quota = cgroups.path(cgroup, "cpu.max")
    with file_that_refuses_writes("max 100000") as refusing:
        quota.unlink()
        quota.symlink_to(refusing)
        stopped.start("--reconcile-interval=1h", ready=False)
        runtime.accept()
        runtime.synchronize([pod], [container(pod)])
        becomes(stopped.is_ready, True)
        assert "cannot be set to 50000 100000: Invalid argument" in stopped.log()

        cgroups.set(cgroup, "accepting", "max 100000")
        cgroups.path(cgroup, "accepting").replace(quota)
    becomes(lambda: cgroups.get(cgroup, "cpu.max"), "50000 100000")


def test_a_host_with_only_applications_is_ready_at_once(stopped, cgroups):
    place = {"parentDir": cgroups.make("/backup")}
    application = {"name": "backup", "qos": "BE", "cgroupPath": place}
    stopped.slo_file.write_text(slo(applications=[application]))
    stopped.start("--reconcile-interval=1h", ready=False)
    becomes(stopped.is_ready, True)
    assert cgroups.get("/backup", "cpu.weight") == "1"
