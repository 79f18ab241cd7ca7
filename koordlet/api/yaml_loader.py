"""PyYAML's safe loader, made strict where it would guess, and bounded where it would not be."""

from typing import Any, NamedTuple

import yaml

from koordlet.api import limits
from koordlet.api.errors import InputError, quote


class _Extent(NamedTuple):
    """Of a node, with its aliases written out."""

    characters: int
    depth: int


class Loader(yaml.SafeLoader):
    """Leaves numbers as text, so that `010` is not octal and the label `1.10` not 1.1."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._extents: dict[yaml.Node, _Extent] = {}  # of the nodes that are complete
        self._depth = self._aliased = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_alias = self.check_event(yaml.AliasEvent)
        self._check_depth(0)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._extents[node] = self._extent_of(node)
        elif node not in self._extents:
            raise self._refusal("an alias is inside what it stands for")
        else:
            self._aliased += self._extents[node].characters
            if self._aliased > limits.ALIASED_CHARACTERS:
                raise self._refusal(f"aliases repeat over {limits.ALIASED_CHARACTERS >> 20} MiB")
        self._check_depth(self._extents[node].depth)
        return node

    def fetch_flow_collection_start(self, kind: Any) -> None:
        """The scanner runs ahead of `compose_node`, ever more slowly as it goes deeper."""
        if self.flow_level >= limits.NESTING:
            raise self._refusal(limits.TOO_DEEP)
        super().fetch_flow_collection_start(kind)

    def _extent_of(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            node.value.encode()  # an escape can spell half a character
            return _Extent(len(node.value) + 1, 0)
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [one for pair in node.value for one in pair] if is_mapping else node.value
        inner = [_Extent(1, 0), *(self._extents[child] for child in children)]
        return _Extent(sum(one.characters for one in inner), max(one.depth for one in inner) + 1)

    def _check_depth(self, below: int) -> None:
        if self._depth + below > limits.NESTING:
            raise self._refusal(limits.TOO_DEEP)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"line {self.line + 1}: {cause}")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:  # PyYAML would silently keep the last
                    hint = "; put --- between documents" if key.value == "apiVersion" else ""
                    name = key.value if key.value.isprintable() else quote(key.value)
                    raise InputError(f"line {key.start_mark.line + 1}: {name} is given twice{hint}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _bool(loader: Loader, node: yaml.ScalarNode) -> bool | str:
    text = loader.construct_scalar(node)
    return loader.bool_values.get(text.lower(), text)


_CONSTRUCTORS: dict[str, Any] = {
    "bool": _bool,
    **dict.fromkeys(("int", "float", "timestamp", "binary"), Loader.construct_scalar),
    **dict.fromkeys(("set", "omap", "pairs"), Loader.construct_undefined),  # JSON has none of them
}
for _name, _constructor in _CONSTRUCTORS.items():
    Loader.add_constructor(f"tag:yaml.org,2002:{_name}", _constructor)
