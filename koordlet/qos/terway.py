"""The two files that tell Terway QoS what to do. Its rates are bytes a second."""

import json

from koordlet.api.bandwidth import Direction, NetClass, divide
from koordlet.model.network import Shaping

NODE_FILE = "global_bps_config"
PODS_FILE = "pod.json"
_WAYS = {Direction.EGRESS: "tx", Direction.INGRESS: "rx"}


def node_text(shaping: Shaping, total: int) -> tuple[str, list[str]]:
    """Return the node's file, and warnings. Raises InputError."""
    figures = {}
    warnings = []
    for direction, way in _WAYS.items():
        figures[f"hw_{way}_bps_max"] = total // 8
        asked = shaping.classes.get(direction)
        bands = divide(asked, total) if asked else {}
        for name in (NetClass.L1, NetClass.L2):
            is_said = asked and (asked[name].request or asked[name].limit)
            request = bands[name].request if asked and asked[name].request else 0
            figures[f"offline_{name.lower()}_{way}_bps_min"] = request // 8
            figures[f"offline_{name.lower()}_{way}_bps_max"] = (
                bands[name].limit // 8 if is_said else 0
            )
        if sum(figures[f"offline_l{n}_{way}_bps_max"] for n in (1, 2)) > total // 8:
            warnings.append(f"Terway refuses {direction} limits that add up to more than the total")
    return "".join(f"{key} {figure}\n" for key, figure in figures.items()), warnings


def pods_text(shaping: Shaping) -> str:
    pods = {}
    for member in shaping.members:
        namespace, _, name = member.title.partition("/")
        pods[member.owner] = {
            "podName": name,
            "podNamespace": namespace,
            "podUID": member.owner,
            "prio": list(NetClass).index(member.net_class),
            "cgroupDir": "/sys/fs/cgroup/net_cls" + "".join(member.cgroups[:1]),
            "qosConfig": {f"{way}Bandwidth": member.limits.get(way, 0) // 8 for way in Direction},
        }
    return json.dumps(pods, sort_keys=True)
