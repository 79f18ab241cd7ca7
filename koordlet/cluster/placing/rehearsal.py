"""Place pods and reservations one after another with no cluster, for `koordlet plan`.

Of kube-scheduler's own filters it has selectors, node affinity, taints and amounts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from koordlet.api import keys
from koordlet.cluster.placing import scores
from koordlet.cluster.placing.books import Applicant, Books, pod_of
from koordlet.cluster.placing.config import RESERVATION
from koordlet.cluster.placing.constraints import Constraints
from koordlet.cluster.placing.fitting import Fit, Refusal, is_vacated, unadvertised
from koordlet.cluster.placing.occupancy import Occupancy
from koordlet.cluster.placing.reservations import Phase, Reservation
from koordlet.cluster.placing.scores import Rating


@dataclass(frozen=True, slots=True)
class Outcome:
    node: str  # empty if none would have it
    fit: Fit
    totals: Mapping[str, float]  # of the nodes that would, the best first
    scores: Mapping[str, Mapping[str, int]]  # theirs, by plugin
    refusals: Mapping[str, Refusal]


def place(books: Books, applicant: Applicant, constraints: Constraints) -> Outcome:
    names = sorted(books.names())
    demand = pod_of(applicant).demand
    ratings: dict[str, Rating] = {}
    refusals: dict[str, Refusal] = {}
    for name, verdict in zip(names, books.verdicts(applicant, names), strict=True):
        node = books.occupancy(name)
        verdict = (node and _stock_refusal(node, applicant, constraints)) or verdict
        if isinstance(verdict, Rating):
            ratings[name] = verdict
        else:
            refusals[name] = verdict
    if not ratings:
        return Outcome("", Fit(), {}, {}, refusals)
    means = zip(ratings, scores.totals([*ratings.values()], demand, books.config), strict=True)
    totals = dict(sorted(means, key=lambda pair: -pair[1]))
    parts = {name: dict(rating.scores) for name, rating in ratings.items()}
    if any(reserved := scores.reservation_scores([*ratings.values()], demand)):
        for own, points in zip(parts.values(), reserved, strict=True):
            own[RESERVATION] = points
    best = next(iter(totals))
    _commit(books, applicant, best, ratings[best].fit)
    return Outcome(best, ratings[best].fit, totals, parts, refusals)


def _stock_refusal(node: Occupancy, applicant: Applicant, said: Constraints) -> Refusal | None:
    site = node.site
    if objection := said.objection(site.name, site.labels, site.taints):
        return Refusal(objection)
    if isinstance(applicant, Reservation):
        return None
    if len(node.tenants) >= site.allocatable.get(keys.PODS, len(node.tenants) + 1):
        return Refusal("it has as many pods as it allows")
    return unadvertised(applicant.demand.requests, node)


def _commit(books: Books, applicant: Applicant, name: str, fit: Fit) -> None:
    if not isinstance(applicant, Reservation):
        books.promise(replace(applicant, node=name), name, fit)
        return
    books.reserve(applicant, name, fit)
    node = books.occupancy(name)
    if not applicant.is_early or (node and is_vacated(node, node.claims[applicant.uid])):
        books.reserve(applicant, name, fit, Phase.AVAILABLE)
