"""Present YARN's containers as best-effort pods, so that they can be evicted too."""

import os
from collections.abc import Mapping

from koordlet.api import keys
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.errors import RefusedError
from koordlet.api.qos_overrides import QosOverrides
from koordlet.control.worker import Worker
from koordlet.host.yarn import YarnContainer, YarnContainers
from koordlet.model.applications import governed_applications
from koordlet.model.node import NodeState
from koordlet.model.pod import Container, Pod
from koordlet.qos.tenant import besteffort_cgroup

YARN = "hadoop.yarn"  # as their namespace, which no pod can have
_USUAL_CGROUP = "hadoop-yarn"  # in the besteffort directory, where Koordinator's chart puts it


class YarnTasks:
    def __init__(self, containers: YarnContainers) -> None:
        self._containers = containers
        self._worker = Worker()

    async def pods(self, node: NodeState) -> list[tuple[Pod, Mapping[str, float]]]:
        parents = {one.cgroup for one in governed_applications(node) if one.qos is Qos.BE}
        parents |= {f"{tier}/{_USUAL_CGROUP}"} if (tier := besteffort_cgroup(node)) else set()
        found = await self._worker.run(self._containers.below, sorted(parents))
        return [
            (_as_pod(one), {keys.CPU: one.cpu_millis, keys.MEMORY: one.memory_bytes})
            for one in found
        ]

    async def kill(self, pod: Pod, reason: str) -> None:
        try:
            await self._worker.run(self._containers.kill, pod.uid)
        except OSError as error:
            raise RefusedError(f"cannot kill it: {error.strerror}") from None


def _as_pod(one: YarnContainer) -> Pod:
    name = os.path.basename(one.cgroup)
    is_master = int(name.rpartition("_")[2]) == 1  # its whole application would start again
    return Pod(
        one.cgroup,
        YARN,
        name,
        None,
        KubeQos.BEST_EFFORT,
        Qos.BE,
        Priority.BATCH,
        requests={keys.BATCH_CPU: 1000 * one.vcores},
        containers={name: Container(name, name, one.cgroup, {}, {})},
        overrides=QosOverrides(eviction_priority=int(is_master)),
    )
