"""`koordlet topology`: a node's CPUs, memory and devices."""

import json
import re
import sys
from datetime import UTC, datetime

import yaml
from rich.text import Text
from rich.tree import Tree

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.cli.output import printing
from koordlet.model.device import ANYWHERE, Device
from koordlet.model.manifests import objects
from koordlet.model.node import NodeState


def present(node: NodeState, name: str, output: str) -> None:
    items = [
        objects.topology_object(node, name),
        objects.device_object(node, name, datetime.now(UTC)),
    ]
    listing = {"apiVersion": "v1", "kind": "List", "items": items}
    if output == "yaml":
        print(yaml.dump(listing, Dumper=_Dumper, sort_keys=False, width=sys.maxsize), end="")
    elif output == "json":
        print(json.dumps(listing, indent=2))
    else:
        _show(node, name)


class _Dumper(yaml.SafeDumper):
    """A dumper that quotes what Kubernetes' or an older YAML reader could take for a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[\d.:e]+$"), "0123456789")


def _show(node: NodeState, name: str) -> None:
    topology = node.host.topology
    counts = {
        "socket": len(topology.sockets),
        "NUMA node": len({*topology.nodes, *topology.resources}),
        "core": len(topology.cores),
        "CPU": len(topology.cpus),
    }
    tree = Tree(Text(f"{name}: {', '.join(_count(n, what) for what, n in counts.items())}", "bold"))
    for socket in topology.sockets:
        zones = [zone for zone in topology.nodes if topology.socket_of_node[zone] == socket]
        if zones:
            branch = tree.add(f"socket {socket}")
            for zone in zones:
                _add_zone(branch, zone, node)
    for zone in sorted(topology.resources.keys() - topology.nodes.keys()):
        _add_zone(tree, zone, node)
    _add_devices(tree, ANYWHERE, node)
    printing.render(tree)

    sizes: dict[int, list[str]] = {}
    for partition in node.inventory.partitions:
        sizes.setdefault(len(partition.minors), []).append(str(CpuSet.of(partition.minors)))
    for size, groups in sorted(sizes.items()):
        if size > 1:
            printing.say(f"GPU partitions of {size}: {'  '.join(groups)}")
    printing.warnings(node.inventory.warnings)


def _add_zone(parent: Tree, zone: int, node: NodeState) -> None:
    topology = node.host.topology
    cpus = topology.nodes.get(zone, NO_CPUS)
    facts = [f"CPUs {cpus}" if cpus else "no CPUs"]
    for resource, amount in topology.resources.get(zone, {}).items():
        if amount and (resource == keys.MEMORY or resource.startswith(keys.HUGEPAGES)):
            facts.append(f"{_gib(amount)} {resource}")
    branch = parent.add(f"NUMA node {zone}: {', '.join(facts)}")
    for number, cache in topology.l3s.items():
        if cache_cpus := cache & cpus:
            cores = len({topology.by_id[cpu].core for cpu in cache_cpus})
            branch.add(f"L3 {number}: {_count(cores, 'core')}, CPUs {cache_cpus}")
    _add_devices(branch, zone, node)


def _add_devices(parent: Tree, zone: int, node: NodeState) -> None:
    switches: dict[str, Tree] = {"": parent}
    for device in node.inventory.devices:
        if device.node == zone:
            if device.switch not in switches:
                switches[device.switch] = parent.add(f"PCIe {device.switch}")
            switches[device.switch].add(_label(device, node))


def _label(device: Device, node: NodeState) -> Text:
    memory = device.resources.get(keys.GPU_MEMORY)
    facts = [device.name, memory and _gib(memory), device.id]
    facts.append(_count(len(device.vfs), "VF") if device.vfs else "")
    holders = [
        allocation.title
        for allocation in node.ledger.values()
        if any((grant.type, grant.id) == (device.type, device.id) for grant in allocation.devices)
    ]
    facts.append(f"held by {', '.join(holders)}" if holders else "")
    label = Text(f"{device}: {', '.join(str(fact) for fact in facts if fact)}")
    if obstacle := device.obstacle_for_claims:
        return label.append(f"; it {obstacle}", "yellow")
    return label.append("; offered by DRA") if device.dra_driver else label


def _count(number: int, what: str) -> str:
    return f"1 {what}" if number == 1 else f"{number} {what}s"


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f}".removesuffix(".0") + " GiB"
