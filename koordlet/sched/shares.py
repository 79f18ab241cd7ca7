"""Put each of a pod's containers on GPUs that have room for what it asked."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from koordlet.api import keys
from koordlet.api.devices import DeviceExclusive, DeviceType
from koordlet.model.allocation import Grant
from koordlet.model.device import Device
from koordlet.model.pod import ContainerRole, pod_total
from koordlet.sched import search
from koordlet.sched.wants import ContainerWant, Want

HasRoom = Callable[[Device, Mapping[str, int]], bool]
# The sets of cards that a container may get, the best first.
Choices = Callable[[Want, list[Device]], Iterable[Sequence[Device]]]
_OnCards = Mapping[str, tuple[ContainerWant, ...]]  # by the card's id


def any_cards(want: Want, cards: list[Device]) -> Iterable[Sequence[Device]]:
    return combinations(cards, want.count)


class SharePacker:
    """This is bin packing, so all of a packer's searches share one budget."""

    def __init__(self, want: Want, has_room: HasRoom, choices: Choices = any_cards) -> None:
        self._want = want
        self._has_room = has_room
        self._choices = choices
        self._budget = search.SearchBudget()
        self._starting_order = {one.spec.name: n for n, one in enumerate(want.containers)}

    def pack(self, cards: Sequence[Device]) -> list[Grant] | None:
        """A grant for each card that is used. `cards` are in order of preference."""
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
        """Containers that share a card can share its memory, and leave other cards whole."""
        everyone = self._want.containers
        if any(one.want.count > 1 for one in everyone):
            return None
        return next(({card.id: everyone} for card in cards if self._fit(card, everyone)), None)

    def _spread(self, cards: Sequence[Device]) -> _OnCards | None:
        def largest_first(one: ContainerWant) -> tuple[bool, int, int]:
            charge = one.want.charge(cards[0])
            percent = max(charge.get(keys.GPU_RATIO, 0), charge.get(keys.GPU_CORE, 0))
            # An init container goes last, since it can borrow what the others have.
            return one.spec.role is ContainerRole.INIT, -percent, -one.want.count

        return next(self._search(sorted(self._want.containers, key=largest_first), cards, {}), None)

    def _search(
        self, waiting: Sequence[ContainerWant], cards: Sequence[Device], placed: _OnCards
    ) -> Iterator[_OnCards]:
        if not waiting:
            yield placed
            return
        first, *rest = waiting
        joined = {card.id: (*placed.get(card.id, ()), first) for card in cards}
        fitting = [card for card in cards if self._fit(card, joined[card.id])]
        fitting.sort(key=lambda card: card.id not in placed)
        for chosen in self._choices(first.want, fitting):
            self._budget.spend()
            yield from self._search(rest, cards, {**placed, **{c.id: joined[c.id] for c in chosen}})

    def _fit(self, card: Device, containers: Sequence[ContainerWant]) -> bool:
        self._budget.spend(len(containers))
        return self._has_room(card, self._peak(card, containers))

    def _peak(self, card: Device, containers: Sequence[ContainerWant]) -> dict[str, int]:
        """What these containers need of a card at once."""
        ordered = sorted(containers, key=lambda one: self._starting_order[one.spec.name])
        specs = [one.spec for one in ordered]
        charges = {one.spec.name: one.want.charge(card) for one in ordered}

        def peak(resource: str) -> int:
            return pod_total(specs, lambda spec: charges[spec.name].get(resource, 0))

        resources = {resource: None for charge in charges.values() for resource in charge}
        return {resource: peak(resource) for resource in resources}

    def _grant(self, card: Device, containers: Sequence[ContainerWant]) -> Grant:
        return Grant(
            DeviceType.GPU,
            card.id,
            card.minor,
            self._peak(card, containers),
            whole_switch=self._want.hint.exclusive_policy is DeviceExclusive.SWITCH,
            containers=tuple(sorted(one.spec.name for one in containers)),
        )
