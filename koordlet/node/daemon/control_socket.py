"""The root-only socket over which commands ask the running daemon."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from koordlet.api.errors import RefusedError
from koordlet.host import unix_http
from koordlet.node.state.state_dir import CONTROL_SOCKET

_TIMEOUT_S = 20


class NotRunningError(RefusedError):
    """No daemon answers to this user on the state directory."""


@contextmanager
def _address(state_dir: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes, so name the directory by a descriptor."""
    descriptor = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{CONTROL_SOCKET}"
    finally:
        os.close(descriptor)


@contextmanager
def listening(state_dir: Path) -> Iterator[socket.socket]:
    """Listen on the control socket. The caller holds the lock, so an existing one is stale."""
    path = state_dir / CONTROL_SOCKET
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, _address(state_dir) as address:
        try:
            listener.bind(address)
            path.chmod(0o600)  # nobody can connect before `listen`
            listener.listen()
        except OSError as error:
            raise RefusedError(f"cannot listen on {path}: {error.strerror}") from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def ask(state_dir: Path, route: str, **query: str) -> dict[str, Any]:
    try:
        with _address(state_dir) as address:
            status, body = unix_http.get(address, f"{route}?{urlencode(query)}", _TIMEOUT_S)
    except (FileNotFoundError, ConnectionRefusedError):
        raise NotRunningError(f"no koordlet is running on --state-dir {state_dir}") from None
    except PermissionError:
        raise NotRunningError(f"only root may ask the daemon in {state_dir}; use sudo") from None
    except OSError as error:
        raise RefusedError(f"the daemon in {state_dir} did not answer: {error}") from None
    if status != HTTPStatus.OK:
        raise RefusedError(body.decode().strip())
    return dict(json.loads(body))
