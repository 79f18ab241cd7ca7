"""What must not wait for the periodic pass, which is an hour away in these tests."""

import fcntl
import os

from tests.support.fake_runtime import container, sandbox
from tests.support.pods import BE, batch
from tests.support.policies import slo
from tests.support.waiting import becomes


def test_a_refused_write_is_tried_again_when_its_back_off_ends(stopped, runtime, cgroups):
    """The kernel refuses to lower a pod's quota for a moment after a container's cgroup is gone."""
    pod = sandbox("job", BE, batch())
    cgroup = cgroups.make(pod.linux.cgroup_parent)
    quota = cgroups.path(cgroup, "cpu.max")
    with open(os.memfd_create("cpu.max", os.MFD_ALLOW_SEALING), "w") as refusing:  # even to root
        print("max 100000", file=refusing, flush=True)
        fcntl.fcntl(refusing, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK)
        quota.unlink()
        quota.symlink_to(f"/proc/{os.getpid()}/fd/{refusing.fileno()}")
        stopped.start("--reconcile-interval=1h", ready=False)
        runtime.accept()
        runtime.synchronize([pod], [container(pod)])
        becomes(stopped.is_ready, True)
        assert "cannot be set to 50000 100000" in stopped.log()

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
