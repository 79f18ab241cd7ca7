"""Probe a Unix socket."""

import socket
from pathlib import Path


def socket_problem(path: Path) -> str:
    """Say why a socket cannot be reached. A dead server leaves one behind, so this connects."""
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(2)
            link.connect(str(path))
    except FileNotFoundError:
        return f"{path} does not exist"
    except OSError as error:
        return f"cannot reach the runtime at {path}: {error.strerror or error}"
    return ""
