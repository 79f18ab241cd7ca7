"""What a container needs so that HAMi-core holds it to its share of a GPU."""

from koordlet.model.device import TMPFS, Isolation, Mount

CACHE_VARIABLE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"
# A private file, in which a container's processes add up their usage. Its default place is /tmp,
# which may be read-only, or shared with another container.
CACHE_MOUNT = Mount(TMPFS, "/run/hami-core", read_only=False)
CACHE_FILE = f"{CACHE_MOUNT.destination}/cache"
_LOCK_DIR = "/tmp/vgpulock"  # where the library looks, inside the container


def limits(memory_bytes: int, core_percent: int) -> dict[str, str]:
    """Return the variables that set its limits. An amount of 0 sets none."""
    amounts = {"CUDA_DEVICE_MEMORY_LIMIT": memory_bytes, "CUDA_DEVICE_SM_LIMIT": core_percent}
    return {name: str(amount) for name, amount in amounts.items() if amount}


def mounts(isolation: Isolation) -> list[Mount]:
    return [
        Mount(isolation.library, isolation.library, read_only=True),
        Mount(isolation.lock_dir, _LOCK_DIR, read_only=False),
    ]
