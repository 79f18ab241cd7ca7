"""The PodDisruptionBudgets, so that victims are chosen among the pods that may go."""

from collections import defaultdict
from typing import NamedTuple

from koordlet.api.parsing.decode import decode
from koordlet.api.selector import Selector
from koordlet.cluster.cache.pods import PodInfo
from koordlet.model.manifests.objects import Json


class DisruptionBudget(NamedTuple):
    namespace: str
    selector: Selector
    allowed: int  # disruptions, as of now


def read_budget(obj: Json) -> DisruptionBudget | None:
    if (selector := obj["spec"].get("selector")) is None:  # it then covers no pod
        return None
    allowed = (obj.get("status") or {}).get("disruptionsAllowed", 0)
    return DisruptionBudget(obj["metadata"]["namespace"], decode(selector, Selector), allowed)


class BudgetIndex:
    def __init__(self) -> None:
        self._namespaces: dict[str, str] = {}  # by the budget's UID
        self._budgets: dict[str, dict[str, DisruptionBudget]] = defaultdict(dict)  # by namespace

    def set_budget(self, uid: str, budget: DisruptionBudget | None) -> None:
        if namespace := self._namespaces.pop(uid, ""):
            del self._budgets[namespace][uid]
            if not self._budgets[namespace]:
                del self._budgets[namespace]
        if budget:
            self._namespaces[uid] = budget.namespace
            self._budgets[budget.namespace][uid] = budget

    def covering(self, pod: PodInfo) -> list[DisruptionBudget]:
        budgets = self._budgets.get(pod.namespace, {}).values()
        return [budget for budget in budgets if budget.selector.matches(pod.labels)]

    def forbids(self, pod: PodInfo) -> bool:
        return any(budget.allowed < 1 for budget in self.covering(pod))
