"""The defaults in a pod, where the host is seen through the mounts of Koordinator's DaemonSet."""

import os
from collections.abc import Iterator

TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"

# Each row has a flag, a mount, and the path of the flag's default below that mount.
_MOUNTS = (
    ("cgroup-root-dir", "/host-cgroup", ""),
    ("sys-root-dir", "/host-sys", ""),
    ("sys-fs-root-dir", "/host-sys-fs", ""),
    ("run-root-dir", "/host-run", ""),
    ("nri-socket", "/host-run", "/nri/nri.sock"),
    ("nri-socket", "/host-var-run", "/nri/nri.sock"),
    ("state-dir", "/host-var-run-koordlet", "/state"),
    ("runtime-hooks-addr", "/host-var-run-koordlet", "/koordlet.sock"),
    ("runtime-hooks-config-path", "/host-etc-hookserver", ""),
    ("terway-dir", "/host-var-lib", "/terway/qos"),
    ("host-root-dir", "/proc/1/root", ""),  # with hostPID and privilege
)


def defaults() -> Iterator[tuple[str, str]]:
    """Yield flags with their defaults. If a flag comes twice, the first value counts."""
    yield "addr", ":9316"  # probes come from outside
    yield "runtime-hooks-host-endpoint", "/var/run/koordlet/koordlet.sock"
    for flag, mount, rest in _MOUNTS:
        if os.path.isdir(mount):
            yield flag, mount + rest
