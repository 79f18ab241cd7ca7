"""Where any thread reports what it has done, without waiting for a disk."""

import time
from collections import deque

from koordlet.model.action import Action, ActionKind

_MOST_WAITING = 5000


class ActionQueue:
    def __init__(self) -> None:
        self._waiting: deque[Action] = deque(maxlen=_MOST_WAITING)

    def add(
        self, kind: ActionKind, subject: str, what: str, reason: str, resource: str = ""
    ) -> None:
        self._waiting.append(Action(time.time(), kind, subject, what, reason, resource))

    def take_all(self) -> list[Action]:
        """Only one thread may take."""
        return [self._waiting.popleft() for _ in range(len(self._waiting))]
