"""What is done to pods: allocations written back, Events, and requests to evict."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from koordlet.api import keys
from koordlet.kube import fields
from koordlet.kube.client import EVENT, POD, TIMEOUT_S, Api, ApiError, Json
from koordlet.kube.context import Context
from koordlet.kube.pods import Listed
from koordlet.kube.setbacks import Setbacks
from koordlet.model.allocation import Allocation, result_annotations
from koordlet.model.objects import timestamp

log = logging.getLogger(__name__)

_MOST_EVENTS = 20  # about one pod, whose owner can edit its annotations without end
GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


def result_notes(allocation: Allocation, node_name: str) -> dict[str, str | None]:
    return {**result_annotations(allocation), keys.ALLOCATED_BY: node_name}


class Annotator:
    """Writes local allocations back, as koord-scheduler would have."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._inputs: object = None
        self._sent: dict[str, tuple[Listed, Json]] = {}  # until the watch shows it
        self._setbacks = Setbacks()

    async def step(self) -> None:
        context = self._context
        view = self._context.view
        ledger = self._context.local.node.ledger
        inputs = view.revision, ledger
        if not (context.may_write and context.local.knows_pods) or inputs == self._inputs:
            return
        sent = {}
        is_done = True
        for one in [one for one in view.pods.values() if one.pod.uid in ledger]:
            allocation = ledger[one.pod.uid]
            if not allocation.local or one.is_leaving:
                continue
            patch = fields.difference(
                one.results, result_notes(allocation, context.options.node_name)
            )
            is_due = self._sent.get(one.uid) != (one, patch)
            write = partial(self._annotate, one, patch)
            if patch and is_due and not await self._setbacks.attempt(one.pod.title, write):
                is_done = False
            else:
                sent[one.uid] = one, patch
        self._inputs = inputs if is_done else None
        self._sent = sent

    async def _annotate(self, one: Listed, notes: Json) -> None:
        """Through its status, which cannot change its images. The UID guards against a namesake."""
        patch = {"metadata": {"uid": one.uid, "annotations": notes}}
        namespace, name = one.key
        try:
            await self._context.call("patch", POD, name, patch, namespace=namespace, part="status")
        except ApiError as error:
            if error.status not in GONE:
                raise


@dataclass(frozen=True, slots=True)
class Notice:
    kind: str
    namespace: str
    name: str
    uid: str
    reason: str
    message: str
    api_version: str = "v1"

    @classmethod
    def about(cls, one: Listed, reason: str, message: str) -> "Notice":
        return cls("Pod", *one.key, one.uid, reason, message)

    def event(self, node_name: str, now: datetime) -> Json:
        # Named by its content, so that a daemon that has restarted cannot say it twice.
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:16]
        subject = {"kind": self.kind, "name": self.name, "uid": self.uid}
        subject["apiVersion"] = self.api_version
        return {
            "metadata": {"name": f"{self.name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": subject | ({"namespace": self.namespace} if self.namespace else {}),
            "type": "Warning",
            "reason": self.reason,
            "message": self.message[:1000],
            "source": {"component": "koordlet", "host": node_name},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp(now)),
        }


class Announcer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._said: dict[str, set[Notice]] = {}  # by the UID of what they are about
        self._inputs: object = None
        self.pending: list[Notice] = []  # about things that have happened, and left no state

    def _notices(self) -> Iterator[Notice]:
        view = self._context.view
        turned_away = self._context.local.turned_away
        starved = self._context.local.node.steering.batch.starved
        yield from self.pending
        for problem in (problem for problems in view.problems.values() for problem in problems):
            name = self._context.options.node_name  # as the kubelet has it, which kubectl relies on
            yield Notice("Node", "", name, name, "InvalidPolicy", problem)
        for one in view.pods.values():
            if one.pod.warnings and not one.is_finished:
                yield from (
                    Notice.about(one, "InvalidAnnotation", text) for text in one.pod.warnings
                )
            if refusal := turned_away.get(one.pod.uid):
                yield Notice.about(one, "AllocationRefused", refusal)
            if lack := starved.get(one.pod.uid):
                text = f"Services need this node's {lack}, so batch work gets little of it."
                yield Notice.about(one, "BatchStarved", f"{text} The node offers no more Batch.")

    async def step(self) -> None:
        context = self._context
        starved = context.local.node.steering.batch.starved
        inputs = context.view.revision, dict(context.local.turned_away), starved
        if not context.may_write or (inputs == self._inputs and not self.pending):
            return
        notices = list(self._notices())
        for notice in notices:
            said = self._said.setdefault(notice.uid, set())
            if notice not in said and (len(said) < _MOST_EVENTS or notice.kind == "Node"):
                await self._send(notice)
                said.add(notice)
        self.pending[:] = [notice for notice in self.pending if notice not in notices]
        pods = {one.uid for one in context.view.pods.values()}
        self._said = {
            uid: said if uid in pods else said.intersection(notices)
            for uid, said in self._said.items()
            if uid in pods or uid == context.options.node_name
        }
        self._inputs = inputs

    async def _send(self, notice: Notice) -> None:
        event = notice.event(self._context.options.node_name, datetime.now(UTC))
        try:
            await self._context.call(
                "create", EVENT, body=event, namespace=notice.namespace or "default"
            )
        except ApiError as error:
            if error.is_particular:  # its namespace is going, or allows no more Events
                log.info("no Event about %s %s: %s", notice.kind, notice.name, error)
            elif error.status not in GONE:  # it has been said, or its namespace is gone
                raise


def eviction_of(name: str, uid: str, *, is_trial: bool = False) -> Json:
    options = {"preconditions": {"uid": uid}, "dryRun": ["All"] * is_trial}
    about = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    return about | {"deleteOptions": options}


def request_eviction(api: Api, one: Listed, timeout_s: float = TIMEOUT_S) -> None:
    """Blocks."""
    namespace, name = one.key
    where: Json = {"namespace": namespace, "part": "eviction", "timeout_s": timeout_s}
    api.call("create", POD, name, eviction_of(name, one.uid), **where)
