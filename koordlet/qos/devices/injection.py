"""Put a pod's devices into the containers that requested them, and into no others.

An environment variable is not enough. systemd rebuilds a container's device rules from its spec,
so access lasts only if the device files are in the spec too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from koordlet.api import keys
from koordlet.api.device_types import GENERIC_TYPES, DeviceType
from koordlet.api.devices import WHOLE, IsolationProvider
from koordlet.api.dra import OWN_DRIVERS
from koordlet.model.allocation import Grant
from koordlet.model.device import NO_CARDS, NVIDIA_VARIABLE, Device, DeviceFile, Mount, OciHook
from koordlet.model.dra import holdings
from koordlet.model.node import Mode, NodeState
from koordlet.model.plan import DesiredSettings, Injection
from koordlet.model.pod import Container, Pod
from koordlet.qos.devices import cdi, hami
from koordlet.qos.devices.gpu_shares import ContainerGpus, divide_gpus
from koordlet.qos.feature import Feature, Obstacle, Subjects


@dataclass(slots=True)
class _Draft:
    """One container's injection, while it is being put together."""

    env: dict[str, str] = field(default_factory=dict)
    files: list[DeviceFile] = field(default_factory=list)
    mounts: list[Mount] = field(default_factory=list)
    cdi: list[str] = field(default_factory=list)
    hooks: list[OciHook] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)


def is_allowed(kind: DeviceType, node: NodeState) -> bool:
    """Return whether the type's feature gate is on. A type with no gate is always allowed."""
    gate = kind.definition.gate
    return not gate or node.options.gates.allow(gate)


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    desired = DesiredSettings()
    allocation = node.ledger.get(pod.uid)
    grants = allocation.devices if allocation else ()
    if not (grants or pod.claims or node.inventory.devices):
        return desired
    cards = [g for g in grants if g.type is DeviceType.GPU and GPU.is_allowed(node)]
    gpus_by_name = _gpus_by_container(pod, cards)

    for container in pod.containers.values():
        draft = _Draft()
        if gpus := gpus_by_name.get(container.name):
            _add_cards(draft, gpus, pod, container, node)
        for kind in GENERIC_TYPES:
            if is_allowed(kind, node) and _is_for(container, kind.definition.resource, pod):
                _add_generic_devices(draft, [grant for grant in grants if grant.type is kind], node)
        # It was created with this allocation, so any difference is a change in the devices.
        settled = bool(draft.reasons and container.creation_spec.allocation)
        if not gpus:
            _hide_cards(draft, pod, container, node, holds_cards=bool(cards))
        if draft.reasons:
            injection = desired.injections[container.id] = _finish(draft, node)
            if not (container.is_new or settled):
                desired.missed += ((container.id, what) for what in _missed(injection, container))
    held = holdings.held_by(pod, node.ledger)
    desired.warnings += _device_warnings(held.devices if held else (), node)
    return desired


# A pod that was adopted while running may hold devices that we know of no request for. All of
# its containers have had them, so all go on having them.


def _gpus_by_container(pod: Pod, cards: Sequence[Grant]) -> dict[str, ContainerGpus]:
    if not cards:
        return {}
    names = (container.name for container in pod.containers.values())
    return divide_gpus(pod.specs, cards) or dict.fromkeys(names, ContainerGpus.of_all(cards))


def _is_for(container: Container, resource: str, pod: Pod) -> bool:
    requesters = [spec.name for spec in pod.specs if spec.requests.get(resource)]
    return container.name in requesters or not requesters


def _find(draft: _Draft, grants: Sequence[Grant], node: NodeState) -> list[tuple[Grant, Device]]:
    found = []
    for grant in grants:
        if device := node.inventory.find(grant.type, grant.id, grant.minor):
            found.append((grant, device))
        else:
            draft.obstacles.append(_gone(grant))
    return found


def _add_cards(
    draft: _Draft, gpus: ContainerGpus, pod: Pod, container: Container, node: NodeState
) -> None:
    inventory = node.inventory
    found = _find(draft, gpus.grants, node)
    cards = [card for _, card in found]
    draft.reasons.append(f"it asked for GPUs, and has {', '.join(map(str, cards)) or 'none'}")
    if inventory.gpu_variable:
        draft.env[inventory.gpu_variable] = visible_names(cards)
    draft.files += (file for card in cards for file in card.files)
    draft.files += inventory.control_files.get(DeviceType.GPU, ())
    for card in cards:
        _add_cdi(draft, card, container, node)

    # Its label can be edited, but its place on a card was chosen by what the label said.
    is_isolated = pod.placement.isolation or node.ledger[pod.uid].is_isolated
    if is_isolated and gpus.ratio < WHOLE and found:
        isolation = inventory.isolation
        draft.reasons.append(f"{IsolationProvider.HAMI_CORE} holds it to its share")
        draft.obstacles += filter(None, [isolation.problem])
        sizes = (gpus.memory_of(g, card.resources.get(keys.GPU_MEMORY, 0)) for g, card in found)
        draft.env.update(hami.limits(min(sizes), gpus.core))
        preloads = container.creation_spec.env.get("LD_PRELOAD", "").replace(":", " ").split()
        draft.env["LD_PRELOAD"] = ":".join(dict.fromkeys([isolation.library, *preloads]))
        draft.mounts += hami.mounts(isolation)
        _add_hami_cache(draft, pod, container, node)


