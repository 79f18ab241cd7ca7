"""Present YARN's containers as best-effort pods, so that they can be evicted too."""

import os
from collections.abc import Mapping

from koordlet.api import keys
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.errors import RefusedError
from koordlet.api.qos_overrides import QosOverrides
from koordlet.control.worker import Worker
from koordlet.host.yarn import YarnContainer, YarnContainers
from koordlet.model.applications import managed_applications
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
        parents = {
            application.cgroup
            for application in managed_applications(node)
            if application.qos is Qos.BE
        }
        parents |= (
            {f"{besteffort}/{_USUAL_CGROUP}"} if (besteffort := besteffort_cgroup(node)) else set()
        )
        found = await self._worker.run(self._containers.below, sorted(parents))
        return [
            (
                _as_pod(container),
                {keys.CPU: container.cpu_millis, keys.MEMORY: container.memory_bytes},
            )
            for container in found
        ]

    async def kill(self, pod: Pod, reason: str) -> None:
        try:
            await self._worker.run(self._containers.kill, pod.uid)
        except OSError as error:
            raise RefusedError(f"cannot kill it: {error.strerror}") from None


def _as_pod(container: YarnContainer) -> Pod:
    name = os.path.basename(container.cgroup)
    is_master = int(name.rpartition("_")[2]) == 1  # its whole application would start again
    return Pod(
        container.cgroup,
        YARN,
        name,
        None,
        KubeQos.BEST_EFFORT,
        Qos.BE,
        Priority.BATCH,
        requests={keys.BATCH_CPU: 1000 * container.vcores},
        containers={name: Container(name, name, container.cgroup, {}, {})},
        overrides=QosOverrides(eviction_priority=int(is_master)),
    )
