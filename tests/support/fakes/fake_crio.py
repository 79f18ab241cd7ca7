"""CRI-O's ways, as seen on 1.36.3 and read in its source, over the fake runtime's NRI.

- It runs a sandbox with no process, so it lists a live one like one that has stopped.
- It lists no container that has exited.
- It keeps updates only in memory. After a restart, it lists each spec as of its creation.
- With crun and the systemd driver, a container's limits are on its scope and on a cgroup inside.
"""

from copy import deepcopy

from koordlet.nri import api_pb2 as nri
from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from tests.support.fakes.fake_runtime import adjusted, container, sandbox

READY = 0
NOT_READY = 1


class FakeCrio:
    def __init__(self, runtime, cgroups):
        self.runtime = runtime
        self.cgroups = cgroups
        self.sandboxes = {}
        self.stopped = set()  # by name
        self.containers = {}
        self._as_created = {}  # by their pods' names

    def connect(self):
        self.runtime.accept("cri-o", "v0.12.0", version="1.36.3")
        self.runtime.synchronize(self.sandboxes.values(), self.containers.values())

    def restart(self):
        self.containers = {name: deepcopy(self._as_created[name]) for name in self.containers}
        self.connect()

    def list_sandboxes(self):
        """Its answer to CRI's ListPodSandbox."""
        states = {name: NOT_READY if name in self.stopped else READY for name in self.sandboxes}
        items = [{"id": self.sandboxes[name].id, "state": one} for name, one in states.items()]
        return cri.Sandboxes(items=items).SerializeToString()

    def run_pod(self, name, labels=None, annotations=None):
        parent = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{name}.slice"
        pod = self.sandboxes[name] = sandbox(name, labels, annotations, parent, pid=0)
        pod.linux.cgroups_path = f"{parent.rpartition('/')[2]}:crio:{pod.id}"  # it is never made
        self.cgroups.make(parent)
        self.runtime.notify("RunPodSandbox", pod)

    def start_container(self, name, **resources):
        """Returns the adjustment, or why it was refused."""
        pod = self.sandboxes[name]
        main = container(pod, path=self.scope(name), **resources)
        if not isinstance(reply := self.runtime.create(pod, main), str):
            self.containers[name] = adjusted(main, reply)
            self._as_created[name] = deepcopy(main)
            self._apply(name, main.linux.resources)
            self.runtime.notify("StartContainer", pod, main)
        return reply

    def update(self, name, resources, *, is_heard=True):
        pod = self.sandboxes[name]
        main = self.containers[name]
        for update in self.runtime.update(pod, main, resources) if is_heard else ():
            resources.MergeFrom(update.linux.resources)
        self._apply(name, resources)
        main.linux.MergeFrom(nri.LinuxContainer(resources=resources))
        if is_heard:
            self.runtime.notify("PostUpdateContainer", pod, main)

    def end_container(self, name):
        self.runtime.notify("StopContainer", self.sandboxes[name], self.containers.pop(name))

    def scope(self, name):
        return f"{self.sandboxes[name].linux.cgroup_parent}/crio-{name}-main.scope"

    def settings(self, name, file):
        """On the scope, and inside it."""
        return [self.cgroups.get(cgroup, file) for cgroup in self._cgroups_of(name)]

    def _cgroups_of(self, name):
        return self.scope(name), f"{self.scope(name)}/container"

    def _apply(self, name, resources):
        quota = resources.cpu.quota.value
        memory = resources.memory.limit.value
        texts = {
            "cpu.max": quota and f"{quota if quota > 0 else 'max'} 100000",
            "memory.max": memory,
            "cpuset.cpus": resources.cpu.cpus,
        }
        for cgroup in map(self.cgroups.make, self._cgroups_of(name)):
            for file, text in texts.items():
                if text:
                    self.cgroups.set(cgroup, file, text)
