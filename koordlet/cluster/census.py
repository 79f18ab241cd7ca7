"""Every pod of the cluster, entered once in the books, in its quota and in its gang. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass, replace

from koordlet.api import keys
from koordlet.cluster.gangs.gang import gang_of
from koordlet.cluster.gangs.roll import Roll
from koordlet.cluster.gangs.turns import Turns
from koordlet.cluster.placing.books import Books
from koordlet.cluster.placing.config import Config
from koordlet.cluster.placing.fitting import Refusal
from koordlet.cluster.placing.pods import Demand
from koordlet.cluster.placing.records import Record, unfile
from koordlet.cluster.quotas.accounts import Accounts
from koordlet.cluster.quotas.gpus import Cards, offered
from koordlet.model.objects import Json

_RESIZE_S = 5  # by then the watch has shown an admitted resize, or another webhook has refused it


@dataclass(frozen=True, slots=True)
class _Resize:
    demand: Demand
    until_s: float


class Census:
    def __init__(self, config: Config, now_s: float) -> None:
        self.books = Books(config, now_s)
        self.accounts = Accounts(config.quota, config.trusted_namespaces)
        self.roll = Roll(config.gangs, config.scheduler_name)
        self.turns = Turns(self.roll, self.books, self.accounts)
        self.records: dict[str, Record] = {}  # by UID, as are the sets below
        self.controlled: dict[str, set[str]] = defaultdict(set)  # by their controller's UID
        self.gated: set[str] = set()  # by us
        self.node_managers: set[str] = set()
        self._cards: Counter[Cards] = Counter()  # how many nodes have each kind
        self._resizes: dict[str, _Resize] = {}
        self.books.on_move = self._charge

    def is_governed(self, record: Record) -> bool:
        """Whether anything but the nodes has a say in its placing."""
        return bool(gang_of(record)) or self.accounts.is_limited(record)

    def objection(self, record: Record) -> Refusal | None:
        """What keeps a pod off every node."""
        if waits := self.turns.objection(record):
            return Refusal(waits, is_lasting=True)
        if cause := self.accounts.cause_of_waiting([record]):
            return Refusal(cause, is_lasting=True)
        return None

    def admit_resize(self, resized: Record, *, is_dry_run: bool) -> str:
        """Why its quota cannot bear it. Else it is charged at once, ahead of the watch."""
        uid = resized.uid
        accounts = self.accounts
        if not ((before := accounts.charges.get(uid)) and before.is_placed):
            return ""  # it is yet to be admitted at all
        if not Counter(resized.pod.demand.requests) - Counter(before.amounts):
            return ""  # what it gives back is free only once that has happened
        earlier = self._resizes.get(uid)
        self._set_resize(uid, _Resize(resized.pod.demand, self.books.now_s + _RESIZE_S))
        excess = None
        if not accounts.forest.problem(before.quota):
            excess = accounts.excess_after_growth(before, accounts.charges[uid])
        if excess or is_dry_run:
            self._set_resize(uid, earlier)
        return f"its quota is short: {excess}" if excess else ""

    def advance(self, now_s: float) -> None:
        self.books.advance(now_s)
        for uid in [uid for uid, resize in self._resizes.items() if resize.until_s <= now_s]:
            self._set_resize(uid, None)

    def _set_resize(self, uid: str, resize: _Resize | None) -> None:
        self._resizes.pop(uid, None)
        if resize:
            self._resizes[uid] = resize
        self._charge(uid)

    def set_pod(self, uid: str, record: Record | None) -> None:
        self._enrol(uid, record)
        if not record or record.is_finished:
            self.books.set_pod(uid, None)
        elif record.pod.node:
            self.books.set_pod(uid, record.pod)
        self._charge(uid)

    def keep_only(self, listed: Set[str]) -> None:
        """Drop the pods that a full list lacks."""
        self.books.keep_only(listed)
        for uid in self.records.keys() - listed:
            self._enrol(uid, None)
            self._charge(uid)

    def set_object(self, kind: str, name: str, essence: Json | None) -> None:
        old = self.books.site(name)
        self.books.set_object(kind, name, essence)
        if (new := self.books.site(name)) is not old:
            self.accounts.add_capacity(offered(old.allocatable) if old else {}, -1)
            self.accounts.add_capacity(offered(new.allocatable) if new else {}, 1)
            self._change_cards(name, Cards.of(old), Cards.of(new))

    def _change_cards(self, node: str, old: Cards, new: Cards) -> None:
        """A share of a GPU is charged by the cards that it is, or may be, a share of."""
        if old == new:
            return
        self._cards += Counter({new: 1, old: -1})
        before = self.accounts.cards
        self.accounts.cards = Cards.union(self._cards)
        for uid in list(
            self.books.tenants(node) if before == self.accounts.cards else self.records
        ):
            if (record := self.records.get(uid)) and record.pod.demand.needs_devices:
                self._charge(uid)

    def _enrol(self, uid: str, record: Record | None) -> None:
        if (old := self.records.pop(uid, None)) and old.controller:
            unfile(self.controlled, old.controller["uid"], uid)
        self.gated.discard(uid)
        self.node_managers.discard(uid)
        if record:
            self.records[uid] = record
            if record.controller:
                self.controlled[record.controller["uid"]].add(uid)
            if keys.GANG_GATE in record.gates:
                self.gated.add(uid)
            is_trusted = record.pod.namespace in self.books.config.trusted_namespaces
            if is_trusted and record.pod.labels.get(keys.COMPONENT) == "node-manager":
                self.node_managers.add(uid)
        self.turns.set_pod(uid, old, record)

    def _charge(self, uid: str) -> None:
        """Whatever has a home in the books is in use, so nothing can be charged twice."""
        record = self.records.get(uid)
        home = self.books.home_of(uid)
        cards = None
        if record and (resize := self._resizes.get(uid)):
            record = replace(record, pod=replace(record.pod, demand=resize.demand))
        if record and record.pod.demand.needs_devices and (site := self.books.site(home)):
            cards = Cards.of(site)
        self.accounts.set_pod(uid, record, is_placed=bool(home), cards=cards)