def visible_names(cards: Sequence[Device]) -> str:
    return ",".join(card.visible_as or str(card.minor) for card in cards)


def visible_by_claim(cards: Sequence[Device]) -> str:
    """Return NVIDIA_VISIBLE_DEVICES for a container that has claimed these cards, or none.

    The claim's CDI spec adds the cards. NVIDIA's runtime is needed only if it has no libraries.
    """
    return NO_CARDS if all(card.cdi_edits for card in cards) else visible_names(cards)


def _add_cdi(draft: _Draft, card: Device, container: Container, node: NodeState) -> None:
    delivery = cdi.delivery_of(card, node)
    edits = card.cdi_edits
    if delivery is cdi.Delivery.BY_NAME:
        draft.cdi.append(card.cdi_name)
    # A running container may have had its libraries from elsewhere, so it has not missed these.
    elif delivery is cdi.Delivery.AS_EDITS and edits and container.is_new:
        draft.env.update(edits.env)
        draft.files += edits.files
        draft.mounts += edits.mounts
        draft.hooks += edits.hooks


def _add_hami_cache(draft: _Draft, pod: Pod, container: Container, node: NodeState) -> None:
    if not container.is_new or hami.CACHE_VARIABLE in container.creation_spec.env:
        return
    if node.runtime.takes_oci_edits:
        draft.mounts.append(hami.CACHE_MOUNT)
        draft.env[hami.CACHE_VARIABLE] = hami.CACHE_FILE
    else:  # every pod can write to its /dev/shm, which with hostIPC is the host's
        draft.env[hami.CACHE_VARIABLE] = f"/dev/shm/hami-core-{pod.uid}-{container.name}"


def _add_generic_devices(draft: _Draft, grants: Sequence[Grant], node: NodeState) -> None:
    for grant, device in _find(draft, grants, node):
        if grant.vfs:  # then it must not be able to open the NIC itself
            draft.files += (
                file for vf in device.vfs if vf.bus_id in grant.vfs for file in vf.files
            )
            draft.reasons.append(f"it has VF {', '.join(grant.vfs)} of {device}")
        else:
            draft.files += device.files
            draft.reasons.append(f"it has {device}")
    if grants:
        draft.files += node.inventory.control_files.get(grants[0].type, ())
        draft.reasons += draft.obstacles


def _hide_cards(
    draft: _Draft, pod: Pod, container: Container, node: NodeState, *, holds_cards: bool
) -> None:
    """Hide GPUs from a container that has none.

    CUDA images set NVIDIA_VISIBLE_DEVICES=all, and NVIDIA's runtime would obey.
    """
    options = node.options
    visible = container.creation_spec.env.get(NVIDIA_VARIABLE, "")
    if visible in ("", "none", NO_CARDS) or container.creation_spec.privileged:
        return
    cards = node.inventory.by_type[DeviceType.GPU]
    plugins = {card.plugin for card in cards}
    given = node.plugins.given.get(pod.uid, ())
    has_others = any(name in plugins or name.startswith("nvidia.com/") for name in given)
    has_others |= _has_claim_of_another_driver(pod, node)
    if visible != "all" and has_others:
        return
    in_charge = holds_cards or options.local_allocation or options.own_devices is Mode.ON
    in_charge |= options.dra
    ours = any(not card.is_anothers and not card.withheld for card in cards)
    is_nvidia = node.inventory.gpu_variable == NVIDIA_VARIABLE
    if in_charge and ours and is_nvidia and GPU.is_allowed(node):
        devices = holdings.claimed_devices(pod, container.name, node.ledger)
        ids = {device.grant.id for device in devices if device.grant}
        claimed = [card for card in cards if card.id in ids]
        if visible != (allowed := visible_by_claim(claimed)):
            draft.env[NVIDIA_VARIABLE] = allowed
            draft.reasons.append("its GPUs come by claim" if claimed else "it was given no GPU")


