"""How a card's CDI spec, and so its driver's libraries, reach a container."""

from collections.abc import Iterator
from enum import Enum, auto

from koordlet.api.cpuset import CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.model.device import NVIDIA_VARIABLE, Device
from koordlet.model.node import NodeState


class Delivery(Enum):
    BY_NAME = auto()  # the runtime reads the spec
    AS_EDITS = auto()  # we put its mounts, hooks and variables into our reply


def delivery_of(card: Device, node: NodeState) -> Delivery | None:
    runtime = node.runtime
    if "cdi" in node.options.ceded:
        return None
    if card.cdi_name and runtime.takes_cdi_names:
        return Delivery.BY_NAME
    if card.cdi_edits and runtime.takes_oci_edits and not runtime.defaults_to_nvidia:
        return Delivery.AS_EDITS
    return None


def _has_libraries(card: Device, node: NodeState) -> bool:
    return bool(card.cdi_edits if card.dra_driver else delivery_of(card, node))


def library_warnings(node: NodeState) -> Iterator[str]:
    """Warn of NVIDIA cards that would reach a container without the driver's libraries."""
    is_nvidia = node.inventory.gpu_variable == NVIDIA_VARIABLE
    if not is_nvidia or node.runtime.defaults_to_nvidia or "cdi" in node.options.ceded:
        return
    ours = (card for card in node.inventory.by_type[DeviceType.GPU] if not card.obstacle_for_claims)
    if not (bare := [card for card in ours if not _has_libraries(card, node)]):
        return
    if any(card.cdi_edits for card in bare):
        remedy = "Turn NRI on, so that its CDI spec can be applied"
    else:
        remedy = "Run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
    minors = CpuSet.of(card.minor for card in bare)
    yield f"GPU {minors} has no driver libraries, unless NVIDIA's runtime adds them. {remedy}"
