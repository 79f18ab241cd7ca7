"""See each Reservation through its life: a stand-in, a node, its owners, its end."""

import asyncio
import logging
from collections import Counter
from http import HTTPStatus

from koordlet.cluster.link import Link, skip_on_fault, unless_overtaken
from koordlet.cluster.metrics import Metrics
from koordlet.cluster.placing import stand_ins, statuses
from koordlet.cluster.placing.books import Books
from koordlet.cluster.placing.occupancy import Occupancy
from koordlet.cluster.placing.reservations import KIND, Phase, Reservation
from koordlet.cluster.placing.stand_ins import StandIn
from koordlet.kube import fields
from koordlet.kube.client import POD, RESERVATION, ApiError, Json
from koordlet.kube.pod_writer import Notice
from koordlet.model.allocation import result_annotations

log = logging.getLogger(__name__)

_RETRY_S = 10


class Keeper:
    def __init__(self, books: Books, link: Link, metrics: Metrics) -> None:
        self._books = books
        self._link = link
        self._metrics = metrics
        self.pods: dict[str, StandIn] = {}  # those of our namespace, by name
        self._tended: dict[str, object] = {}  # what each was last tended by, by UID
        self._asked: dict[str, tuple[float, str]] = {}  # a stand-in's next try, and what failed

    async def step(self) -> None:
        books = self._books
        reservations = list(books.reservations.values())
        phases = Counter(one.phase for one in reservations)
        for phase in Phase:
            self._metrics.reservations.labels(phase).set(phases[phase])
        self._tended = {uid: v for uid, v in self._tended.items() if uid in books.reservations}
        unplaced = {
            stand_ins.name_for(one): one
            for one in reservations
            if one.phase is Phase.PENDING and not (one.problem or books.home_of(one.uid))
        }
        self._asked = {name: one for name, one in self._asked.items() if name in unplaced}
        for name in [name for name, one in self.pods.items() if one.stands_for]:
            if name not in unplaced:
                await self._delete_stand_in(name)
        for name in unplaced.keys() - self.pods.keys():
            with skip_on_fault(f"{KIND} {unplaced[name].name}"):
                await self._create_stand_in(name, unplaced[name])
        for uid in list(books.reservations):
            if reservation := books.reservations.get(uid):
                with skip_on_fault(f"{KIND} {reservation.name}"):
                    await self._tend(reservation)
            await asyncio.sleep(0)

    async def _create_stand_in(self, name: str, reservation: Reservation) -> None:
        if self._asked.get(name, (0, ""))[0] > self._books.now_s:
            return
        refusal = ""
        try:
            body = stand_ins.pod_for(reservation, self._books.config.scheduler_name)
            await self._link.call("create", POD, body=body, namespace=self._link.namespace)
        except ApiError as error:
            refusal = "" if error.status == HTTPStatus.CONFLICT else str(error)
        self._asked[name] = self._books.now_s + _RETRY_S, refusal

    async def _delete_stand_in(self, name: str) -> None:
        at_once = {"gracePeriodSeconds": 0}
        with unless_overtaken():
            await self._link.call("delete", POD, name, at_once, namespace=self._link.namespace)
        self.pods.pop(name, None)

    async def _tend(self, reservation: Reservation) -> None:
        books = self._books
        version = reservation.whole["metadata"]["resourceVersion"]
        node = books.occupancy(books.home_of(reservation.uid))
        news = self._news(reservation)
        is_due = books.now_s >= statuses.due_s(reservation, books.config.reservation)
        if self._tended.get(reservation.uid) == (inputs := (version, node, news, is_due)):
            return
        unchanged = {"resourceVersion": version}

        async def write() -> None:
            with unless_overtaken():
                if not reservation.phase.is_over:
                    await self._write(reservation, node, news, unchanged)
                elif is_due:
                    only_so = {"preconditions": unchanged}
                    await self._link.call("delete", RESERVATION, reservation.name, only_so)

        if await self._link.alone(f"{KIND} {reservation.name}", write):
            self._tended[reservation.uid] = inputs

    async def _write(
        self, reservation: Reservation, node: Occupancy | None, news: str, unchanged: Json
    ) -> None:
        """The next thing that it lacks, if there is any."""
        books = self._books
        whole = reservation.whole
        call = self._link.call
        if claim := books.unwritten.get(reservation.uid):  # first, as the status makes them count
            notes = {"annotations": result_annotations(claim.allocation)}
            if meta := fields.difference(whole["metadata"], notes):
                await call("patch", RESERVATION, reservation.name, {"metadata": meta | unchanged})
                return
        status = statuses.status_of(reservation, node, news, books.now_s)
        if status == (old := whole.get("status") or {}):
            return
        patch = {"metadata": unchanged, "status": fields.replacement(old, status)}
        await call("patch", RESERVATION, reservation.name, patch, part="status")
        if status["phase"] != reservation.phase:
            where = f" on {node.site.name}" if node else ""
            log.info("%s %s is %s%s", KIND, reservation.name, status["phase"], where)
        if reservation.problem:
            about = KIND, "", reservation.name, reservation.uid
            notice = Notice(*about, "Invalid", reservation.problem, RESERVATION.api_version)
            await self._link.announce(notice)

    def _news(self, reservation: Reservation) -> str:
        name = stand_ins.name_for(reservation)
        if pod := self.pods.get(name):
            return pod.news
        return self._asked.get(name, (0, ""))[1] or "waiting for the scheduler"