def _has_claim_of_another_driver(pod: Pod, node: NodeState) -> bool:
    if (claimed := node.dra.claimed.get(pod.uid)) is None:
        return False
    if any(device.driver not in OWN_DRIVERS for device in claimed):
        return True
    # We do not know the devices of a driver that publishes neither ids nor NUMA nodes.
    ours = {named for named, _ in holdings.prepared_claims(pod, node.ledger)}
    return not ours or not ours.issuperset(pod.claims)


def _finish(draft: _Draft, node: NodeState) -> Injection:
    """Build the injection without duplicates.

    A runtime refuses two device files, or two mounts, at one path.
    """
    ceded = node.options.ceded
    files: dict[str, DeviceFile] = {}
    for file in draft.files:
        files.setdefault(file.path, file)
    mounts = {mount.destination: mount for mount in draft.mounts}
    return Injection(
        {} if "env" in ceded else draft.env,
        () if "devices" in ceded else tuple(files.values()),
        () if "mounts" in ceded else tuple(mounts.values()),
        tuple(draft.cdi),
        "; ".join(draft.reasons),
        "; ".join(draft.obstacles),
        tuple(dict.fromkeys(draft.hooks)),
    )


def _missed(injection: Injection, container: Container) -> list[str]:
    """Return the parts of an injection that a running container lacks."""
    creation_spec = container.creation_spec
    lacking = [
        f"{key}={text}" for key, text in injection.env.items() if creation_spec.env.get(key) != text
    ]
    # With the right variable, NVIDIA's runtime has added the cards, out of the spec's sight.
    by_runtime = NVIDIA_VARIABLE in injection.env
    lacking += (
        file.path
        for file in injection.devices
        if file.path not in creation_spec.devices and not (by_runtime and "/nvidia" in file.path)
    )
    return lacking


def _device_warnings(grants: Sequence[Grant], node: NodeState) -> list[str]:
    warnings = []
    for grant in grants:
        if (device := node.inventory.find(grant.type, grant.id, grant.minor)) is None:
            warnings.append(_gone(grant))
        elif device.is_anothers:
            warnings.append(f"its {device} {device.obstacle}")
        elif device.fault:
            warnings.append(f"its {device} is unhealthy: {device.fault}")
        elif device.files:  # else the node is only described, and no file is known
            bare = (vf for vf in device.vfs if vf.bus_id in grant.vfs and not vf.files)
            warnings += (f"its VF {vf.bus_id} has no uverbs device to give" for vf in bare)
    return warnings


def _gone(grant: Grant) -> str:
    return f"its {grant.type.upper()} {grant.id or grant.minor} is not found on this node"


def _no_device(kind: DeviceType, node: NodeState) -> Obstacle | None:
    """Say why no container can get a device of this type."""
    devices = node.inventory.by_type[kind]
    if not devices:
        remedy = "load its driver"
        if kind is DeviceType.GPU:
            remedy += "; if its library is elsewhere, set --nvidia-driver-root"
        return Obstacle(f"no {kind.upper()} device was found", remedy)
    if all(device.obstacle_for_claims for device in devices):
        return Obstacle(f"{devices[0]} {devices[0].obstacle_for_claims}", "see `koordlet topology`")
    return None


def _no_isolation(node: NodeState) -> Obstacle | None:
    if obstacle := _no_device(DeviceType.GPU, node):
        return obstacle
    problem = node.inventory.isolation.problem
    return Obstacle(problem, "install HAMi-core there, or set --hami-library") if problem else None


def _gpu_mechanisms(node: NodeState) -> tuple[str, ...]:
    uses_cdi = any(cdi.delivery_of(card, node) for card in node.inventory.by_type[DeviceType.GPU])
    return ("env", "devices", "cdi") if uses_cdi else ("env", "devices")


# One policy serves all of these features, because a container gets its devices in one injection.
GPU = Feature(
    name=DeviceType.GPU.definition.gate,
    mechanisms=_gpu_mechanisms,
    precedence=130,
    subjects=Subjects.PODS,
    for_pod=decide,
    unavailable=partial(_no_device, DeviceType.GPU),
)
GPU_ISOLATION = Feature(
    name="GPUIsolation",
    gates=GPU.gates,
    mechanisms=("env", "mounts"),
    precedence=131,
    subjects=Subjects.PODS,
    unavailable=_no_isolation,
)
GENERIC_FEATURES = {
    kind: Feature(
        name=kind.definition.gate,
        mechanisms=("devices",),
        precedence=132,
        subjects=Subjects.PODS,
        unavailable=partial(_no_device, kind),
    )
    for kind in GENERIC_TYPES
    if kind.definition.gate
}
