"""The pods that the runtime has told us of. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from koordlet.model import controls, layout
from koordlet.model.controls import UNSET, Control, Value, amount
from koordlet.model.pod import EXPECTED, Container, Pod

# What the kubelet asked for and what we gave instead, before a restart. By container cgroup.
JournaledSpecs = Mapping[str, Mapping[Control, tuple[Value, Value]]]


class RuntimePods:
    """Pods by UID. A pod outlives its sandbox when the kubelet makes it a new one."""

    def __init__(self, journaled: JournaledSpecs | None = None) -> None:
        self.revision = 0  # counts changes
        self._pods: dict[str, Pod] = {}
        self._uid_of_sandbox: dict[str, str] = {}
        self._running: tuple[object, list[Pod]] = None, []
        self._journaled = journaled or {}

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._pods.values())

    def __len__(self) -> int:
        return len(self._pods)

    def uids(self) -> list[str]:
        return list(self._pods)

    def running(self, root: str) -> list[Pod]:
        """Return the running pods below a cgroup. It is cached, as it is asked for very often."""
        if self._running[0] != (self.revision, root):
            inside = [p for p in self if p.running and layout.is_within(p.parent or "/", root)]
            self._running = (self.revision, root), inside
        return self._running[1]

    def get(self, uid: str) -> Pod | None:
        return self._pods.get(uid)

    def by_sandbox(self, sandbox_id: str) -> Pod | None:
        return self._pods.get(self._uid_of_sandbox.get(sandbox_id, ""))

    def put(self, pod: Pod) -> Pod:
        self._pods[pod.uid] = pod
        self.revision += 1
        return pod

    def replace_all(self, pods: Iterable[Pod]) -> None:
        """Take the runtime's full list: a pod for each sandbox, with its containers."""
        known = {id_: container for pod in self for id_, container in pod.containers.items()}
        resized = {pod.uid for pod in self if pod.is_resized}
        unlisted = [pod for pod in self if pod.is_standalone]
        expected = [pod for pod in self if EXPECTED in pod.sandboxes]
        self._pods = {}
        self._uid_of_sandbox = {}
        for pod in unlisted:
            self.add_sandbox(pod)
        for pod in expected:
            self.put(replace(pod, sandboxes={EXPECTED: pod.sandboxes[EXPECTED]}, containers={}))
        for pod in sorted(pods, key=lambda pod: pod.running):  # so that a live sandbox wins
            containers = {id_: self._recall(c, known.get(id_)) for id_, c in pod.containers.items()}
            self.add_sandbox(replace(pod, containers=containers, is_resized=pod.uid in resized))
        self._journaled = {}
        self.revision += 1

    def add_sandbox(self, pod: Pod) -> Pod:
        self._uid_of_sandbox.update(dict.fromkeys(pod.sandboxes.keys() - {EXPECTED}, pod.uid))
        if old := self._pods.get(pod.uid):
            sandboxes = {**old.sandboxes, **pod.sandboxes}
            if pod.running and EXPECTED not in pod.sandboxes:
                sandboxes.pop(EXPECTED, None)
            pod = replace(pod, sandboxes=sandboxes, containers={**old.containers, **pod.containers})
        return self.put(pod)

    def set_running(self, pod: Pod, sandbox_id: str, running: bool) -> Pod:
        sandbox = replace(pod.sandboxes[sandbox_id], running=running)
        return self.put(replace(pod, sandboxes={**pod.sandboxes, sandbox_id: sandbox}))

    def remove_sandbox(self, pod: Pod, sandbox_id: str) -> None:
        self._uid_of_sandbox.pop(sandbox_id, None)
        if others := {id_: sandbox for id_, sandbox in pod.sandboxes.items() if id_ != sandbox_id}:
            self.put(replace(pod, sandboxes=others))
        else:
            del self._pods[pod.uid]
            self.revision += 1

    def set_container(self, pod: Pod, container: Container) -> Pod:
        old = pod.containers.get(container.id)
        if old and old.requested_quota != container.requested_quota:
            # Limits that added up to more than the pod's before are under a pod-level limit.
            total = sum(container.requested_quota for container in pod.containers.values())
            if total <= amount(pod.requested, controls.CPU_QUOTA):
                pod = replace(pod, is_resized=True)
        return self.put(replace(pod, containers={**pod.containers, container.id: container}))

    def observe_container(self, pod: Pod, seen: Container) -> Pod:
        known = pod.containers.get(seen.id)
        if known and known.stale and not seen.stale:  # it is the runtime's account, not our own
            stale = {k: v for k, v in known.stale.items() if seen.spec.get(k, UNSET[k]) == v}
            spec = {**seen.spec, **{control: known.spec[control] for control in stale}}
            seen = replace(seen, spec=spec, stale=stale)
        return self.set_container(pod, self._recall(seen, known))

    def remove_container(self, pod: Pod, container_id: str) -> Pod:
        others = {
            id_: container for id_, container in pod.containers.items() if id_ != container_id
        }
        return self.put(replace(pod, containers=others))

    def _recall(self, seen: Container, known: Container | None) -> Container:
        """Work out what the kubelet asked for, from a spec that has our replies in it."""
        if known:
            replaced = {k: (known.requested.get(k, UNSET[k]), v) for k, v in known.spec.items()}
        else:
            replaced = dict(self._journaled.get(seen.cgroup or "") or seen.creation_spec.replaced)
        requested = dict(seen.spec)
        for control, (asked, given) in replaced.items():
            if (
                seen.spec.get(control, UNSET[control]) == given
            ):  # else it was updated behind our back
                requested[control] = asked
        return replace(seen, requested=requested)
