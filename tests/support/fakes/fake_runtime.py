"""The runtime's side of NRI, for what the lab has no real one of: CRI-O, newer NRI, 250 pods."""

import socket
import struct

from koordlet.nri import api_pb2 as nri

TIMEOUT_S = 2  # the real runtimes' default
_STATE_CHANGES = {
    "RunPodSandbox": 1,
    "StopPodSandbox": 2,
    "RemovePodSandbox": 3,
    "StartContainer": 6,
    "PostUpdateContainer": 9,
    "RemoveContainer": 11,
}


class FakeRuntime:
    """It frames messages by itself, in 4096-byte pieces as the real mux does."""

    def __init__(self, path):
        self.path = path
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        self._listener.settimeout(30)
        self._link = None

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.hang_up()
        self._listener.close()

    def hang_up(self):
        if self._link:
            self._reader.close()
            self._link.close()

    def accept(self, name="containerd", nri_version="", refusal="", version="2.1.0"):
        """Take a plugin's registration and configure it. Returns the events that it wants."""
        self.hang_up()
        self._link, _ = self._listener.accept()
        self._link.settimeout(TIMEOUT_S)
        self._reader = self._link.makefile("rb")
        self._stream = -1
        self._per_event_calls = bool(nri_version)
        self.registration = nri.Registration.FromString(nri.Call.FromString(self._read()).payload)
        status = nri.Status(code=2, message=refusal) if refusal else None
        self._write(2, 1, 2, nri.Answer(status=status).SerializeToString())
        if refusal:
            return set()
        hello = nri.Configure(runtime_name=name, runtime_version=version, nri_version=nri_version)
        mask = nri.Subscription.FromString(self.call("Configure", hello).payload).event_mask
        return {bit + 1 for bit in range(32) if mask >> bit & 1}

    def synchronize(self, sandboxes=(), containers=(), more=False):
        request = nri.Synchronize(sandboxes=sandboxes, containers=containers, more=more)
        return nri.SynchronizeReply.FromString(self.call("Synchronize", request).payload)

    def notify(self, event, sandbox, container=None):
        if self._per_event_calls or event not in _STATE_CHANGES:
            answer = self.call(event, nri.Event(sandbox=sandbox, container=container))
        else:
            number = _STATE_CHANGES[event]
            change = nri.StateChange(event=number, sandbox=sandbox, container=container)
            answer = self.call("StateChange", change)
        assert answer.status.code == 0

    def create(self, sandbox, container):
        """Returns the adjustment, or the message that the container was refused with."""
        answer = self.call("CreateContainer", nri.Event(sandbox=sandbox, container=container))
        return answer.status.message or nri.CreateReply.FromString(answer.payload).adjustment

    def update(self, sandbox, container, resources):
        request = nri.UpdateEvent(sandbox=sandbox, container=container, resources=resources)
        return nri.UpdateReply.FromString(self.call("UpdateContainer", request).payload).updates

    def update_sandbox(self, sandbox, resources):
        """Only the first of the two calls has the new resources."""
        request = nri.SandboxUpdateEvent(sandbox=sandbox, resources=resources)
        assert self.call("UpdatePodSandbox", request).status.code == 0
        self.notify("PostUpdatePodSandbox", sandbox)

    def call(self, method, request):
        payload = request if isinstance(request, bytes) else request.SerializeToString()
        self._stream += 2
        self._write(
            1, self._stream, 1, nri.Call(method=method, payload=payload).SerializeToString()
        )
        return nri.Answer.FromString(self._read())

    def _write(self, channel, stream, kind, body):
        data = struct.pack(">IIBB", len(body), stream, kind, 0) + body
        for piece in filter(None, (data[:4096], data[4096:])):
            self._link.sendall(struct.pack(">II", channel, len(piece)) + piece)

    def _read(self):
        _, length = struct.unpack(">II", self._reader.read(8))
        return self._reader.read(length)[10:]


def sandbox(name, labels=None, annotations=None, parent=None, pid=1):
    parent = parent or f"/kubepods/besteffort/pod{name}"
    return nri.Sandbox(
        id=f"{name}-sandbox",
        name=name,
        uid=name,
        namespace="default",
        labels=labels,
        annotations=annotations,
        pid=pid,
        linux=nri.LinuxSandbox(cgroup_parent=parent),
    )


def container(pod, name="main", path=None, env=(), **resources):
    own_id = f"{pod.name}-{name}"
    linux = nri.LinuxContainer(
        cgroups_path=f"{pod.linux.cgroup_parent}/{own_id}" if path is None else path,
        resources=resources_of(**resources),
    )
    return nri.Container(id=own_id, sandbox_id=pod.id, name=name, state=3, env=env, linux=linux)


def adjusted(container, adjustment):
    """The container as the runtime stores it after a reply."""
    container.annotations.update(adjustment.annotations)
    container.env.extend(f"{one.key}={one.value}" for one in adjustment.env)
    container.linux.MergeFrom(
        nri.LinuxContainer(devices=adjustment.linux.devices, resources=adjustment.linux.resources)
    )
    return container


def resources_of(shares=2, quota=0, memory=0, cpus=""):
    cpu = nri.Cpu(shares=nri.Number(value=shares), quota=nri.Number(value=quota), cpus=cpus)
    return nri.Resources(cpu=cpu, memory=nri.Memory(limit=nri.Number(value=memory)))
