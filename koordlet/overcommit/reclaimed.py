"""How much of a resource is left over for Batch pods, and how much for Mid."""

from dataclasses import dataclass
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.colocation import DEFAULTS, CalculatePolicy, Colocation, MidMode
from koordlet.api.parsing.decode import overlay
from koordlet.overcommit.accounts import Account, Claim


@dataclass(frozen=True, slots=True)
class ReclaimPolicy:
    """The colocation policy for one resource. Numbers are percentages."""

    reclaim: int
    calculate: CalculatePolicy
    batch_most: int | None
    mid_most: int
    mid_unallocated: int
    mid_static: int | None  # if Mid is a fixed share

    @classmethod
    def of(cls, resource: str, colocation: Colocation) -> "ReclaimPolicy":
        policy = overlay(DEFAULTS, colocation)
        calculate = getattr(policy, f"{resource}_calculate_policy")
        if resource == keys.CPU and calculate is CalculatePolicy.REQUEST:
            calculate = CalculatePolicy.USAGE  # `request` is only for memory
        is_static = policy.mid_reclaim_mode is MidMode.STATIC
        return cls(
            getattr(policy, f"{resource}_reclaim_threshold_percent"),
            calculate,
            getattr(policy, f"batch_{resource}_threshold_percent"),
            getattr(policy, f"mid_{resource}_threshold_percent"),
            policy.mid_unallocated_percent or 0,
            getattr(policy, f"mid_static_{resource}_reserved_percent") if is_static else None,
        )


class BatchParts(NamedTuple):
    room: int  # under the reclaim threshold
    system: int
    pods: int  # Prod and Mid ones


def batch_parts(account: Account, policy: ReclaimPolicy) -> BatchParts:
    room = account.capacity - account.capacity * (100 - policy.reclaim) // 100
    by_request = policy.calculate is CalculatePolicy.REQUEST
    system = account.reserved if by_request else max(account.system_used, account.reserved)
    return BatchParts(room, system, sum(_need(claim, policy.calculate) for claim in account.claims))


def batch(account: Account, policy: ReclaimPolicy) -> int:
    """Return the room under the reclaim threshold, less what the system, Prod and Mid pods need."""
    room, system, pods = batch_parts(account, policy)
    left = max(room - system - pods, 0)
    return (
        left
        if policy.batch_most is None
        else min(left, account.capacity * policy.batch_most // 100)
    )


def _need(claim: Claim, policy: CalculatePolicy) -> int:
    if policy is CalculatePolicy.REQUEST or claim.used is None:
        return claim.request
    if policy is CalculatePolicy.MAX_USAGE_REQUEST or claim.is_held:
        return max(claim.request, claim.used)
    return claim.used


def mid(account: Account, policy: ReclaimPolicy, *, caps_sum: bool) -> int:
    """Return what Prod pods are predicted not to need, plus a share of what they do not request."""
    if policy.mid_static is not None:
        return account.capacity * min(policy.mid_static, policy.mid_most) // 100
    requested = sum(claim.request for claim in account.claims if claim.is_prod)
    if not caps_sum:
        reclaimable = min(account.prod_reclaimable, account.allocatable * policy.mid_most // 100)
        return reclaimable + max(account.allocatable - requested, 0) * policy.mid_unallocated // 100
    reclaimable = max(min(account.prod_reclaimable, account.capacity - account.node_used), 0)
    unallocated = max(account.capacity - max(account.reserved, account.system_used) - requested, 0)
    total = reclaimable + unallocated * policy.mid_unallocated // 100
    return min(total, account.capacity * policy.mid_most // 100)
