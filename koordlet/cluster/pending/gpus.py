"""Why no node has the GPUs that a pod requests: they are too small, too few, or scattered."""

from collections.abc import Sequence
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import WHOLE
from koordlet.api.quantity import round_bytes
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.pods import PodRequirements
from koordlet.cluster.pending.waits import Wait, WaitKind, count_of
from koordlet.model.device import Device
from koordlet.sched.device_requests import DeviceRequest
from koordlet.sched.free import FreeResources
from koordlet.sched.request import device_requests_of

_MOST_NAMED = 3


class _Cards(NamedTuple):
    """One node's healthy GPUs, seen from one request."""

    node: NodeInfo
    request: DeviceRequest
    all: list[Device]
    large_enough: list[Device]
    with_room: list[Device]
    idle: float  # in GPUs, counting what is left of shared ones


def shortage(requirements: PodRequirements, nodes: Sequence[NodeInfo], asked: str) -> Wait | None:
    """Return what the pod waits for, if no node has enough GPUs with room for it.

    `asked` is its request in words. Raises InvalidRequestError.
    """
    found = [cards for node in nodes if (cards := _cards_of(node, requirements))]
    if not found or any(len(cards.with_room) >= cards.request.count for cards in found):
        return None
    count = found[0].request.count
    possible = [cards for cards in found if len(cards.large_enough) >= count]
    if not possible:
        return _too_large(found, asked)

    closest = max(possible, key=lambda cards: (len(cards.with_room), cards.idle))
    remedy = f"It would fit on {closest.node.properties.name} without {_holders(closest)}."
    idle = sum(cards.idle for cards in found)
    total = sum(len(cards.all) for cards in found)
    each = closest.request.charge(closest.large_enough[0]).get(keys.GPU_RATIO, WHOLE)
    situation = f"It asks for {asked}, and {idle:g} of {count_of(total, 'GPU')} are idle"
    if idle < count * each / WHOLE:
        return Wait(WaitKind.GPU_CAPACITY, f"{situation}.", f"Add GPUs, or wait. {remedy}")
    lack = f"no node has {count} with room" if count > 1 else "no single GPU has that much left"
    return Wait(WaitKind.FRAGMENTED_GPUS, f"{situation}, but they are scattered: {lack}.", remedy)


def _cards_of(node: NodeInfo, requirements: PodRequirements) -> _Cards | None:
    state = node.allocator_cache.state
    requests = device_requests_of(requirements.pod, state)
    request = next((request for request in requests if request.type is DeviceType.GPU), None)
    cards = [card for card in state.inventory.by_type[DeviceType.GPU] if not card.obstacle]
    if not (request and cards):
        return None
    free = FreeResources(state)
    large_enough = [card for card in cards if request.fits_when_unused(card)]
    with_room = [card for card in large_enough if free.has_room(card, request.charge(card))]
    idle = sum(free.left_on(card).get(keys.GPU_RATIO, 0) for card in cards) / WHOLE
    return _Cards(node, request, cards, large_enough, with_room, idle)


def _too_large(found: Sequence[_Cards], asked: str) -> Wait:
    if most := max(len(cards.large_enough) for cards in found):
        reason = f"It asks for {asked}, and no node has more than {count_of(most, 'such GPU')}."
        return Wait(WaitKind.GPU_SIZE, reason, "Split the work over several pods.")
    largest = max(card.resources.get(keys.GPU_MEMORY, 0) for cards in found for card in cards.all)
    reason = f"It asks for {asked}, and the largest GPU has {round_bytes(largest)} of memory."
    remedy = f"Ask for less, or spread it over several GPUs with {keys.GPU_SHARED}."
    return Wait(WaitKind.GPU_SIZE, reason, remedy)


def _holders(cards: _Cards) -> str:
    """Name what holds the least used of the GPUs that the pod would still need."""
    state = cards.node.allocator_cache.state
    free = FreeResources(state)
    full = [card for card in cards.large_enough if card not in cards.with_room]
    full.sort(key=lambda card: -free.left_on(card).get(keys.GPU_RATIO, 0))
    needed = {card.id for card in full[: cards.request.count - len(cards.with_room)]}
    titles = sorted(
        allocation.title
        for allocation in state.ledger.values()
        if any(grant.id in needed for grant in allocation.devices)
    )
    more = f" and {len(titles) - _MOST_NAMED} more" if len(titles) > _MOST_NAMED else ""
    return ", ".join(titles[:_MOST_NAMED]) + more
