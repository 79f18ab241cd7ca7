"""Kubernetes objects, as `kubectl get -o yaml` prints them."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from koordlet.api.errors import InputError, quote, suggest
from koordlet.api.parsing.decode import decode
from koordlet.api.parsing.text import parse_documents

# Beside these, we read the groups without a dot: the core group, apps and batch.
_OUR_GROUPS = (
    "koordinator.sh",
    "topology.node.k8s.io",
    "kubescheduler.config.k8s.io",
    "resource.k8s.io",
)


@dataclass(frozen=True, slots=True)
class Manifest:
    kind: str
    name: str
    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    body: Mapping[str, Any]

    @property
    def is_foreign(self) -> bool:
        """Return whether its API group is another project's, whose kinds may be named like ours."""
        group = str(self.body.get("apiVersion") or "").rpartition("/")[0]
        return "." in group and not group.endswith(_OUR_GROUPS)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()


def parse_manifests(data: bytes, kinds: Iterable[str], warnings: list[str]) -> list[Manifest]:
    """Return every object in a file, with lists flattened. `kinds` match in any letter case."""
    by_lower_case = {kind.lower(): kind for kind in kinds}
    found = _flatten(parse_documents(data, warnings), default_kind="")
    return [
        replace(manifest, kind=by_lower_case.get(manifest.kind.strip().lower(), manifest.kind))
        for manifest in found
    ]


def _flatten(documents: list[Any], default_kind: str) -> Iterator[Manifest]:
    for number, document in enumerate(documents, 1):
        if isinstance(document, list):
            yield from _flatten(document, default_kind)
            continue
        if not isinstance(document, dict):
            raise InputError(f"document {number}: expected an object, got {quote(document)}")
        kind = document.get("kind") or default_kind
        if not kind or not isinstance(kind, str):
            raise InputError(f"document {number}: kind: missing")
        if kind.endswith("List") and "items" in document:
            # The API server leaves `kind` out of a PodList's items.
            items = decode(document.get("items") or [], tuple[Any, ...], path="items")
            yield from _flatten(list(items), kind.removesuffix("List"))
        else:
            yield to_manifest(kind, document)


def check_spelling(manifest: Manifest, kinds: Iterable[str], cutoff: float = 0.8) -> None:
    """Refuse an unknown kind that is nearly one of `kinds`: skipping it would lose an object."""
    normalized = unicodedata.normalize("NFKC", manifest.kind)
    if not manifest.is_foreign and (hint := suggest(normalized, kinds, cutoff)):
        raise InputError(f"kind: {quote(manifest.kind)} is unknown{hint}")


def to_manifest(kind: str, body: Mapping[str, Any]) -> Manifest:
    path = f"{kind}: metadata"
    meta = decode(body.get("metadata") or {}, dict[str, Any], path=path)
    return Manifest(
        kind,
        name=str(meta.get("name", "")),
        namespace=str(meta.get("namespace", "")),
        labels=decode(meta.get("labels", {}), dict[str, str], path=f"{path}.labels"),
        annotations=json_texts(meta.get("annotations", {}), f"{path}.annotations"),
        body=body,
    )


def json_texts(value: Any, path: str) -> dict[str, str]:
    """Decode a mapping of keys to JSON text.

    JSON that YAML has already parsed, because it was not quoted, is turned back into text.
    """
    try:
        return {
            key: text if isinstance(text, str) else json.dumps(text)
            for key, text in decode(value, dict[str, Any], path=path).items()
        }
    except TypeError:
        raise InputError(f"{path}: expected a mapping of keys to text") from None
