"""How much cold memory to take from one cgroup, and when to leave it alone.

The kernel picks the pages, coldest first. So we ask for no more than was found cold, a little at a
time, and stop at the first sign that some of it was wanted after all.
"""

from dataclasses import dataclass, replace

from koordlet.api.gates import PolicyGate
from koordlet.model import controls
from koordlet.model.node import NodeState
from koordlet.model.sample import Cold, Reclaimable
from koordlet.qos.feature import Feature
from koordlet.qos.memory import memory_qos
from koordlet.qos.tenant import Tenant

STEP_BYTES = 16 << 20
_TRUSTED_SHARE = 0.9  # the kernel's order is rough, so the last cold pages lie among hot ones
_NOISE_BYTES = 1 << 20
_MOST_STALL_SHARE = 0.01
_FIRST_REST_S = 30
_LONGEST_REST_S = 3600


def is_wanted(tenant: Tenant, node: NodeState) -> bool:
    policy = memory_qos.policy_for(tenant, node)
    return bool(policy and policy.cold_reclaim_enable)


@dataclass(frozen=True, slots=True)
class Reclaiming:
    seen: Reclaimable
    left_bytes: int = 0  # of what was last found cold
    last_step_bytes: int = 0  # which a new finding may still count
    taken_bytes: int = 0
    is_on_trial: bool = False  # something was taken since the last rest
    rest_s: float = 0
    resume_at_s: float = 0
    note: str = ""  # why it is resting


def observe(last: Reclaiming, seen: Reclaimable, found: Cold | None) -> Reclaiming:
    """Take in new counters, and pause if they show harm. `found` is a new scan's result, if any."""
    state = replace(last, seen=seen, last_step_bytes=0)
    before = last.seen
    if found:  # anonymous memory has nowhere to go without swap
        cold = found.cache_bytes + (found.anonymous_bytes if seen.can_swap else 0)
        state = replace(state, left_bytes=max(int(cold * _TRUSTED_SHARE) - last.last_step_bytes, 0))
    if seen.refaulted_bytes - before.refaulted_bytes > _NOISE_BYTES:
        note = "it is reading reclaimed pages back"
    elif seen.stalled_s - before.stalled_s > _MOST_STALL_SHARE * (seen.at_s - before.at_s):
        note = "it is under memory pressure"
    else:
        return state if seen.at_s < last.resume_at_s else replace(state, note="")
    rest_s = min(max(last.rest_s * (2 if last.is_on_trial else 1), _FIRST_REST_S), _LONGEST_REST_S)
    resting = replace(state, rest_s=rest_s, resume_at_s=seen.at_s + rest_s, note=note)
    return replace(resting, left_bytes=0, is_on_trial=False)


def to_take(state: Reclaiming, allowance: int) -> int:
    """Return the bytes to reclaim now. The kernel would ignore memory.min and memory.low here."""
    spare = state.seen.used_bytes - state.seen.protected_bytes
    tapered = max(state.left_bytes // 4, min(state.left_bytes, _NOISE_BYTES))  # a mistake is small
    size = min(tapered, spare, allowance, STEP_BYTES)
    return size if size >= _NOISE_BYTES and not state.note else 0


def after_taking(state: Reclaiming, asked: int, freed: int) -> Reclaiming:
    left = state.left_bytes - max(asked, freed)
    left = left if freed and left >= _NOISE_BYTES else 0
    taken = state.taken_bytes + freed
    return replace(
        state, left_bytes=left, last_step_bytes=freed, taken_bytes=taken, is_on_trial=True
    )


# Reclaim is an action and not a setting, so node/controllers/reclaim.py carries it out.
FEATURE = Feature(
    name="ColdMemoryReclaim",
    gates=(PolicyGate("ColdMemoryReclaim"),),
    mechanisms=(controls.RECLAIM,),
    precedence=83,
    is_requested=lambda node: node.policy.slo.reclaims_cold_memory,
    kernel_remedy="use cgroup v2 and Linux 5.19 or later",
)
