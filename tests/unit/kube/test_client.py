import asyncio
from contextlib import contextmanager
from threading import Event
from types import SimpleNamespace

import pytest

from koordlet.kube import transport
from koordlet.kube.client import ApiError, KubeClient
from koordlet.kube.resources import POD
from tests.support.fakes.fake_clock import on_a_loop


@on_a_loop
async def test_a_precondition_is_checked_after_the_wait_for_a_thread(monkeypatch):
    sent = []
    may_answer = Event()

    @contextmanager
    def answer(client, verb, resource, name, *more):
        sent.append(name)
        may_answer.wait(30)
        yield SimpleNamespace(read=lambda: b"{}")

    def precondition():
        if may_answer.is_set():
            raise ApiError("too late")

    monkeypatch.setattr(transport, "connect", lambda path: None)
    monkeypatch.setattr(KubeClient, "open", answer)
    client = KubeClient(None)
    ahead = [asyncio.create_task(client.call("get", POD, "other")) for _ in range(50)]
    late = asyncio.create_task(client.call("create", POD, "late", precondition=precondition))
    await asyncio.sleep(0)
    may_answer.set()
    await asyncio.gather(*ahead)
    with pytest.raises(ApiError, match="too late"):
        await late
    assert "late" not in sent
