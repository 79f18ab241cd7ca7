"""Who is in which gang, and how many more of each must be placed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from koordlet.api import keys
from koordlet.cluster.gangs.gang import PodGroup, Terms, gang_of, terms_on_pod
from koordlet.cluster.placing.config import GangArgs, MatchPolicy
from koordlet.cluster.placing.records import Record, whole_number


@dataclass(slots=True, eq=False)
class Gang:
    key: str
    members: dict[str, Record] = field(default_factory=dict)  # by UID
    pod_group: PodGroup | None = None
    annotated: Terms | None = None  # by the latest pod to say
    tried_s: float = 0  # when its last turn began
    failures: int = 0
    stalled_s: float = 0  # when it last let a turn run out
    rests_until_s: float = 0
    news: str = "it is yet to be looked at"  # why it waits
    is_gated: bool = True  # else the scheduler may show its pods to be unschedulable
    stranger_to: str = ""  # it stands in for a gang that this one names, and is not named by

    @property
    def terms(self) -> Terms | None:
        return self.pod_group.terms if self.pod_group else self.annotated

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]


class Roll:
    def __init__(self, args: GangArgs, scheduler: str) -> None:
        self.args = args
        self._scheduler = scheduler
        self.gangs: dict[str, Gang] = {}
        self.has_pod_groups = True  # their CRD is installed
        self.admitted: set[str] = set()  # pods that were held when their group succeeded
        self.on_change: Callable[[str], None] = lambda key: None  # of a gang's pods or PodGroup
        self._keys: dict[str, str] = {}  # by the pod's UID

    def of(self, record: Record) -> Gang | None:
        return self.gangs.get(self._keys.get(record.uid, ""))

    def group(self, gang: Gang) -> list[Gang]:
        """The gangs that it names and that name it. Nobody can be pulled into a group.

        It waits for any other that it names to start. An empty gang then stands in for that one.
        """
        group = [gang]
        for key in sorted(gang.terms.group - {gang.key}) if gang.terms else ():
            other = self.gangs.get(key)
            if other and other.terms and gang.key in other.terms.group:
                group.append(other)
            elif not other or self.need(other):
                return [gang, _stand_in(key, other, gang)]
        return sorted(group, key=lambda one: one.key)

    def mates(self, record: Record) -> Iterator[Record]:
        """All the pods of its group; or itself, if it is in none."""
        if gang := self.of(record):
            yield from (one for other in self.group(gang) for one in other.members.values())
        else:
            yield record

    def candidates(self, gang: Gang) -> list[Record]:
        """Its pods that a turn could place. Someone else's gate or scheduler keeps one out."""
        return [
            one
            for one in gang.members.values()
            if one.is_waiting
            and one.scheduler == self._scheduler
            and one.uid not in self.admitted
            and set(one.gates) <= {keys.GANG_GATE}
        ]

    def need(self, gang: Gang) -> int:
        """How many more must be held at once. It goes by the pods alone, as a new leader must."""
        if not (terms := gang.terms):
            return int(self.has_pod_groups or not gang.members)
        if terms.problem:
            return 1
        policy = terms.policy or self.args.default_match_policy
        members = gang.members.values()
        running = (one for one in members if one.is_staying or one.uid in self.admitted)
        if policy is MatchPolicy.ONLY_WAITING:
            return terms.minimum
        if policy is MatchPolicy.WAITING_AND_RUNNING:
            return max(terms.minimum - sum(1 for _ in running), 0)
        has_started = any(running) or any(one.phase == "Succeeded" for one in members)
        return 0 if has_started else terms.minimum

    def is_free(self, gang: Gang) -> bool:
        """Whether its pods are placed as any others are."""
        return not (self.need(gang) or any(map(self.need, self.group(gang))))

    def lack(self, gang: Gang) -> str:
        """Why it is not ready for a turn."""
        if not (need := self.need(gang)):
            return ""
        if gang.stranger_to:
            return (
                f"{gang.key} has not started, and its {keys.GANG_GROUPS} lacks {gang.stranger_to}"
            )
        if not gang.terms:
            return f"{gang.key} has no PodGroup, and no pod with {keys.GANG_MINIMUM}"
        if gang.terms.problem:
            return f"{gang.key} is malformed: {gang.terms.problem}"
        there = len(self.candidates(gang))
        return f"{gang.key} has {there} of the {need} pods that it needs" * (there < need)

    def set_pod(self, uid: str, record: Record | None) -> Gang | None:
        """Returns the gang that it is in, or has left."""
        key = gang_of(record) if record else ""
        old = self.gangs.get(self._keys.pop(uid, ""))
        if old and old.key != key:
            del old.members[uid]
            self.on_change(old.key)
            self._prune(old)
        if not (record and record.is_waiting):
            self.admitted.discard(uid)
        if not (record and key):
            return old
        gang = self.gangs.get(key) or self.gangs.setdefault(key, Gang(key))
        last = gang.members.get(uid)
        self._keys[uid] = key
        gang.members[uid] = record
        self.on_change(key)
        pod = record.pod
        if not last or (last.notes, last.pod.labels) != (record.notes, pod.labels):
            gang.annotated = terms_on_pod(pod.labels, record.notes, pod.namespace) or gang.annotated
        return gang

    def set_pod_group(self, key: str, pod_group: PodGroup | None) -> None:
        gang = self.gangs.setdefault(key, Gang(key))
        gang.pod_group = pod_group
        self.on_change(key)
        self._prune(gang)

    def _prune(self, gang: Gang) -> None:
        if not (gang.members or gang.pod_group):
            del self.gangs[gang.key]


def _stand_in(key: str, stranger: Gang | None, naming: Gang) -> Gang:
    if not (stranger and stranger.terms):
        return Gang(key)
    return Gang(key, stranger_to=naming.key)


def place_in_queue(group: list[Gang]) -> tuple[int, int, float, str]:
    """By priority, and then whichever has waited longest since it was made or last tried."""
    pods = [one for gang in group for one in gang.members.values() if one.is_waiting]
    priority, within = max(
        (one.pod.priority, whole_number(one.pod.labels.get(keys.SUB_PRIORITY, ""))) for one in pods
    )
    since_s = max(min(one.created_s for one in pods), *(gang.tried_s for gang in group))
    return -priority, -within, since_s, group[0].key
