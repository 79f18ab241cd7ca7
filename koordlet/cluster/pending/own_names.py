"""Say what a pod requests in the resource names that its author wrote.

The webhooks rename resources. The API server notes the fields that a client sent before any webhook
runs, in `metadata.managedFields`, so the first names are still there.
"""

from collections.abc import Iterator, Mapping

from koordlet.api import keys
from koordlet.api.quantity import format_amount
from koordlet.cluster.webhook.resources import SIDES, containers_resources
from koordlet.model.manifests.objects import Json

_PLAIN = {
    **dict.fromkeys(keys.ANY_CPU, keys.CPU),
    **dict.fromkeys(keys.ANY_MEMORY, keys.MEMORY),
}


class OwnNames:
    def __init__(self, pod: Json, requests: Mapping[str, int]) -> None:
        self._requests = requests
        managed = (entry.get("fieldsV1") for entry in pod["metadata"].get("managedFields") or ())
        written = {name for fields in managed for name in _resource_fields(fields)}
        written = written or {
            name
            for resources in containers_resources(pod)
            for side in SIDES
            for name in resources.get(side) or ()
        }
        self._written = {keys.RESOURCE_ALIASES.get(name, name): name for name in written}

    def name(self, resource: str) -> str:
        """Return the author's name for a resource that the scheduler counts."""
        return self._written.get(self._origin(resource), resource)

    def amount(self, resource: str, amount: int) -> str:
        return format_amount(self._origin(resource), amount)

    def request(self, resource: str) -> str:
        return f"{self.name(resource)} {self.amount(resource, self._requests.get(resource, 0))}"

    def gpu_request(self) -> str:
        asked = (name for name in keys.ANY_GPU if name in self._requests)
        texts = (self.request(name) for name in asked if self._origin(name) in self._written)
        return " and ".join(dict.fromkeys(texts))

    def _origin(self, resource: str) -> str:
        if resource in self._written:
            return resource
        if resource in (keys.GPU_CORE, keys.GPU_RATIO) and keys.GPU in self._written:
            return keys.GPU
        return _PLAIN[resource] if _PLAIN.get(resource) in self._written else resource


def _resource_fields(fields: object) -> Iterator[str]:
    """Yield the keys of every `requests` and `limits` in a tree of managed fields."""
    for key, below in fields.items() if isinstance(fields, dict) else ():
        if key in ("f:requests", "f:limits"):
            yield from (name.removeprefix("f:") for name in below if name != ".")
        elif key != "f:status":
            yield from _resource_fields(below)
