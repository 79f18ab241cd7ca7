"""Pass work from another thread to the event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVarTuple

Args = TypeVarTuple("Args")


def call_on_loop(
    loop: asyncio.AbstractEventLoop, call: Callable[[*Args], object], *args: *Args
) -> None:
    """Schedule a call from any thread. At shutdown, once the loop has closed, it is dropped."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(call, *args)
