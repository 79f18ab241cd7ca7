"""Mend what the kubelet will not ask for again. It prepares and unprepares a claim once."""

import logging
from collections.abc import Iterator

from koordlet.api.dra import OWN_DRIVERS, Driver
from koordlet.api.errors import RefusedError
from koordlet.control.supervisor import Supervisor
from koordlet.dra.preparer import ClaimRef, Preparer
from koordlet.model.allocation import PreparedClaim
from koordlet.model.dra import holdings
from koordlet.model.pod import Pod
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.state.api_pods import ApiPod
from koordlet.qos import claimed

log = logging.getLogger(__name__)

_INTERVAL_S = 0.5
_IDLE_CHECK_S = 30  # between two questions about a claim that no running pod uses


class ClaimRepair:
    def __init__(self, context: ClusterContext, preparer: Preparer) -> None:
        self._context = context
        self._store = context.store
        self._preparer = preparer
        self._inventory: object = None  # as of the last time that the specs were written
        self._checked_pods: set[ApiPod] = set()
        self._idle_since_s: dict[str, float] = {}  # by the ledger's key
        self.problems: list[str] = []
        self.is_caught_up = False  # the ledger has every running pod's claims

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("dra-refresh-specs", _INTERVAL_S, self._refresh_specs)
        supervisor.periodic("dra-repair-claims", _INTERVAL_S, self._repair_claims)

    def _claims(self) -> dict[str, PreparedClaim]:
        return {key: held.claim for key, held in self._store.node.ledger.items() if held.claim}

    async def _refresh_specs(self) -> None:
        """A container that restarts reads its spec again, and fails if that names an old driver."""
        inventory = self._store.node.inventory
        if not inventory.is_scanned or (inventory == self._inventory and not self.problems):
            return
        self._inventory = inventory
        problems = []
        for key, claim in self._claims().items():
            try:
                await self._preparer.refresh_spec(key)
            except RefusedError as error:
                problems.append(f"ResourceClaim {claim.namespace}/{claim.name}: {error}")
        self.problems = problems

    async def _repair_claims(self) -> None:
        store = self._store
        knows_all = store.knows_pods and self._context.objects.pods_listed.is_set()
        if not (knows_all and store.node.discovered.is_scanned):
            return
        running = [pod for pod in store.running_pods() if pod.claims]
        await self._release_unpaid_cores(running)
        await self._recover(running)
        await self._release_abandoned(running)
        self.is_caught_up = True

    async def _release_unpaid_cores(self, running: list[Pod]) -> None:
        """A pod that is resized below its cores would keep them from pods that request CPU."""
        for claim in self._claims().values():
            users = list(_users(claim, running)) if claim.driver == Driver.CPU else []
            objections = [claimed.cpu_objection(pod, self._store.node) for pod in users]
            if objections and all(objections):
                await self._preparer.unprepare(_ref(claim))
                for pod, objection in zip(users, objections, strict=True):
                    self._tell(pod, f"its cores are back in the shared pool: {objection}")

    async def _recover(self, running: list[Pod]) -> None:
        """Enter the claims that the ledger lacks, as after it was lost. Each pod is tried once."""
        listed = set(filter(None, map(self._store.api_pods.find, running)))
        self._checked_pods &= listed
        for api_pod in listed - self._checked_pods:
            for name in api_pod.claims if api_pod.is_active else ():
                await self._recover_claim(api_pod.pod, name)
            self._checked_pods.add(api_pod)

    async def _recover_claim(self, pod: Pod, name: str) -> None:
        try:
            claim = await self._preparer.fetch(pod.namespace, name)
            drivers = OWN_DRIVERS.intersection(r.driver for r in (claim.results if claim else ()))
            for driver in sorted(map(Driver, drivers)):
                key = holdings.claim_key(driver, pod.namespace, name)
                if claim and key not in self._store.node.ledger:
                    await self._preparer.prepare(ClaimRef(driver, *claim.key, claim.metadata.uid))
        except RefusedError as error:
            self._tell(pod, f"it does not hold the ResourceClaim {name}: {error}")

    async def _release_abandoned(self, running: list[Pod]) -> None:
        """Release the claims that a kubelet has forgotten, as one whose directory was wiped has."""
        now_s = self._context.clock.now_s()
        uids = {pod.uid for pod in self._store.running_pods()}
        idle = {
            key: claim
            for key, claim in self._claims().items()
            if uids.isdisjoint(claim.pods) and not any(_users(claim, running))
        }
        self._idle_since_s = {key: self._idle_since_s.get(key, now_s) for key in idle}
        for key, claim in idle.items():
            if now_s >= self._idle_since_s[key] + _IDLE_CHECK_S:
                live = await self._preparer.fetch(claim.namespace, claim.name)
                if not (live and live.metadata.uid == claim.uid and live.status.allocation):
                    await self._preparer.unprepare(_ref(claim))
                self._idle_since_s[key] = now_s

    def _tell(self, pod: Pod, message: str) -> None:
        log.warning("%s: %s", pod.title, message)
        if api_pod := self._store.api_pods.find(pod):
            self._context.recorder.record(api_pod.event("ClaimNotHeld", message))


def _users(claim: PreparedClaim, pods: list[Pod]) -> Iterator[Pod]:
    for pod in pods:
        if pod.namespace == claim.namespace and any(c.name == claim.name for c in pod.claims):
            yield pod


def _ref(claim: PreparedClaim) -> ClaimRef:
    return ClaimRef(Driver(claim.driver), claim.namespace, claim.name, claim.uid)
