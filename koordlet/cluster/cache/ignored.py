"""Find the annotations of Koordinator's that koordlet does not act on."""

from koordlet.api import keys
from koordlet.api.errors import suggest
from koordlet.model.manifests.objects import Json

_KNOWN = frozenset(key for key in vars(keys).values() if isinstance(key, str))
_MOST_NAMED = 5


def unknown_annotations(obj: Json) -> tuple[str, ...]:
    annotations = obj["metadata"].get("annotations") or ()
    unknown = [key for key in annotations if keys.DOMAIN in key and key not in _KNOWN]
    return tuple(sorted(filter(_is_koordinators, unknown))[:_MOST_NAMED])


def _is_koordinators(key: str) -> bool:
    return key.startswith(keys.DOMAIN) or f".{keys.DOMAIN}" in key


def explanation(key: str) -> str:
    """Say that an annotation is ignored, and which it may be a misspelling of."""
    prefix, _, name = key.rpartition("/")
    siblings = (other.rpartition("/")[2] for other in _KNOWN if other.startswith(f"{prefix}/"))
    hint = suggest(name, sorted(siblings), cutoff=0.85)
    return f"koordlet does not act on the annotation {key}{hint}"
