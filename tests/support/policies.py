"""Policy files, and the annotations that go with them."""

import json

ON = {"enable": True}


def slo(thresholds=None, burst=None, tunables=None, applications=None, node=None, **qos):
    """`slo(be={"cpuQOS": ON})` is resourceQOSStrategy.beClass.cpuQOS.enable."""
    whole = ("policies", "cgroupRoot")
    spec = {
        "resourceUsedThresholdWithBE": thresholds,
        "cpuBurstStrategy": burst,
        "systemStrategy": tunables,
        "hostApplications": applications,
        "resourceQOSStrategy": {k if k in whole else f"{k}Class": v for k, v in qos.items()},
    }
    notes = {f"node.koordinator.sh/{key}": text for key, text in (node or {}).items()}
    items = [
        {"kind": "NodeSLO", "spec": spec},
        {"kind": "Node", "metadata": {"annotations": notes}},
    ]
    return json.dumps({"kind": "List", "items": items})


def ratio(value):
    return {"cpu-normalization-ratio": str(value)}


def asking(**notes):
    """`asking(cpuBurst={...})` is koordinator.sh/cpuBurst. Underscores stand for dashes."""
    return {
        ("node." * (key == "resctrl") + "koordinator.sh/" + key.replace("_", "-")): (
            value if isinstance(value, str) else json.dumps(value)
        )
        for key, value in notes.items()
    }


def held_to(percent, by="cfsQuota"):
    """Suppression whose outcome does not depend on the machine's load."""
    return ON | {
        "cpuSuppressPolicy": by,
        "cpuSuppressThresholdPercent": 0,
        "cpuSuppressMinPercent": percent,
    }


def on_disk(name, kind="device", **config):
    return ON | {"blocks": [{"name": name, "type": kind, "ioCfg": config}]}


CORE_SCHED = {"policies": {"cpuPolicy": "coreSched"}, "ls": {"cpuQOS": ON}}
EXPELLING = slo(**CORE_SCHED, be={"cpuQOS": ON | {"schedIdle": 1}})

# The figures and spellings of the example in Koordinator's 1.5 release post.
_POSTS_RATES = {
    f"{name}Class": {
        "networkQOS": ON
        | {f"{way}{key}": rate for way in ("ingress", "egress") for key, rate in rates.items()}
    }
    for name, rates in (
        ("ls", {"Request": "50M", "Limit": "100M"}),
        ("be", {"Request": "10M", "Limit": "200M"}),
    )
}
_POSTS_KEYS = {
    "resource-qos-config": {"policies": {"netQOSPolicy": "terway-qos"}, **_POSTS_RATES},
    "system-config": {"totalNetworkBandwidth": "600M"},
}
POSTS_NETWORK_POLICY = json.dumps(
    {
        "kind": "ConfigMap",
        "data": {key: json.dumps({"clusterStrategy": one}) for key, one in _POSTS_KEYS.items()},
    }
)
