"""Put each of a pod's containers on GPUs that have room for its request."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import DeviceExclusive
from koordlet.model.allocation import Grant
from koordlet.model.device import Device
from koordlet.model.pod import ContainerRole, pod_total
from koordlet.sched import search
from koordlet.sched.device_requests import ContainerRequest, DeviceRequest

HasRoom = Callable[[Device, Mapping[str, int]], bool]
# The sets of cards that a container may get, the best first.
Choices = Callable[[DeviceRequest, list[Device]], Iterable[Sequence[Device]]]
_OnCards = Mapping[str, tuple[ContainerRequest, ...]]  # by the card's id


def any_cards(request: DeviceRequest, cards: list[Device]) -> Iterable[Sequence[Device]]:
    return combinations(cards, request.count)


class SharePacker:
    """A bin packer for containers' shares of GPUs. All of its searches share one budget."""

    def __init__(
        self, request: DeviceRequest, has_room: HasRoom, choices: Choices = any_cards
    ) -> None:
        self._request = request
        self._has_room = has_room
        self._choices = choices
        self._budget = search.SearchBudget()
        self._starting_order = {
            container.spec.name: n for n, container in enumerate(request.containers)
        }

    def pack(self, cards: Sequence[Device]) -> list[Grant] | None:
        """Return a grant for each card used, or None. `cards` are in order of preference."""
        if not cards:
            return None
        try:
            packed = self._on_one_card(cards) or self._spread(cards)
        except search.GaveUpError:
            return None
        if packed is None:
            return None
        return [self._grant(card, packed[card.id]) for card in cards if card.id in packed]

    def _on_one_card(self, cards: Sequence[Device]) -> _OnCards | None:
        """Try one card for all containers.

        They can then share its memory, and other cards stay free.
        """
        everyone = self._request.containers
        if any(container.request.count > 1 for container in everyone):
            return None
        return next(({card.id: everyone} for card in cards if self._fit(card, everyone)), None)

    def _spread(self, cards: Sequence[Device]) -> _OnCards | None:
        def largest_first(container: ContainerRequest) -> tuple[bool, int, int]:
            charge = container.request.charge(cards[0])
            percent = max(charge.get(keys.GPU_RATIO, 0), charge.get(keys.GPU_CORE, 0))
            # An init container goes last, since it can borrow what the others have.
            return container.spec.role is ContainerRole.INIT, -percent, -container.request.count

        return next(
            self._search(sorted(self._request.containers, key=largest_first), cards, {}), None
        )

    def _search(
        self, waiting: Sequence[ContainerRequest], cards: Sequence[Device], placed: _OnCards
    ) -> Iterator[_OnCards]:
        if not waiting:
            yield placed
            return
        first, *rest = waiting
        joined = {card.id: (*placed.get(card.id, ()), first) for card in cards}
        fitting = [card for card in cards if self._fit(card, joined[card.id])]
        fitting.sort(key=lambda card: card.id not in placed)
        for chosen in self._choices(first.request, fitting):
            self._budget.spend()
            yield from self._search(rest, cards, {**placed, **{c.id: joined[c.id] for c in chosen}})

    def _fit(self, card: Device, containers: Sequence[ContainerRequest]) -> bool:
        self._budget.spend(len(containers))
        return self._has_room(card, self._peak(card, containers))

    def _peak(self, card: Device, containers: Sequence[ContainerRequest]) -> dict[str, int]:
        """Return what these containers need of a card at their peak."""
        ordered = sorted(
            containers, key=lambda container: self._starting_order[container.spec.name]
        )
        specs = [container.spec for container in ordered]
        charges = {container.spec.name: container.request.charge(card) for container in ordered}

        def peak(resource: str) -> int:
            return pod_total(specs, lambda spec: charges[spec.name].get(resource, 0))

        resources = {resource: None for charge in charges.values() for resource in charge}
        return {resource: peak(resource) for resource in resources}

    def _grant(self, card: Device, containers: Sequence[ContainerRequest]) -> Grant:
        return Grant(
            DeviceType.GPU,
            card.id,
            card.minor,
            self._peak(card, containers),
            whole_switch=self._request.hint.exclusive_policy is DeviceExclusive.SWITCH,
            containers=tuple(sorted(container.spec.name for container in containers)),
        )
