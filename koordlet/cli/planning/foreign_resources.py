"""What `plan` says of resources that koordlet does not hand out itself.

The daemon leaves them to the scheduler and the kubelet. But a pod that requests one that its node
lacks never starts, so `plan` must not call it admitted.
"""

from collections.abc import Collection

from koordlet.api import keys
from koordlet.api.errors import RefusedError, quote, suggest
from koordlet.model.device import IN_MIG_MODE
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod

_KNOWN = (*keys.ANY_CPU, *keys.ANY_MEMORY, *keys.ANY_DEVICE, "ephemeral-storage")
_MIG_PREFIX = "nvidia.com/mig-"


def check(pod: Pod, node: NodeState, allocatable: Collection[str]) -> list[str]:
    """Raise RefusedError for a resource that the node lacks. Return a warning for each in doubt.

    `allocatable` names what the Node object lists, and is empty if the files do not say.
    """
    offered = {*allocatable, *(name.lower() for name in node.plugins.served)}
    warnings = []
    for name, amount in pod.requests.items():
        if not amount or name in _KNOWN or name in offered or name.startswith(keys.HUGEPAGES):
            continue
        hint = suggest(name, (*_KNOWN, *sorted(offered)), cutoff=0.85)
        if allocatable or hint or _cannot_be_offered(name, node):
            raise RefusedError(f"this node has no {quote(name)}{hint}")
        warnings.append(f"{quote(name)} is not checked: the files have no Node that lists it")
    return warnings


def _cannot_be_offered(name: str, node: NodeState) -> bool:
    if name.startswith(_MIG_PREFIX):
        return not any(device.withheld == IN_MIG_MODE for device in node.inventory.devices)
    # A device plugin must name its resource under a domain of its own.
    return "/" not in name or name.startswith((keys.DOMAIN, "kubernetes.io/"))
