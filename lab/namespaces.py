"""Do something inside a network namespace."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def within(namespace: Path | None, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """On a thread that ends with the call. Sockets that it makes stay in the namespace."""

    def enter_and_call(path: Path) -> T:
        with path.open("rb") as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return call(*args, **kwargs)

    if namespace is None:
        return call(*args, **kwargs)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_call, namespace).result()
