"""Work out the parts of a node's state that follow from the rest. Pure."""

import functools
from collections.abc import Iterable
from dataclasses import replace

from koordlet.model.allocation import Allocation
from koordlet.model.node import NodeState
from koordlet.node.state import events
from koordlet.qos.cpu import pools
from koordlet.sched.inventory import effective_inventory


def derive(node: NodeState) -> NodeState:
    return replace(node, pools=pools.divide(node), inventory=effective_inventory(node))


def with_allocation(node: NodeState, uid: str, allocation: Allocation | None) -> NodeState:
    """Commit a pod's allocation, or with None release it. The pools change in the same step."""
    ledger = dict(node.ledger)
    old = ledger.pop(uid, None)
    if allocation and not allocation.is_empty:
        ledger[uid] = allocation
    node = replace(node, ledger=ledger)
    pins = (old and old.cpus) or (allocation and allocation.cpus)
    return replace(node, pools=pools.divide(node)) if pins else node


def with_input(node: NodeState, event: events.InputEvent) -> NodeState:
    """Return the node with one input replaced. What follows from it is not yet derived."""
    match event:
        case events.PolicyChanged(policy):
            return replace(node, policy=policy)
        case events.OptionsChanged(options):
            return replace(node, options=options)
        case events.NodeStatusChanged(status):
            return replace(node, listing=status)
        case events.HostChanged(host):
            return replace(node, host=host)
        case events.DevicesChanged(inventory):
            return replace(node, discovered=inventory)
        case events.DraDevicesChanged(dra_devices):
            return replace(node, dra=dra_devices)
        case events.KubeletCpusChanged(cpus):
            return replace(node, kubelet=cpus)
        case events.KubeletMemoryChanged(memory):
            return replace(node, kubelet_memory=memory)
        case events.KubeletConfigChanged(config):
            return replace(node, kubelet_config=config)
        case events.DevicePluginsChanged(plugin_devices):
            return replace(node, plugins=plugin_devices)
        case events.UnitsChanged(cgroups):
            return replace(node, units=cgroups)
        case events.GoKoordletChanged(description):
            return replace(node, go_koordlet=description)


def with_inputs(node: NodeState, inputs: Iterable[events.InputEvent]) -> NodeState:
    return derive(functools.reduce(with_input, inputs, node))
