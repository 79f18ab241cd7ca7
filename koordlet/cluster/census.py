"""Every pod of the cluster, entered once in the books, in its quota and in its gang. No I/O."""

from collections import defaultdict
from collections.abc import Mapping

from koordlet.api import keys
from koordlet.cluster.gangs.gang import gang_of
from koordlet.cluster.gangs.roll import Roll
from koordlet.cluster.gangs.turns import Turns
from koordlet.cluster.placing.books import Books
from koordlet.cluster.placing.config import Config
from koordlet.cluster.placing.fitting import Refusal
from koordlet.cluster.placing.records import Record, unfile
from koordlet.cluster.quotas.accounts import Accounts
from koordlet.model.objects import Json


class Census:
    def __init__(self, config: Config, now_s: float) -> None:
        self.books, self.accounts = Books(config, now_s), Accounts(config.quota)
        self.roll = Roll(config.gangs)
        self.turns = Turns(self.roll, self.books, self.accounts)
        self.records: dict[str, Record] = {}  # by UID, as are the sets below
        self.controlled: dict[str, set[str]] = defaultdict(set)  # by their controller's UID
        self.gated: set[str] = set()  # by us
        self.node_managers: set[str] = set()
        self.books.on_move = self._charge

    def is_governed(self, record: Record) -> bool:
        """Whether anything but the nodes has a say in its placing."""
        return bool(gang_of(record)) or self.accounts.is_limited(record)

    def objection(self, record: Record) -> Refusal | None:
        """What keeps a pod off every node."""
        if waits := self.turns.objection(record):
            return Refusal(waits, is_lasting=True)
        if excess := self.accounts.objection([record]):
            return Refusal(f"its quota is short: {excess}", is_lasting=True)
        return None

    def set_pod(self, uid: str, record: Record | None) -> None:
        self._enrol(uid, record)
        if not record or record.is_finished:
            self.books.set_pod(uid, None)
        elif record.pod.node:
            self.books.set_pod(uid, record.pod)
        self._charge(uid)

    def set_pods(self, records: Mapping[str, Record]) -> None:
        uids = [*(self.records.keys() - records.keys()), *records]
        for uid in uids:
            self._enrol(uid, records.get(uid))
        holding = (one for one in records.values() if one.pod.node and not one.is_finished)
        self.books.set_pods({one.uid: one.pod for one in holding})
        for uid in uids:
            self._charge(uid)

    def set_object(self, kind: str, name: str, essence: Json | None) -> None:
        old = self.books.site(name)
        self.books.set_object(kind, name, essence)
        if (new := self.books.site(name)) is not old:
            self.accounts.add_capacity(old.allocatable if old else {}, -1)
            self.accounts.add_capacity(new.allocatable if new else {}, 1)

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
            if record.pod.labels.get(keys.COMPONENT) == "node-manager":
                self.node_managers.add(uid)
        self.turns.set_pod(uid, old, record)

    def _charge(self, uid: str) -> None:
        """Whatever has a home in the books is in use, so nothing can be charged twice."""
        self.accounts.set_pod(uid, self.records.get(uid), is_placed=bool(self.books.home_of(uid)))
