import asyncio

import pytest

from koordlet.kube.client import ApiError
from koordlet.kube.setbacks import Setbacks


class Writer:
    def __init__(self):
        self.now_s = 0
        self.tries = 0
        self.setbacks = Setbacks(lambda: self.now_s)

    def attempt(self, subject, error=None, after_s=0):
        async def write():
            self.tries += 1
            if error:
                raise error

        self.now_s += after_s
        return asyncio.run(self.setbacks.attempt(subject, write))


def test_a_refused_object_rests_alone_and_its_cause_is_logged_once(caplog):
    writer = Writer()
    refusal = ApiError("denied", 403, is_particular=True)
    assert [writer.attempt("a", refusal), writer.attempt("b")] == [False, True]
    assert writer.attempt("a", after_s=9) is False
    assert writer.tries == 2
    assert writer.attempt("a", refusal, after_s=2) is False
    assert writer.tries == 3
    assert caplog.messages == ["a: denied"]
    assert writer.attempt("a", after_s=11)
    writer.attempt("a", refusal, after_s=601)  # by now it is forgotten
    assert caplog.messages == ["a: denied"] * 2


def test_what_would_stop_every_write_is_raised():
    writer = Writer()
    with pytest.raises(ApiError, match="missing permission"):
        writer.attempt("a", ApiError("missing permission", 403))
    assert writer.attempt("a")
