"""Call each group's pods to the scheduler in its turn, make their binds wait, and report."""

import asyncio
import logging
from contextlib import suppress

from koordlet.api import keys
from koordlet.cluster.census import Census
from koordlet.cluster.gangs import statuses
from koordlet.cluster.gangs.gang import KIND, PodGroup
from koordlet.cluster.gangs.roll import Gang
from koordlet.cluster.gangs.turns import Turn
from koordlet.cluster.link import Link, unless_overtaken
from koordlet.cluster.metrics import Metrics
from koordlet.cluster.placing.records import Record
from koordlet.cluster.waiting import WaitingRoom
from koordlet.kube.client import POD, POD_GROUP, ApiError
from koordlet.kube.pod_writer import GONE, Notice

log = logging.getLogger(__name__)

_LONGEST_BIND_S = 50  # the chart gives binds 60. The place stays held, and the scheduler asks again
_LASTING_S = 3  # a gang's pods come one by one, and each count is not worth an Event


class GangKeeper:
    def __init__(self, census: Census, waiting: WaitingRoom, link: Link, metrics: Metrics) -> None:
        self._census = census
        self._roll = census.roll
        self._turns = census.turns
        self._waiting = waiting
        self._link = link
        self._metrics = metrics
        self._ends: dict[Turn, asyncio.Event] = {}
        self._keys: dict[str, str] = {}  # of the PodGroups, by UID
        self._news: dict[str, tuple[str, float | None]] = {}  # and since when, until it is told
        self._lifted: set[str] = set()  # until the watch shows it

    def set_pod_group(self, uid: str, pod_group: PodGroup | None) -> None:
        if pod_group:
            self._keys[uid] = pod_group.key
            self._roll.set_pod_group(pod_group.key, pod_group)
        elif (key := self._keys.pop(uid, "")) and key not in self._keys.values():
            self._roll.set_pod_group(key, None)

    async def wait_out(self, turn: Turn) -> None:
        """While its bind is under way, kube-scheduler counts the pod as being on that node."""
        if not turn.is_over:
            with suppress(TimeoutError):
                ended = self._ends.setdefault(turn, asyncio.Event())
                await asyncio.wait_for(ended.wait(), _LONGEST_BIND_S)
        self.wake()

    def wake(self, *, everyone: bool = False) -> None:
        for turn in [turn for turn in self._ends if turn.is_over or everyone]:
            self._ends.pop(turn).set()

    def advance(self) -> None:
        self._turns.advance()
        self.wake()
        ended = self._turns.ended
        self._turns.ended = []
        for turn, failure in ended:
            self._metrics.gang_turns.labels("failed" if failure else "started").inc()
            names = ", ".join(gang.key for gang in turn.group)
            log.info("gang %s %s", names, f"lets go: {failure}" if failure else "starts")

    async def call(self) -> None:
        census = self._census
        self._lifted &= census.gated
        for turn in list(self._turns.lanes.values()):
            for record in [one for gang in turn.group for one in self._roll.candidates(gang)]:
                if not (turn.is_over or record.uid in turn.called or record.uid in turn.held):
                    is_gated = record.uid in census.gated and record.uid not in self._lifted
                    await (self._lift(record) if is_gated else self._waiting.touch(record.pod))
                    turn.called.add(record.uid)
        is_open: dict[Gang | None, bool] = {None: True}
        for uid in census.gated - self._lifted:
            if found := census.records.get(uid):
                if (gang := self._roll.of(found)) and gang not in is_open:
                    is_open[gang] = not gang.is_gated or self._roll.is_free(gang)
                if is_open[gang]:
                    await self._lift(found)

    async def _lift(self, record: Record) -> None:
        await self._link.alone(record.pod.title, self._drop_gate, record)

    async def _drop_gate(self, record: Record) -> None:
        pod = record.pod
        others = [{"name": one} for one in record.gates if one != keys.GANG_GATE]
        patch = {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": others}}
        try:
            await self._link.call("patch", POD, pod.name, patch, namespace=pod.namespace)
            self._lifted.add(pod.uid)
        except ApiError as error:
            if error.status not in GONE:  # or another gate has just been lifted
                raise

    async def report(self) -> None:
        now_s = self._census.books.now_s
        news = {}
        for gang in list(self._roll.gangs.values()):
            has_turn = bool(self._turns.turn_of(gang))
            if gang.pod_group:
                with unless_overtaken():
                    await self._link.alone(f"{KIND} {gang.key}", self._write_status, gang, has_turn)
            if (pods := self._roll.candidates(gang)) and not (has_turn or self._roll.is_free(gang)):
                text, since_s = self._news.get(gang.key, ("", None))
                since_s = since_s if text == gang.news else now_s
                if since_s is not None and now_s >= since_s + _LASTING_S:
                    await self._link.announce(_notice(gang, pods[0]))
                    since_s = None
                news[gang.key] = gang.news, since_s
            await asyncio.sleep(0)
        self._news = news

    async def _write_status(self, gang: Gang, has_turn: bool) -> None:
        if (pod_group := gang.pod_group) and not pod_group.terms.problem:
            status = statuses.status_of(gang, self._census.books.now_s, has_turn=has_turn)
            if status != pod_group.whole.get("status"):
                await self._link.report(POD_GROUP, pod_group.whole, status, {})


def _notice(gang: Gang, first: Record) -> Notice:
    if not gang.pod_group:
        return Notice("Pod", first.pod.namespace, first.pod.name, first.uid, "GangWaits", gang.news)
    meta = gang.pod_group.whole["metadata"]
    about = KIND, meta["namespace"], meta["name"], meta["uid"]
    return Notice(*about, "GangWaits", gang.news, POD_GROUP.api_version)
