"""Die at each step of some work in turn."""

import itertools
import os
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

FILE_STEPS = [(os, "fsync"), (Path, "replace"), (Path, "unlink")]


class Death(BaseException):
    """No handler of the product's catches it, and no later step is taken."""


def die_at(number, steps, work):
    """`steps` are objects and their functions' names. An append to a journal is two more."""
    counter = itertools.count()
    write = os.write

    def step():
        if next(counter) >= number:
            raise Death

    def guarded(function):
        return lambda *args, **kwargs: (step(), function(*args, **kwargs))[1]

    def torn_write(descriptor, data):
        if not os.readlink(f"/proc/self/fd/{descriptor}").endswith("journal"):
            return write(descriptor, data)
        step()
        write(descriptor, data[: len(data) // 2])
        step()
        return len(data) // 2 + write(descriptor, data[len(data) // 2 :])

    with ExitStack() as stack:
        stack.enter_context(patch.object(os, "write", torn_write))
        for owner, name in (*FILE_STEPS, *steps):
            stack.enter_context(patch.object(owner, name, guarded(getattr(owner, name))))
        try:
            work()
        except Death:
            return True
    return False


def after_each_death(steps, work):
    """Yields after each, and once more after a run that was left to finish."""
    for number in itertools.count():
        has_died = die_at(number, steps, work)
        yield number
        if not has_died:
            return
