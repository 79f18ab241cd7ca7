"""Stand for a Lease, and keep it.

As in client-go, no two clocks are compared: a Lease has lapsed once it has been seen unchanged for
its duration. Its holder stops acting after two thirds of that, so that its calls are over by then.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

from koordlet.cluster.link import Link
from koordlet.kube.client import LEASE, SCHEDULER_LEASE, ApiError, Json

log = logging.getLogger(__name__)


class Lease:
    def __init__(self, link: Link, identity: str, duration_s: float) -> None:
        """`link` must be its own, so that a renewal never queues behind other calls."""
        self._link = link
        self._identity = identity
        self._duration_s = duration_s
        self.margin_s = duration_s / 3  # the longest that a leader's call may take
        self._retry_s = duration_s / 7.5
        self._held_until_s = 0.0
        self._seen: tuple[object, float] = None, 0  # its spec, and since when
        self.holder = ""  # as last seen

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._held_until_s

    async def win(self) -> None:
        while not await self._try():  # noqa: ASYNC110
            await asyncio.sleep(self._retry_s)

    async def hold(self) -> None:
        """Returns when it is lost."""
        while self.is_held:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._held_until_s - time.monotonic()):
                    await asyncio.sleep(self._retry_s)
                    await self._try()

    async def release(self) -> None:
        """So that the next leader need not wait."""
        self._held_until_s = 0
        with suppress(ApiError):
            if (lease := await self._get()) and _holder(lease) == self._identity:
                await self._write(lease, {"holderIdentity": ""})

    async def _try(self) -> bool:
        started_s = time.monotonic()
        try:
            is_ours = await self._take()
            self._held_until_s = started_s + self._duration_s - self.margin_s if is_ours else 0
            self._link.troubles.note("lease", None)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                self._link.troubles.note("lease", error)
        return self.is_held

    async def _take(self) -> bool:
        lease = await self._get()
        spec = (lease or {}).get("spec") or {}
        holder = _holder(lease or {})
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        if not lease and self.holder and time.monotonic() < self._seen[1] + self._duration_s:
            return False  # it was deleted: its holder may not know yet, or we are being removed
        lapses_s = self._seen[1] + spec.get("leaseDurationSeconds", 0)
        if holder not in ("", self._identity) and time.monotonic() < lapses_s:
            if holder != self.holder:
                log.info("standing by: %s holds the Lease %s", holder, SCHEDULER_LEASE)
            self.holder = holder
            return False
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        terms = {"renewTime": now, "leaseDurationSeconds": math.ceil(self._duration_s)}
        if holder != self._identity:
            terms |= {"holderIdentity": self._identity, "acquireTime": now}
            terms["leaseTransitions"] = spec.get("leaseTransitions", -1) + 1
        await self._write(lease, terms)
        self.holder = self._identity
        return True

    async def _get(self) -> Json | None:
        where = {"namespace": self._link.namespace, "timeout_s": self.margin_s}
        return await self._link.find(LEASE, SCHEDULER_LEASE, **where)

    async def _write(self, old: Json | None, spec: Json) -> None:
        """It fails if anyone has written since `old` was read."""
        where = {"namespace": self._link.namespace, "timeout_s": self.margin_s}
        if old:
            body = {
                "metadata": {"resourceVersion": old["metadata"]["resourceVersion"]},
                "spec": spec,
            }
            await self._link.call("patch", LEASE, SCHEDULER_LEASE, body, **where)
        else:
            body = {"metadata": {"name": SCHEDULER_LEASE}, "spec": spec}
            await self._link.call("create", LEASE, body=body, **where)


def _holder(lease: Json) -> str:
    return str((lease.get("spec") or {}).get("holderIdentity") or "")
