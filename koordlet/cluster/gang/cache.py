"""The gangs, their pods, and how many more of each must be placed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.config import GangArgs, MatchPolicy
from koordlet.cluster.gang.spec import GangSpec, PodGroup, gang_of, gang_spec_on_pod
from koordlet.cluster.network.spec import NetworkSpec, network_spec_in


@dataclass(slots=True, eq=False)
class Gang:
    key: str
    members: dict[str, PodRecord] = field(default_factory=dict)  # by UID
    pod_group: PodGroup | None = None
    annotated: GangSpec | None = None  # from the annotations of the latest pod that has them
    network_on_pods: NetworkSpec | None = None
    avoided: set[str] = field(default_factory=set)  # planned nodes that would not have its pods
    failures: int = 0
    stalled_s: float = 0  # when an attempt of it last timed out
    backs_off_until_s: float = 0
    wait_reason: str = "it is yet to be looked at"
    is_gated: bool = True  # else its pods go to the scheduler, which shows why they wait
    not_naming: str = ""  # for a placeholder: the gang that names it, and that it does not name

    @property
    def spec(self) -> GangSpec | None:
        return self.pod_group.spec if self.pod_group else self.annotated

    @property
    def network(self) -> NetworkSpec | None:
        return (self.pod_group and self.pod_group.network) or self.network_on_pods

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]


class GangCache:
    def __init__(self, args: GangArgs, scheduler: str) -> None:
        self.args = args
        self._scheduler = scheduler
        self.gangs: dict[str, Gang] = {}
        self.has_pod_groups = True  # their CRD is installed
        self.admitted: set[str] = set()  # pods that were held when their group succeeded
        self.on_change: Callable[[str], None] = lambda key: None  # of a gang's pods or PodGroup
        self._keys: dict[str, str] = {}  # by the pod's UID

    def of(self, record: PodRecord) -> Gang | None:
        return self.gangs.get(self._keys.get(record.uid, ""))

    def group(self, gang: Gang) -> list[Gang]:
        """Return the gangs that start together with this one: those that it names and that name it.

        So no gang can be pulled into a group. If it names one that does not name it and has not
        started, the group is itself and an empty placeholder, which makes it wait.
        """
        group = [gang]
        for key in sorted(gang.spec.group - {gang.key}) if gang.spec else ():
            other = self.gangs.get(key)
            if other and other.spec and gang.key in other.spec.group:
                group.append(other)
            elif not other or self.need(other):
                return [gang, _placeholder(key, other, gang)]
        return sorted(group, key=lambda member: member.key)

    def group_members(self, record: PodRecord) -> Iterator[PodRecord]:
        """Yield all the pods of a pod's group, or the pod alone if it is in no gang."""
        if gang := self.of(record):
            yield from (member for other in self.group(gang) for member in other.members.values())
        else:
            yield record

    def candidates(self, gang: Gang) -> list[PodRecord]:
        """Return the pods that an attempt could place: ours, and held by no other gate."""
        return [
            record
            for record in gang.members.values()
            if record.is_waiting
            and record.scheduler == self._scheduler
            and record.uid not in self.admitted
            and set(record.gates) <= {keys.GANG_GATE}
        ]

    def need(self, gang: Gang) -> int:
        """Return how many more pods must be held at once.

        This depends only on the pods, because that is all that a new leader knows.
        """
        if not (gang_spec := gang.spec):
            return 1 if self.has_pod_groups or not gang.members else 0
        if gang_spec.problem:
            return 1
        policy = gang_spec.policy or self.args.default_match_policy
        members = gang.members.values()
        running = (member for member in members if member.is_staying or member.uid in self.admitted)
        if policy is MatchPolicy.ONLY_WAITING:
            return gang_spec.minimum
        if policy is MatchPolicy.WAITING_AND_RUNNING:
            return max(gang_spec.minimum - sum(1 for _ in running), 0)
        has_started = any(running) or any(member.phase == "Succeeded" for member in members)
        return 0 if has_started else gang_spec.minimum

    def is_free(self, gang: Gang) -> bool:
        """Return whether a gang's whole group needs no more, so that its pods go one by one."""
        return not (self.need(gang) or any(map(self.need, self.group(gang))))

    def lack(self, gang: Gang) -> str:
        """Return why a gang is not ready for an attempt, or ""."""
        if not (need := self.need(gang)):
            return ""
        if gang.not_naming:
            return f"{gang.key} has not started, and its {keys.GANG_GROUPS} lacks {gang.not_naming}"
        if not gang.spec:
            return f"{gang.key} has no PodGroup, and no pod with {keys.GANG_MINIMUM}"
        if problem := gang.spec.problem or (gang.network and gang.network.problem):
            return f"{gang.key} is malformed: {problem}"
        there = len(self.candidates(gang))
        return f"{gang.key} has {there} of the {need} pods that it needs" if there < need else ""

    def set_pod(self, uid: str, record: PodRecord | None) -> Gang | None:
        """Add, update or remove a pod. Return the gang that it is in, or has left."""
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
        if not last or (last.annotations, last.pod.labels) != (record.annotations, pod.labels):
            gang.annotated = (
                gang_spec_on_pod(pod.labels, record.annotations, pod.namespace) or gang.annotated
            )
            if any(
                keys.GANG_NETWORK in version.annotations for version in (record, last or record)
            ):
                gang.network_on_pods = network_spec_in(record.annotations)
        return gang

    def set_pod_group(self, key: str, pod_group: PodGroup | None) -> None:
        gang = self.gangs.setdefault(key, Gang(key))
        gang.pod_group = pod_group
        self.on_change(key)
        self._prune(gang)

    def _prune(self, gang: Gang) -> None:
        if not (gang.members or gang.pod_group):
            del self.gangs[gang.key]


def _placeholder(key: str, other: Gang | None, naming: Gang) -> Gang:
    if not (other and other.spec):
        return Gang(key)
    return Gang(key, not_naming=naming.key)
