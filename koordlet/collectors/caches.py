"""Last-level cache occupancy and memory bandwidth, by resctrl group."""

from koordlet.collectors import usage
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.targets import TargetKind
from koordlet.control.supervisor import Supervisor
from koordlet.host.meters import resctrl
from koordlet.host.meters.resctrl import ResctrlSample
from koordlet.host.resctrl import DEFAULT_GROUP
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.resctrl import OWN_PREFIX

_GATE = "ResctrlCollector"
# Each class's resctrl group, and its metric label. The default group has all other tasks.
CLASS_GROUPS = {"LSR": "LSR", "LS": "LS", "BE": "BE", DEFAULT_GROUP: "default"}


def pod_group(uid: str) -> str:
    return OWN_PREFIX + uid


def figures(now: ResctrlSample, before: ResctrlSample | None) -> dict[tuple[str, int], float]:
    """Return occupancy in bytes, and bandwidth in bytes a second, by event and cache id."""
    found: dict[tuple[str, int], float | None] = {}
    for key, value in now.values.items():
        if key[0] == resctrl.OCCUPANCY:
            found[key] = value
        elif before:
            found[key] = usage.rate(value, before.values.get(key), now.at_s - before.at_s)
    return {key: figure for key, figure in sorted(found.items()) if figure is not None}


class CacheCollector:
    def __init__(self, context: CollectorContext) -> None:
        self._context = context
        self._mount = context.options.resctrl_mount
        self._obstacle = resctrl.obstacle(self._mount)
        self._last: dict[str, ResctrlSample] = {}

    def status(self) -> FeatureStatus:
        working = FeatureStatus(_GATE, "resctrl", *self._obstacle or ())
        return self._context.gate_is_off(_GATE) or working

    def start(self, supervisor: Supervisor) -> None:
        if not self._context.gate_is_off(_GATE):
            supervisor.periodic(
                "collect-resctrl", self._context.options.detail_interval_s, self._collect
            )

    async def _collect(self) -> None:
        context = self._context
        pods = (await context.targets.current()).of(TargetKind.POD)
        caches = await context.worker.run(
            self._read, [target.pod.uid for target in pods if target.pod]
        )
        context.post(context.options.detail_interval_s, caches=caches)

    def _read(self, uids: list[str]) -> dict[str, dict[tuple[str, int], float]]:
        self._obstacle = resctrl.obstacle(self._mount)  # it may be mounted at any time
        present = set() if self._obstacle else resctrl.groups(self._mount)
        groups = present.intersection((*CLASS_GROUPS, *map(pod_group, uids)))
        before = self._last
        self._last = {g: resctrl.read_group(self._mount, g) for g in groups}
        return {group: figures(now, before.get(group)) for group, now in self._last.items()}
