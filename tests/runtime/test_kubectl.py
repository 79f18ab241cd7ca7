"""What a real API server gives back is a valid policy file."""

import os
from pathlib import Path

from koordlet.api.policy import parse_policy
from lab.kube_api import KubeApi
from lab.process import UnavailableError

EXAMPLE = Path(__file__).parents[2] / "examples/slo-controller-config.yaml"


def test_what_kubectl_prints_reads_like_what_was_applied():
    if os.geteuid() != 0:
        raise UnavailableError("fetching etcd needs root")
    config_map, _ = EXAMPLE.read_text().split("\n---\n")
    with KubeApi() as api:
        api.kubectl("create", "namespace", "koordinator-system")
        api.kubectl("apply", "-f", "-", stdin=config_map)
        api.add_node("one")
        api.kubectl("label", "node", "one", "pool=frontend")
        objects = ["-n", "koordinator-system", "configmap/slo-controller-config", "node/one"]
        for form in ("yaml", "json"):
            printed = api.kubectl("get", *objects, "-o", form)
            assert parse_policy(printed.encode()) == parse_policy(EXAMPLE.read_bytes())
