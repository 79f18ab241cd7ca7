"""Give a host application what a pod of its class would get."""

from collections.abc import Iterator

from koordlet.api.classes import Qos
from koordlet.api.quantity import format_bytes
from koordlet.model import layout
from koordlet.model.applications import Application
from koordlet.model.feature import Feature
from koordlet.model.knob import Knob, quota_for
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting
from koordlet.qos import (
    best_effort,
    block_io,
    caches,
    core_sched,
    identity,
    memory,
    network,
    oom_scores,
    suppression,
)
from koordlet.qos.protection import cpu as cpu_protection
from koordlet.qos.protection import disks as disk_protection
from koordlet.qos.protection import memory as memory_protection


def decide(application: Application, node: NodeState) -> list[Setting]:
    """Where two want the same knob, the later wins."""
    tier = suppression.tier_of(node)
    name = f"host-{application.said.name}"
    is_in_tier = tier is not None and layout.is_within(application.cgroup, tier)
    settings = [*_cpuset(application, node), *identity.settings_for(application, node)]
    settings += _limits(application)
    if application.qos is Qos.BE:
        settings += [] if is_in_tier else [best_effort.LEAST_WEIGHT]
        settings += suppression.settings_for(application.cgroup, settings, node)
    return [
        *settings,
        *cpu_protection.settings_for(application, settings, node),
        *core_sched.settings_for(application, name, node),
        *memory_settings(application, node),
        *memory_protection.settings_for(application, settings, node),
        *oom_scores.settings_for(application.asks.oom_score),
        *caches.settings_for(application, name, node),
        *block_io.settings_for(application, node, is_in_tier=is_in_tier),
        *disk_protection.settings_for(application, node),
        *network.class_settings(application, node),
        *network.class_id(application, node),
    ]


def memory_settings(application: Application, node: NodeState) -> list[Setting]:
    if (policy := memory.policy_for(application, node)) is None:
        return []
    request = application.said.strategy.memory_request or 0
    return [
        *memory.settings_for(application, policy, request, 0, node),
        *memory.page_cache(policy, 0, node),
    ]


def _limits(application: Application) -> Iterator[Setting]:
    said = application.said.strategy
    feature = Feature.APPLICATIONS
    if millis := said.cpu_limit:
        yield Setting(Knob.CPU_QUOTA, quota_for(millis), feature, f"its cpuLimit is {millis}m")
    if size := said.memory_limit:
        yield Setting(Knob.MEMORY_LIMIT, size, feature, f"its memoryLimit is {format_bytes(size)}")


def _cpuset(application: Application, node: NodeState) -> list[Setting]:
    """It is touched only to keep it off someone's CPUs."""
    pools = node.pools
    if application.qos is Qos.SYSTEM:
        cpus = pools.system
        reason = "the node's system CPUs"
    elif application.qos is Qos.BE:
        cpus = pools.best_effort
        reason = f"the best-effort pool: {pools.best_effort_reason}"
    else:
        cpus = pools.shared
        reason = f"the shared pool: {pools.shared_reason}"
    if not cpus or cpus == node.host.cpus:
        return []
    return [Setting(Knob.CPUSET_CPUS, cpus, Feature.CPUSET, reason, is_routine=True)]
