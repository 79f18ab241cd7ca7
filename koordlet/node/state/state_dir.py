"""The directory that holds what must outlive the process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from koordlet.api.errors import RefusedError

CLUSTER = "cluster"
DRA = "dra"  # while it exists, the DRA drivers may have slices or claims to see off
HISTORY = "history.db"
HOOK_REGISTRATION = "hook-registration"
JOURNAL = "journal"
LEDGER = "ledger"
NETWORK_JOURNAL = "network-journal"
PEAKS = "peaks"
PREEXISTING = "preexisting"
RELEASE_NVML = "release-nvml"
CONTROL_SOCKET = "control.sock"


@contextmanager
def locked(state_dir: Path) -> Iterator[None]:
    """Lock the directory. The kernel releases the lock however the process ends."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(state_dir / "lock", os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
    except OSError as error:
        raise RefusedError(f"cannot use --state-dir {state_dir}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 32).decode(errors="replace").strip() or "unknown"
            message = f"another koordlet (pid {holder}) is running on --state-dir {state_dir}"
            raise RefusedError(message) from None
        with suppress(OSError):  # the pid is a courtesy; a full disk must not stop the daemon
            os.write(descriptor, f"{os.getpid():<10}\n".encode())
        yield
    finally:
        os.close(descriptor)
