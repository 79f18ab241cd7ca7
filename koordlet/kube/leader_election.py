"""Compete for a Lease, and keep it.

As in client-go, no two clocks are compared: a Lease has lapsed once it has been seen unchanged for
its duration. Its holder stops acting after two thirds of that, so that its calls are over by then.

The kubernetes package has a leader election too. It goes by the system's clock, which can be set,
and it does not stop a leader whose renewal hangs. Either would allow two leaders at once.
"""

import asyncio
import logging
import math
from contextlib import suppress
from datetime import UTC, datetime

from koordlet.control.backoff import Backoff
from koordlet.control.clock import Clock, Timer
from koordlet.control.supervisor import Supervisor
from koordlet.kube.client import ApiError, Json, KubeClient
from koordlet.kube.resources import LEASE

log = logging.getLogger(__name__)

LOOP_NAME = "leader-election"


class LeaderElection:
    def __init__(
        self,
        client: KubeClient,
        clock: Clock,
        *,
        namespace: str,
        name: str,
        identity: str,
        duration_s: float,
    ) -> None:
        self._client = client
        self._clock = clock
        self._namespace = namespace
        self._name = name
        self.identity = identity
        self._duration_s = duration_s
        self._retry_s = duration_s / 7.5
        self.margin_s = duration_s / 3  # the longest that a leader's call may take
        self._held_until_s = 0.0
        self._expiry: Timer | None = None
        self._seen_spec: Json | None = None
        self._seen_since_s = 0.0
        self.holder = ""  # as last seen
        self.won = asyncio.Event()  # set while this replica leads
        self.lost = asyncio.Event()  # set while it does not
        self.lost.set()
        self.overdue = asyncio.Event()  # set while another holder has missed a renewal
        self.on_time = asyncio.Event()  # set while another holder has not

    @property
    def is_held(self) -> bool:
        return self._clock.now_s() < self._held_until_s

    def start(self, supervisor: Supervisor) -> None:
        retry_s = self._retry_s
        steady = Backoff(retry_s, retry_s, jitter=0)  # a leader that backed off would lapse
        supervisor.periodic(LOOP_NAME, retry_s, self._acquire_or_renew, backoff=steady)

    async def release(self) -> None:
        """Give the Lease up, so that the next leader need not wait. Stop the supervisor first."""
        self._stop_leading()
        with suppress(ApiError):
            if (lease := await self._get()) and _holder(lease) == self.identity:
                await self._write(lease, {"holderIdentity": ""})

    async def _acquire_or_renew(self) -> None:
        until_s = self._clock.now_s() + self._duration_s - self.margin_s
        if await self._take() and self._clock.now_s() < until_s:
            self._lead_until(until_s)
        else:
            self._stop_leading()

    def _lead_until(self, until_s: float) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._expiry = self._clock.call_later(until_s - self._clock.now_s(), self._stop_leading)
        self._held_until_s = until_s
        self.lost.clear()
        self.overdue.clear()
        self.on_time.clear()
        self.won.set()

    def _note_lateness(self, *, is_overdue: bool) -> None:
        (self.on_time if is_overdue else self.overdue).clear()
        (self.overdue if is_overdue else self.on_time).set()

    def _stop_leading(self) -> None:
        self._held_until_s = 0
        self.won.clear()
        self.lost.set()

    async def _take(self) -> bool:
        lease = await self._get()
        spec = (lease or {}).get("spec") or {}
        holder = _holder(lease or {})
        if spec != self._seen_spec:
            self._seen_spec = spec
            self._seen_since_s = self._clock.now_s()
        unchanged_s = self._clock.now_s() - self._seen_since_s
        if not lease and self.holder and unchanged_s < self._duration_s:
            return False  # it was deleted: its holder may not know yet, or we are being removed
        if holder not in ("", self.identity) and unchanged_s < spec.get("leaseDurationSeconds", 0):
            if holder != self.holder:
                log.info("standing by: %s holds the Lease %s", holder, self._name)
            self.holder = holder
            self._note_lateness(is_overdue=unchanged_s > 1.5 * self._retry_s)
            return False
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        changes = {"renewTime": now, "leaseDurationSeconds": math.ceil(self._duration_s)}
        if holder != self.identity:
            changes |= {"holderIdentity": self.identity, "acquireTime": now}
            changes["leaseTransitions"] = spec.get("leaseTransitions", -1) + 1
        await self._write(lease, changes)
        self.holder = self.identity
        return True

    @property
    def _call_options(self) -> Json:
        return {"namespace": self._namespace, "timeout_s": self.margin_s, "is_urgent": True}

    async def _get(self) -> Json | None:
        return await self._client.find(LEASE, self._name, **self._call_options)

    async def _write(self, old: Json | None, spec: Json) -> None:
        """Write the Lease. This fails if anyone has written it since `old` was read."""
        if old:
            unchanged = {"resourceVersion": old["metadata"]["resourceVersion"]}
            body = {"metadata": unchanged, "spec": spec}
            await self._client.call("patch", LEASE, self._name, body, **self._call_options)
        else:
            body = {"metadata": {"name": self._name}, "spec": spec}
            await self._client.call("create", LEASE, body=body, **self._call_options)


def _holder(lease: Json) -> str:
    return str((lease.get("spec") or {}).get("holderIdentity") or "")
