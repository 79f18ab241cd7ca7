"""Work out the parts of a node's state that follow from the rest. Pure."""

from dataclasses import replace

from koordlet.model.allocation import Allocation
from koordlet.model.node import NodeState
from koordlet.qos import pools
from koordlet.sched.inventory import effective_inventory


def derive(node: NodeState) -> NodeState:
    return replace(node, pools=pools.divide(node), inventory=effective_inventory(node))


def book(node: NodeState, uid: str, allocation: Allocation | None) -> NodeState:
    """Commit a pod's allocation, or with None release it. The pools change in the same step."""
    ledger = dict(node.ledger)
    old = ledger.pop(uid, None)
    if allocation and not allocation.is_empty:
        ledger[uid] = allocation
    node = replace(node, ledger=ledger)
    pins = (old and old.cpus) or (allocation and allocation.cpus)
    return replace(node, pools=pools.divide(node)) if pins else node
