"""A prepared claim's CDI spec, from which the runtime puts its devices into containers. Pure.

The spec has all that a container needs, so one can start while the daemon is down.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.errors import RefusedError
from koordlet.model.allocation import ClaimedDevice, Grant, PreparedClaim
from koordlet.model.device import (
    NVIDIA_VARIABLE,
    TMPFS,
    ContainerEdits,
    Device,
    DeviceFile,
    Inventory,
    Mount,
    OciHook,
)
from koordlet.qos.devices import hami, injection

Json = dict[str, Any]

_VERSION = "0.5.0"  # the first in which a device's name may begin with a digit, as a UID may
_NO_EDITS = ContainerEdits({}, (), (), ())


def cdi_name(claim: PreparedClaim, device: ClaimedDevice) -> str:
    """Return the name that the kubelet passes to the runtime. A core has none."""
    return f"{_kind(claim)}={_own_name(claim, device)}" if device.grant else ""


def spec_of(claim: PreparedClaim, inventory: Inventory) -> Json | None:
    """Return None for a claim of cores. Raise RefusedError if one of its devices has gone."""
    edits = {
        _own_name(claim, claimed): _edits(claimed, claimed.grant, claim, inventory)
        for claimed in claim.devices
        if claimed.grant
    }
    if not edits:
        return None
    # The runtime would run a hook once for each device that has it, and for the spec only once.
    first, *others = edits.values()
    hooks = [hook for hook in first.hooks if all(hook in other.hooks for other in others)]
    return {
        "cdiVersion": _VERSION,
        "kind": _kind(claim),
        "containerEdits": {"hooks": list(map(_hook, hooks))},
        "devices": [
            {"name": name, "containerEdits": _edits_json(own, hooks)} for name, own in edits.items()
        ],
    }


def _kind(claim: PreparedClaim) -> str:
    return f"k8s.{claim.driver}/claim"


def _own_name(claim: PreparedClaim, device: ClaimedDevice) -> str:
    """Two requests may have shares of one card, each with its own limits."""
    return f"{claim.uid}_{device.request}_{device.name}"


def _find(grant: Grant, inventory: Inventory) -> Device:
    if device := inventory.find(grant.type, grant.id, grant.minor):
        return device
    raise RefusedError(f"{grant.type.upper()} {grant.id} is not found on this node")


def _edits(
    claimed: ClaimedDevice, grant: Grant, claim: PreparedClaim, inventory: Inventory
) -> ContainerEdits:
    device = _find(grant, inventory)
    control_files = inventory.control_files.get(grant.type, ())
    if grant.type is not DeviceType.GPU:
        # With a VF, it must not be able to open the NIC itself.
        vf_files = [file for vf in device.vfs if vf.bus_id in grant.vfs for file in vf.files]
        files = vf_files if grant.vfs else device.files
        variable = f"PCIDEVICE_{claimed.name.upper().replace('-', '_')}"
        address = next(iter(grant.vfs), device.id)
        return ContainerEdits({variable: address}, (*files, *control_files), (), ())

    of_request = [other for other in claim.devices if other.request == claimed.request]
    grants = [other.grant for other in of_request if other.grant]
    cards = list({card.id: card for card in (_find(g, inventory) for g in grants)}.values())
    libraries = device.cdi_edits or _NO_EDITS
    env = dict(libraries.env)
    mounts = list(libraries.mounts)
    if inventory.gpu_variable == NVIDIA_VARIABLE:
        env[NVIDIA_VARIABLE] = injection.visible_by_claim(cards)
    elif inventory.gpu_variable:
        env[inventory.gpu_variable] = injection.visible_names(cards)
    if any(other.is_share for other in of_request):
        env |= hami.limits(_least(grants, keys.GPU_MEMORY), _least(grants, keys.GPU_CORE))
        env |= {"LD_PRELOAD": inventory.isolation.library, hami.CACHE_VARIABLE: hami.CACHE_FILE}
        mounts += (*hami.mounts(inventory.isolation), hami.CACHE_MOUNT)
    all_files = (*device.files, *control_files, *libraries.files)
    return ContainerEdits(env, all_files, tuple(mounts), libraries.hooks)


def _least(grants: Iterable[Grant], resource: str) -> int:
    """Return the least that a request has of any of its cards. It may have a card twice."""
    by_card = Counter[str]()
    for grant in grants:
        by_card[grant.id] += grant.resources[resource]
    return min(by_card.values())


def _edits_json(edits: ContainerEdits, common_hooks: Sequence[OciHook]) -> Json:
    files: dict[str, DeviceFile] = {}
    for file in edits.files:
        files.setdefault(file.path, file)
    return {
        "env": [f"{name}={text}" for name, text in edits.env.items()],
        "deviceNodes": list(map(_node, files.values())),
        "mounts": list(map(_mount, edits.mounts)),
        "hooks": [_hook(hook) for hook in edits.hooks if hook not in common_hooks],
    }


def _node(file: DeviceFile) -> Json:
    """With its numbers, the file need not exist on the host. A driver makes it on first use."""
    numbers = {"type": "c", "major": file.major, "minor": file.minor}
    return {"path": file.path, **numbers, "fileMode": 0o666, "permissions": "rw"}


def _mount(mount: Mount) -> Json:
    paths = {"hostPath": mount.source, "containerPath": mount.destination}
    if mount.source == TMPFS:
        return paths | {"type": TMPFS, "options": ["nosuid", "nodev", "mode=1777", "size=16m"]}
    return paths | {"options": ["ro" if mount.read_only else "rw", "nosuid", "rbind", "rprivate"]}


def _hook(hook: OciHook) -> Json:
    return {"hookName": hook.stage, "path": hook.path, "args": hook.args, "env": hook.env}
