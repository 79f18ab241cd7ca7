"""Labels and annotations, spelt out rather than imported, so that a renamed key fails a test."""

import json

MI = 1 << 20
QOS = "koordinator.sh/qosClass"
SPEC = "node.koordinator.sh/extended-resource-spec"
STATUS = "scheduling.koordinator.sh/resource-status"
BE, LS, LSR, LSE, SYSTEM = ({QOS: name} for name in ("BE", "LS", "LSR", "LSE", "SYSTEM"))


def asks(cpu=None, memory=None, *, request=None, tier="batch", **more):
    """One container's entry. The CPU request is the limit unless given."""
    names = f"kubernetes.io/{tier}-cpu", f"kubernetes.io/{tier}-memory"
    limits = {name: str(n) for name, n in zip(names, (cpu, memory), strict=True) if n is not None}
    return {
        "requests": limits | ({names[0]: str(request)} if request else {}),
        "limits": limits,
        **more,
    }


def listed(init=None, **containers):
    return {SPEC: json.dumps({"containers": containers, "initContainers": init or {}})}


def batch(cpu=500, memory="64Mi", **more):
    return listed(main=asks(cpu, memory, **more))


def pinned(cpus):
    return {STATUS: json.dumps({"cpuset": str(cpus)})}


def node_yaml(reserved=None, system=None):
    notes = {}
    if reserved is not None:
        notes["node.koordinator.sh/reservation"] = json.dumps({"reservedCPUs": str(reserved)})
    if system is not None:
        notes["node.koordinator.sh/system-qos-resource"] = json.dumps({"cpuset": str(system)})
    return json.dumps({"kind": "Node", "metadata": {"annotations": notes}})


IDLE_POLICY = """
kind: NodeSLO
spec: {resourceQOSStrategy: {beClass: {cpuQOS: {enable: true, schedIdle: 1}}}}
"""


def checkpoint(default, **entries):
    state = {"policyName": "static", "defaultCpuSet": default, "entries": entries, "checksum": 1}
    return json.dumps(state)


def wanting(**containers):
    """Each container's limits, by short names: `wanting(main={"gpu": 100})`."""
    return listed(**{name: {"limits": spelt(limits)} for name, limits in containers.items()})


def spelt(limits):
    plain = ("cpu", "memory")
    return {
        name if "/" in name or name.startswith((*plain, "huge")) else f"koordinator.sh/{name}": str(
            n
        )
        for name, n in limits.items()
    }


def scheduling(**notes):
    """`scheduling(resource_spec={...})` is scheduling.koordinator.sh/resource-spec."""
    return {
        f"scheduling.koordinator.sh/{key.replace('_', '-')}": json.dumps(value)
        for key, value in notes.items()
    }


def numa(policy, exclusive=None):
    return scheduling(
        numa_topology_spec={"numaTopologyPolicy": policy, "singleNUMANodeExclusive": exclusive}
    )


def bind(required=None, preferred=None, exclusive=None):
    keys = "requiredCPUBindPolicy", "preferredCPUBindPolicy", "preferredCPUExclusivePolicy"
    return scheduling(resource_spec=dict(zip(keys, (required, preferred, exclusive), strict=True)))


def hint(**hints):
    return scheduling(device_allocate_hint=hints)


def joint(scope=None):
    return scheduling(
        device_joint_allocate={"deviceTypes": ["gpu", "rdma"], "requiredScope": scope}
    )


def node_labels(**labels):
    named = {f"node.koordinator.sh/{key.replace('_', '-')}": text for key, text in labels.items()}
    return json.dumps({"kind": "Node", "metadata": {"labels": named}})


def device_checkpoint(registered, **given):
    """The kubelet's, for a plugin that serves nvidia.com/gpu. `given` has ids by pod UID."""
    entries = [
        {
            "PodUID": uid,
            "ContainerName": "main",
            "ResourceName": "nvidia.com/gpu",
            "DeviceIDs": {"-1": ids},
        }
        for uid, ids in given.items()
    ]
    data = {
        "PodDeviceEntries": entries or None,
        "RegisteredDevices": {"nvidia.com/gpu": registered},
    }
    return json.dumps({"Data": data, "Checksum": 1})
