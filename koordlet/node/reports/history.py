"""The answers to `koordlet why` and `koordlet log`, as JSON values. The keys are public."""

import time
from datetime import UTC, datetime
from typing import Any

from koordlet.api.errors import RefusedError, suggest
from koordlet.attribution import advice, summary
from koordlet.model.action import HOST, Action
from koordlet.model.applications import PREFIX, applications_on
from koordlet.model.blame import CauseKind, Contended, Episode
from koordlet.model.dra import holdings
from koordlet.model.manifests.objects import timestamp_at
from koordlet.node.controllers.attribution.controller import AttributionController
from koordlet.node.controllers.cut_recorder import CutRecorder
from koordlet.node.history.recorder import HistoryRecorder
from koordlet.node.state.store import NodeStore
from koordlet.qos.protection import scope
from koordlet.qos.tenant import Tenant

Json = dict[str, Any]

MOST_ENTRIES = 10_000
_MOST_CAUSES = 10
_LEAST_STALL_S = 0.05  # Less than that in all is a hiccup.
_LEAST_SHARE = 0.02


class HistoryReports:
    def __init__(
        self,
        store: NodeStore,
        history: HistoryRecorder,
        attribution: AttributionController,
        cuts: CutRecorder,
    ) -> None:
        self._store = store
        self._history = history
        self._attribution = attribution
        self._cuts = cuts

    async def why(self, name: str, window_s: float) -> Json:
        """Say what slowed a pod or a host application. Raises RefusedError if it is not known."""
        title = await self._title_of(name)
        since_s = time.time() - window_s
        totals = summary.totals(await self._history.episodes(title, since_s), since_s)
        totals = [total for total in totals if total.blame.stalled_s >= _LEAST_STALL_S]
        stalled_s = dict.fromkeys(Contended, 0.0)
        unknown_s = {}
        for blame, _, _ in totals:
            stalled_s[blame.cause.resource] += blame.stalled_s
            if blame.kind is CauseKind.UNKNOWN:
                unknown_s[blame.cause.resource] = round(blame.stalled_s, 2)
        whole_s = sum(stalled_s.values())
        named = [
            total
            for total in totals
            if total.blame.kind is not CauseKind.UNKNOWN
            and total.blame.stalled_s >= _LEAST_SHARE * whole_s
        ]
        namespace, _, short_name = title.partition("/")
        is_application = title.startswith(PREFIX)
        store = self._store
        api_pod = None if is_application else store.api_pods.named(namespace, short_name)
        claims = holdings.claims_json(api_pod.pod, store.node.ledger) if api_pod else []
        refusals = store.allocations.claim_refusals(api_pod.pod) if api_pod else []
        return {
            "kind": "HostApplication" if is_application else "Pod",
            "namespace": "" if is_application else namespace,
            "name": short_name,
            "node": self._attribution.node_name,
            "causes": [await self._cause(total, whole_s) for total in named[:_MOST_CAUSES]],
            "stalledSeconds": {of: round(seconds, 2) for of, seconds in stalled_s.items()},
            "unknownSeconds": unknown_s,
            "resourceClaims": claims,
            "warnings": [*refusals, *self._limits_of_the_answer(title)],
        }

    async def log(self, name: str, window_s: float) -> Json:
        """List what was done to one subject, or with no name to all."""
        title = await self._title_of(name) if name not in ("", HOST) else name
        actions = await self._history.actions(title, time.time() - window_s, MOST_ENTRIES + 1)
        warnings = [self._history.problem] if self._history.problem else []
        if len(actions) > MOST_ENTRIES:
            warnings.append(f"only the latest {MOST_ENTRIES} entries are shown; name a pod")
        return {"entries": list(map(_entry, actions[-MOST_ENTRIES:])), "warnings": warnings}

    async def _title_of(self, name: str) -> str:
        """A name alone is a pod's in the default namespace, or else a host application's."""
        store = self._store
        present = {pod.title for pod in store.pods}
        present |= {api_pod.pod.title for api_pod in store.api_pods}
        present |= {application.title for application in applications_on(store.node)}
        titles = [name] if "/" in name else [f"default/{name}", PREFIX + name]
        for title in titles:
            if title in present:
                return title
        for title in titles:
            if await self._history.knows(title):
                return title
        hint = suggest(titles[0], present)
        raise RefusedError(f"no pod {titles[0]} is on this node, or in its history{hint}")

    async def _cause(self, total: Episode, whole_s: float) -> Json:
        blame = total.blame
        cause = blame.cause
        is_batch = self._is_batch(cause.owner)
        action = await self._action_on(cause.owner, total)
        if is_batch and not action:  # Suppression, and a link's classes, hold all batch work.
            action = await self._action_on(HOST, total)
        was_acted_on = bool(action) and "would be" not in action
        return {
            "kind": blame.kind,
            "resource": cause.resource,
            "owner": cause.owner,
            "stalledSeconds": round(blame.stalled_s, 2),
            "share": round(blame.stalled_s / whole_s, 2),
            "evidence": "measured" if cause.is_measured else "inferred",
            "action": action,
            "limit": cause.limit,
            "advice": advice.advice_for(blame, is_owner_batch=is_batch, was_acted_on=was_acted_on),
            "firstTime": timestamp_at(total.start_s),
            "lastTime": timestamp_at(total.end_s),
        }

    async def _action_on(self, subject: str, total: Episode) -> str:
        actions = await self._history.actions(subject, 0, MOST_ENTRIES)
        in_force = (
            cut.what
            for target, cut in self._cuts.cuts.items()
            if target.subject == subject and target.resource is total.blame.cause.resource
        )
        return advice.action_taken(total, actions, next(in_force, ""), _clock_time)

    def _is_batch(self, title: str) -> bool | None:
        tenants: list[Tenant] = [*self._store.running_pods(), *applications_on(self._store.node)]
        return next((scope.is_batch(tenant) for tenant in tenants if tenant.title == title), None)

    def _limits_of_the_answer(self, title: str) -> list[str]:
        general, of_cpu = self._attribution.statuses()
        warnings = [self._history.problem, general.reason]
        if of_cpu.reason and not general.is_only_off:
            warnings.append(f"causes on the CPU are inferred, and not measured: {of_cpu.reason}")
        refused = self._store.allocations.refused_containers
        warnings += (
            f"this node refuses its containers: {refused[pod.uid]}"
            for pod in self._store.pods
            if pod.title == title and pod.uid in refused
        )
        return list(filter(None, warnings))


def _entry(action: Action) -> Json:
    return {
        "time": timestamp_at(action.at_s),
        "kind": action.kind,
        "subject": action.subject,
        "action": action.what,
        "reason": action.reason,
    }


def _clock_time(time_s: float) -> str:
    """The daemon's time zone need not be the reader's, so this is in UTC, and says so."""
    moment = datetime.fromtimestamp(time_s, UTC)
    is_today = moment.date() == datetime.now(UTC).date()
    return moment.strftime("%H:%M:%S UTC" if is_today else "%Y-%m-%d %H:%M:%S UTC")
