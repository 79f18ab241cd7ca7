"""Parse a ClusterNetworkTopology, which names the node labels of each layer of switches."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from koordlet.api.errors import InputError, quote
from koordlet.api.parsing.decode import Shape, decode
from koordlet.model.manifests.objects import Json

KIND = "ClusterNetworkTopology"
NAME = "default"  # as in Koordinator, only the object of this name counts
CLUSTER_LAYER = "ClusterTopologyLayer"
NODE_LAYER = "NodeTopologyLayer"

SwitchPath = tuple[str, ...]  # a node's switches from the top down, and then its own name


class NetworkLayer(Shape, frozen=True):
    topology_layer: str
    parent_topology_layer: str = ""
    label_key: tuple[str, ...] = ()  # the first of them that a node has names its switch


class _Spec(Shape, frozen=True):
    network_topology_spec: tuple[NetworkLayer, ...] = msgspec.field(default_factory=tuple)


@dataclass(frozen=True, slots=True)
class NetworkTopology:
    layers: tuple[NetworkLayer, ...] = ()  # of switches, from the top down
    problem: str = f"there is no {KIND} named {NAME}"

    @property
    def names(self) -> list[str]:
        """The names of all layers. A layer's index here is its depth."""
        return [CLUSTER_LAYER, *(layer.topology_layer for layer in self.layers), NODE_LAYER]

    def path_of(self, node: str, labels: Mapping[str, str]) -> SwitchPath:
        """A node that lacks a layer's label counts as alone under a switch of its own."""
        alone = f"/{node}"  # no label can have this value
        switches = (
            next(filter(None, map(labels.get, layer.label_key)), alone) for layer in self.layers
        )
        return *switches, node


def read_network_topology(obj: Json) -> NetworkTopology:
    try:
        spec = decode(obj.get("spec") or {}, _Spec, path="spec")
        return NetworkTopology(_from_the_top(spec.network_topology_spec), problem="")
    except InputError as error:
        return NetworkTopology(problem=f"the {KIND} is malformed: {error}")


def _from_the_top(layers: tuple[NetworkLayer, ...]) -> tuple[NetworkLayer, ...]:
    place = "spec.networkTopologySpec"
    unvisited = {layer.topology_layer: layer for layer in layers}
    upwards: list[NetworkLayer] = []
    name = NODE_LAYER
    while name not in ("", CLUSTER_LAYER):
        if not (layer := unvisited.pop(name, None)):
            raise InputError(f"{place}: the layer {quote(name)} is missing, or is its own ancestor")
        if upwards and not layer.label_key:
            raise InputError(f"{place}: the layer {quote(name)} has no labelKey")
        upwards.append(layer)
        name = layer.parent_topology_layer
    if strays := sorted(unvisited.keys() - {CLUSTER_LAYER}):
        raise InputError(f"{place}: the layer {quote(strays[0])} is not above {NODE_LAYER}")
    return tuple(reversed(upwards[1:]))
