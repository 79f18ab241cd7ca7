"""Prepare and unprepare claims: put each into the ledger, and write its CDI spec."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote

from koordlet.api.dra import Driver
from koordlet.api.errors import InputError, RefusedError
from koordlet.api.resource_claims import ResourceClaim, read_claim
from koordlet.control.worker import Worker
from koordlet.dra import cdi, preparation
from koordlet.dra.spec_files import SpecFiles
from koordlet.kube.resources import POD, RESOURCE_CLAIM
from koordlet.model.allocation import Allocation, PreparedClaim
from koordlet.model.dra.holdings import claim_key
from koordlet.model.pod import Pod
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.state.api_pods import ApiPod, read_api_pod
from koordlet.node.state.events import ClaimChanged, ClaimRefused

_TIMEOUT_S = 10  # the kubelet gives a call 45 s
_POLL_S = 0.1
CDI_IS_OFF = (
    "containerd has CDI off, so a container would start without its devices;"
    " set enable_cdi = true in its configuration"
)
_CDI_IS_UNKNOWN = (
    "the runtime has not told koordlet whether it has CDI on, without which a container would"
    " start without its devices; wait, or check the daemon's --runtime-socket"
)


class ClaimRef(NamedTuple):
    driver: Driver
    namespace: str
    name: str
    uid: str

    @property
    def key(self) -> str:
        return claim_key(self.driver, self.namespace, self.name)


class Preparer:
    """Its methods raise RefusedError or ApiError, and can be repeated."""

    def __init__(
        self,
        context: ClusterContext,
        files: SpecFiles,
        wait_until_saved: Callable[[], Awaitable[None]],
    ) -> None:
        self._context = context
        self._store = context.store
        self._files = files
        self._wait_until_saved = wait_until_saved
        self._worker = Worker()
        self._lock = asyncio.Lock()  # keeps an entry and its file in step
        self._last: ResourceClaim | None = None

    async def fetch(self, namespace: str, name: str) -> ResourceClaim | None:
        found = await self._context.client.find(
            RESOURCE_CLAIM,
            quote(name, safe=""),
            namespace=quote(namespace, safe=""),
            timeout_s=_TIMEOUT_S,
            is_urgent=True,
        )
        try:
            return read_claim(found) if found else None
        except InputError as error:
            raise RefusedError(f"the claim cannot be read: {error}") from None

    async def prepare(self, ref: ClaimRef) -> PreparedClaim:
        try:
            claim = await self._prepare(ref)
        except RefusedError as error:
            self._store.apply(ClaimRefused(ref.key, str(error)))
            raise
        self._store.apply(ClaimRefused(ref.key, ""))
        return claim

    async def _prepare(self, ref: ClaimRef) -> PreparedClaim:
        claim = self._just_prepared(ref) or await self.fetch(ref.namespace, ref.name)
        if not claim or claim.metadata.uid != ref.uid:
            raise RefusedError("the claim has been deleted; delete the pod too")
        if ref.driver is not Driver.CPU:
            await self._check_devices_can_be_given()
        pods = [pod for uid in claim.pods if (pod := await self._pod(claim, uid))]
        async with self._lock:
            earlier = self._store.node.ledger.get(ref.key)
            allocation = self._checked(ref, claim, pods)
            assert allocation.claim
            if allocation != earlier:
                self._store.apply(ClaimChanged(ref.key, allocation))
            try:
                await self._write_spec(allocation.claim)
            except RefusedError:
                self._store.apply(ClaimChanged(ref.key, earlier))
                raise
            if earlier and earlier.claim and earlier.claim.uid != ref.uid:
                await self._worker.run(self._files.remove, ref.driver, earlier.claim.uid)
            self._last = claim
        await self._wait_until_saved()  # the kubelet will not ask again
        return allocation.claim

    async def _check_devices_can_be_given(self) -> None:
        if not self._store.node.discovered.is_scanned:
            raise RefusedError("koordlet is still looking for the node's devices; wait")
        # After a start the runtime answers within seconds, and the kubelet's retry takes longer.
        clock = self._context.clock
        deadline_s = clock.now_s() + _TIMEOUT_S
        while self._store.runtime.has_cdi is None:
            if clock.now_s() >= deadline_s:
                raise RefusedError(_CDI_IS_UNKNOWN)
            await clock.sleep(_POLL_S)
        if not self._store.runtime.has_cdi:
            raise RefusedError(CDI_IS_OFF)

    def _just_prepared(self, ref: ClaimRef) -> ResourceClaim | None:
        """The kubelet calls a claim's drivers in turn. Its allocation cannot change meanwhile."""
        last = self._last
        self._last = None  # a call that fails is repeated with a fresh copy
        is_same = last and last.metadata.uid == ref.uid
        return last if is_same and ref.key not in self._store.node.ledger else None

    async def unprepare(self, ref: ClaimRef) -> None:
        async with self._lock:
            self._last = None
            self._store.apply(ClaimRefused(ref.key, ""))
            await self._worker.run(self._files.remove, ref.driver, ref.uid)
            held = self._store.node.ledger.get(ref.key)
            if held and held.claim and held.claim.uid == ref.uid:
                self._store.apply(ClaimChanged(ref.key, None))
        await self._wait_until_saved()

    async def refresh_spec(self, key: str) -> None:
        """Write a prepared claim's spec again, as after a driver's upgrade has moved its files."""
        async with self._lock:
            if (held := self._store.node.ledger.get(key)) and held.claim:
                await self._write_spec(held.claim)

    def _checked(self, ref: ClaimRef, claim: ResourceClaim, pods: list[Pod]) -> Allocation:
        node_name = self._context.options.node_name
        allocation = preparation.allocation_for(ref.driver, claim, self._store.node, node_name)
        preparation.check(allocation, pods, self._store.with_claim(ref.key, allocation))
        return allocation

    async def _write_spec(self, claim: PreparedClaim) -> None:
        if spec := cdi.spec_of(claim, self._store.node.inventory):
            await self._worker.run(self._files.write, claim.driver, claim.uid, spec)

    async def _pod(self, claim: ResourceClaim, uid: str) -> Pod | None:
        """Return a pod that the claim is reserved for, if it is here and names the claim."""
        namespace, claim_name = claim.key
        name = claim.pods[uid]

        def if_claimant(found: ApiPod | None) -> Pod | None:
            return found.pod if found and found.uid == uid and claim_name in found.claims else None

        if pod := if_claimant(self._store.api_pods.named(namespace, name)):
            return pod
        # The informer may be behind.
        whole = await self._context.client.find(
            POD, quote(name, safe=""), namespace=namespace, timeout_s=_TIMEOUT_S, is_urgent=True
        )
        is_here = whole and whole["spec"].get("nodeName") == self._context.options.node_name
        return if_claimant(read_api_pod(whole) if whole and is_here else None)
