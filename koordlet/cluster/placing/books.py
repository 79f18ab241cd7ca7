"""The whole cluster's accounts: what the watches have told, and what we have promised since.

Nothing here waits. On one event loop, a trial and the promise that follows it are one step.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from itertools import filterfalse, islice

from koordlet.cluster.placing import fitting, sites
from koordlet.cluster.placing.config import Config
from koordlet.cluster.placing.fitting import Fit, Refusal
from koordlet.cluster.placing.load import Load, Metric
from koordlet.cluster.placing.occupancy import Claim, Occupancy, Stock, Tenant, held_by
from koordlet.cluster.placing.pods import Demand, Listed
from koordlet.cluster.placing.reservations import Phase, Reservation
from koordlet.cluster.placing.scores import Rater, Rating, totals
from koordlet.cluster.placing.sites import Site
from koordlet.model.objects import TOPOLOGY_KIND, Json

Verdict = Rating | Refusal
Applicant = Listed | Reservation

_MOST_DEMANDS = 128  # whose verdicts are remembered
_UNKNOWN = Refusal("the cluster role has not yet heard of it", is_lasting=True)
_UNLISTED_S = 60
_NOMINATED_S = 120
_LEAST_SHORTLISTED = 100  # as in kube-scheduler's own sampling


@dataclass(slots=True)
class _Page:
    """All about one node."""

    objects: dict[str, Json] = field(default_factory=dict)  # the essence of each, by kind
    site: Site | None = None
    metric: Metric | None = None
    tenants: dict[str, Tenant] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    view: tuple[Occupancy, Load | None] | None = None  # made on demand
    stock: Stock | None = None  # of the last view


@dataclass(slots=True)
class Table:
    """The verdicts on one kind of pod, by node."""

    rater: Rater
    ratings: dict[str, Rating] = field(default_factory=dict)
    refusals: dict[str, Refusal] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Promise:
    """A place that is kept for a pod until the watch shows the pod in it."""

    node: str
    until_s: float = math.inf
    is_bind: bool = True  # else the pod waits there for its victims to go, or for its gang


class Books:
    def __init__(self, config: Config, now_s: float) -> None:
        self.config = config
        self._options = config.options
        self.now_s = now_s
        self.reservations: dict[str, Reservation] = {}  # by UID, as the API server has them
        self._reservation_uids: dict[str, str] = {}  # by name
        self.unwritten: dict[str, Claim] = {}  # placed, and their status is yet to say so
        self.promises: dict[str, Promise] = {}
        self.discouraged: set[str] = set()  # nodes with a PreferNoSchedule taint
        self.changed: set[str] = set()  # nodes, until someone takes the set
        self.on_move: Callable[[str], None] = lambda uid: None  # it has got or lost a home
        self.on_fault: Callable[[str, Exception], None] = _raise
        self._pages: dict[str, _Page] = defaultdict(_Page)
        self._homes: dict[str, str] = {}  # the node of each tenant and claim
        self._tables: dict[tuple[Demand, frozenset[str]], Table] = {}

    # --- Asking ---

    def names(self) -> list[str]:
        return [name for name, page in self._pages.items() if page.site]

    def occupancy(self, name: str) -> Occupancy | None:
        view = self._view(name)
        return view[0] if view else None

    def site(self, name: str) -> Site | None:
        return page.site if (page := self._pages.get(name)) else None

    def metric(self, name: str) -> Metric | None:
        return page.metric if (page := self._pages.get(name)) else None

    def tenants(self, name: str) -> Mapping[str, Tenant]:
        return page.tenants if (page := self._pages.get(name)) else {}

    def reservations_on(self, name: str) -> Collection[str]:
        """Return the UIDs of the reservations that are placed on a node."""
        return page.claims.keys() if (page := self._pages.get(name)) else ()

    def reservation_named(self, name: str) -> Reservation | None:
        return self.reservations.get(self._reservation_uids.get(name, ""))

    def unplaced_reservation(self, uid: str) -> Reservation | None:
        """Return the reservation with this UID, if it is valid and still needs a node."""
        reservation = self.reservations.get(uid)
        if not reservation or reservation.problem or uid in self._homes:
            return None
        return reservation if reservation.phase is Phase.PENDING else None

    def home_of(self, uid: str) -> str:
        return self._homes.get(uid, "")

    def verdicts(self, applicant: Applicant, names: Collection[str]) -> list[Verdict]:
        table = self.table(applicant, names)
        return [table.ratings.get(name) or table.refusals[name] for name in names]

    def table(self, applicant: Applicant, names: Iterable[str]) -> Table:
        """With these nodes in it, and perhaps others. It holds until the books next change."""
        demand, own = key = pod_of(applicant).demand, self._owned_by(applicant)
        is_usual = isinstance(applicant, Listed) and applicant.uid not in self._homes
        is_known = is_usual and key in self._tables
        table = self._tables.pop(key) if is_known else Table(Rater(demand, self.config))
        if is_usual:
            self._tables[key] = table  # now the latest
            if len(self._tables) > _MOST_DEMANDS:
                del self._tables[next(iter(self._tables))]
        for name in [*filterfalse(table.ratings.__contains__, names)]:
            if name not in table.refusals:
                try:
                    verdict = self._judge(applicant, own, name, table.rater)
                except Exception as error:  # a pod on one node must not close all the others
                    self.on_fault(f"judging the node {name}", error)
                    verdict = Refusal("internal fault", repr(error), is_lasting=True)
                if isinstance(verdict, Rating):
                    table.ratings[name] = verdict
                else:
                    table.refusals[name] = verdict
        return table

    def shortlist(self, pod: Listed, table: Table, passed: list[str]) -> list[str]:
        """The best of many. Scoring the rest would cost kube-scheduler more than all else."""
        most = max(_LEAST_SHORTLISTED, len(passed) * self.config.shortlist_percent // 100)
        if len(passed) <= most or pod.has_preferences:
            return passed
        ratings = list(map(table.ratings.__getitem__, passed))
        means = dict(zip(passed, totals(ratings, table.rater.demand, self.config), strict=True))
        ranked = sorted(passed, key=means.__getitem__, reverse=True)
        welcoming = islice(filterfalse(self.discouraged.__contains__, ranked), most)
        return list(dict.fromkeys([*ranked[:most], *welcoming]))

    def attempt(self, applicant: Applicant, node: Occupancy) -> Fit | Refusal:
        """On a node as it might be. Load is left out, as evictions do not show there at once."""
        return self._attempt(applicant, self._owned_by(applicant), node)

    def _attempt(self, applicant: Applicant, own: frozenset[str], node: Occupancy) -> Fit | Refusal:
        if applicant.uid in node.tenants or applicant.uid in node.claims:
            node = node.without([applicant.uid])
        if isinstance(applicant, Reservation):
            return fitting.try_reserving(node, applicant, self.config)
        return fitting.try_on(node, applicant, own, self.config)

    def _owned_by(self, pod: Applicant) -> frozenset[str]:
        if isinstance(pod, Reservation) or not self.reservations:
            return frozenset()
        held = (one for one in self.reservations.values() if one.uid in self._homes)
        return frozenset(one.uid for one in held if one.is_for(pod))

    def _judge(self, applicant: Applicant, own: frozenset[str], name: str, rater: Rater) -> Verdict:
        if not (view := self._view(name)):
            return _UNKNOWN
        node, load = view
        demand = pod_of(applicant).demand
        if applicant.uid in node.tenants:  # it must not stand in its own way
            node = node.without([applicant.uid])
            load = self._load(node, self._pages[name])
        if isinstance(outcome := self._attempt(applicant, own, node), Refusal):
            return outcome
        if (
            load
            and self.config.filters_load
            and (objection := load.objection(demand, rater.expected))
        ):
            return Refusal(*objection, is_lasting=True)
        return rater.rate(node, load, outcome)

    def _view(self, name: str) -> tuple[Occupancy, Load | None] | None:
        if not ((page := self._pages.get(name)) and page.site):
            return None
        if not page.view:
            node = Occupancy(page.site, dict(page.tenants), dict(page.claims), page.stock)
            page.view = node, self._load(node, page)
        return page.view

    def _load(self, node: Occupancy, page: _Page) -> Load | None:
        return Load(node, page.metric, self.config.load, self.now_s) if page.metric else None

    # --- Promising ---

    def promise(self, pod: Listed, name: str, fit: Fit) -> Promise:
        used = fit.room.reservation.uid if fit.room else ""
        self._settle(
            Tenant(replace(pod, reservation=used, scheduled_s=self.now_s), fit.allocation), name
        )
        promise = self.promises[pod.uid] = Promise(name)
        return promise

    def nominate(self, pod: Listed, name: str, fit: Fit) -> Promise:
        """Keep a place for a pod while its victims leave."""
        promise = self.promise(pod, name, fit)
        promise.is_bind = False
        promise.until_s = self.now_s + _NOMINATED_S
        return promise

    def withdraw(self, uid: str, promise: Promise) -> None:
        """Unless it has been kept, or replaced, in the meantime."""
        if self.promises.get(uid) is promise:
            self.set_pod(uid, None)

    def reserve(
        self, reservation: Reservation, name: str, fit: Fit, phase: Phase = Phase.WAITING
    ) -> None:
        """No owner can use it until its status is written, which a new leader would go by."""
        claim = Claim(replace(reservation, node=name, phase=phase), fit.allocation)
        self.unwritten[reservation.uid] = claim
        self._settle(claim, name)

    # --- Learning ---

    def advance(self, now_s: float) -> None:
        self.now_s = now_s
        for uid in [uid for uid, one in self.promises.items() if one.until_s <= now_s]:
            self.set_pod(uid, None)
        for name, page in list(self._pages.items()):
            if page.view and (load := page.view[1]) and load.holds_until_s <= now_s:
                self._touch(name)

    def set_pod(self, uid: str, pod: Listed | None) -> None:
        """One that is bound, or None if it is gone or has finished."""
        self.promises.pop(uid, None)
        if not pod:
            self._vacate(uid)
            return
        page = self._pages[pod.node]
        old = page.tenants.get(uid)
        if not old or old.pod != pod:
            is_same = old and old.pod.demand is pod.demand and old.pod.node
            held = old.allocation if old and is_same else held_by(pod, page.site)
            self._settle(Tenant(pod, held), pod.node)

    def keep_only(self, listed: Set[str]) -> None:
        """A promise that the list lacks may be newer than the list, or its pod may be gone."""
        for uid in [
            uid for page in self._pages.values() for uid in page.tenants if uid not in listed
        ]:
            if promise := self.promises.get(uid):
                promise.until_s = min(promise.until_s, self.now_s + _UNLISTED_S)
            else:
                self._vacate(uid)

    def set_reservation(self, uid: str, reservation: Reservation | None) -> None:
        old = self.reservations.pop(uid, None)
        if old and self._reservation_uids.get(old.name) == uid:
            del self._reservation_uids[old.name]
        if reservation:
            self.reservations[uid] = reservation
            self._reservation_uids[reservation.name] = uid
            is_unplaced = reservation.phase is Phase.PENDING and not reservation.node
            if is_unplaced and old and old.whole.get("spec") == reservation.whole.get("spec"):
                return  # an unwritten claim still stands
        self.unwritten.pop(uid, None)
        if reservation and reservation.holds_room:
            site = self._pages[reservation.node].site
            self._settle(Claim(reservation, held_by(reservation.pod, site)), reservation.node)
        else:
            self._vacate(uid)

    def set_metric(self, name: str, metric: Metric | None) -> None:
        self._pages[name].metric = metric
        self._touch(name)

    def set_object(self, kind: str, name: str, essence: Json | None) -> None:
        """A Node, a NodeResourceTopology or a Device."""
        page = self._pages[name]
        old = page.objects.pop(kind, None)
        if essence:
            page.objects[kind] = essence
        if essence == old and old:
            return
        if not (node := page.objects.get("Node")):
            page.site = None
        elif page.site and kind == "Node" and old and old["metadata"] == node["metadata"]:
            page.site = sites.site_of(name, node, page.site.machine)
        else:
            topology = page.objects.get(TOPOLOGY_KIND)
            device = page.objects.get("Device")
            machine = sites.machine_of(node["metadata"], topology, device, self._options)
            page.site = sites.site_of(name, node, machine)
            self._read_holdings_again(page, page.site)
        self.discouraged.discard(name)
        if page.site and any(taint.effect == "PreferNoSchedule" for taint in page.site.taints):
            self.discouraged.add(name)
        self._touch(name)

    def _read_holdings_again(self, page: _Page, site: Site) -> None:
        for uid, tenant in page.tenants.items():
            if uid not in self.promises:
                page.tenants[uid] = replace(tenant, allocation=held_by(tenant.pod, site))
        for uid, claim in page.claims.items():
            if uid not in self.unwritten:
                page.claims[uid] = replace(claim, allocation=held_by(claim.reservation.pod, site))

    def _settle(self, one: Tenant | Claim, name: str) -> None:
        uid = one.pod.uid if isinstance(one, Tenant) else one.reservation.uid
        self._vacate(uid)
        self._homes[uid] = name
        if isinstance(one, Tenant):
            self._pages[name].tenants[uid] = one
        else:
            self._pages[name].claims[uid] = one
        self._touch(name)
        self.on_move(uid)

    def _vacate(self, uid: str) -> None:
        if name := self._homes.pop(uid, ""):
            self._pages[name].tenants.pop(uid, None)
            self._pages[name].claims.pop(uid, None)
            self._touch(name)
            self.on_move(uid)

    def _touch(self, name: str) -> None:
        page = self._pages[name]
        if page.view:
            page.stock = page.view[0].latest_stock
        page.view = None
        self.changed.add(name)
        for table in self._tables.values():
            if not table.ratings.pop(name, None):
                table.refusals.pop(name, None)
        if not (page.objects or page.metric or page.tenants or page.claims):
            del self._pages[name]


def _raise(subject: str, error: Exception) -> None:
    raise error


def pod_of(applicant: Applicant) -> Listed:
    return applicant.pod if isinstance(applicant, Reservation) else applicant
