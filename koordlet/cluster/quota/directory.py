"""Find the quota that a pod belongs to, by its label or its namespace."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from koordlet.api import keys
from koordlet.cluster.quota.quota import DEFAULT, EVERY_NAMESPACE, SYSTEM, Quota


class QuotaDirectory:
    """Quotas by name. If two namespaces have a quota of one name, the older counts."""

    def __init__(self, trusted_namespaces: frozenset[str] = frozenset()) -> None:
        self._trusted = trusted_namespaces
        self.quotas: dict[str, Quota] = {}
        self._names: dict[str, str] = {}  # by UID
        self._namesakes: dict[str, dict[str, Quota]] = defaultdict(dict)
        self._listing: dict[str, set[str]] = defaultdict(set)  # those that list each namespace

    def put(self, uid: str, quota: Quota | None) -> str:
        """Add, update or remove a quota. Return the name that it has or had."""
        name = quota.name if quota else self._names.pop(uid, "")
        namesakes = self._namesakes.pop(name, {})
        namesakes.pop(uid, None)
        if quota:
            self._names[uid] = name
            namesakes[uid] = quota
        for namespace in old.namespaces if (old := self.quotas.pop(name, None)) else ():
            self._listing[namespace].discard(name)
        if namesakes:
            self._namesakes[name] = namesakes
            self.quotas[name] = new = min(namesakes.values(), key=_seniority)
            for namespace in new.namespaces:
                self._listing[namespace].add(name)
        return name

    def name_for(self, label: str, namespace: str) -> str:
        """Return the quota of a pod that has this quota label and namespace."""
        if label:
            return label if label in self.quotas or label == SYSTEM else DEFAULT
        if (named := self.quotas.get(namespace)) and named.namespace == namespace:
            return namespace
        return min(self._listing.get(namespace, ()), default=DEFAULT)

    def objection(self, label: str, namespace: str) -> str:
        """Return why a pod of this namespace may not have this label, or ""."""
        usual = self.name_for("", namespace)
        named = self.quotas.get(label)
        if not label or self.name_for(label, namespace) == usual:
            return ""
        if label == SYSTEM and namespace in self._trusted:
            return ""
        if not named:
            return f"there is no quota {label}, and pods of {namespace} belong to {usual}"
        if {namespace, EVERY_NAMESPACE}.isdisjoint(named.open_to):
            remedy = f"its annotation {keys.QUOTA_ALLOWED_NAMESPACES} lacks {namespace}"
            return f"the quota {label} may not be named from this namespace: {remedy}"
        return ""


def _seniority(quota: Quota) -> tuple[float, str]:
    return quota.created_s, quota.namespace


def lineage(name: str, quotas: Mapping[str, Quota]) -> Iterator[Quota]:
    """Yield a quota and its ancestors, each once even if they form a cycle."""
    seen = set()
    while name not in seen and (quota := quotas.get(name)):
        seen.add(name)
        yield quota
        name = quota.parent
