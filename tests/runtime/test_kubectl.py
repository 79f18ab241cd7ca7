"""Files that the real kubectl prints or accepts are read as it means them."""

import json
import os
from pathlib import Path

import pytest
import yaml

from koordlet.api.policy import parse_policy
from koordlet.cli.planning.inputs import read_files
from lab.cluster.kube_api import KubeApi
from lab.process import UnavailableError

EXAMPLE = Path(__file__).parents[2] / "examples/slo-controller-config.yaml"
POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: p
  annotations:
    note: text
spec:
  containers:
  - name: main
    image: busybox
    resources:
      limits: {cpu: 2, memory: 1Gi}
"""
POD_JSON = json.dumps(yaml.safe_load(POD), indent="\t")
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: p}
spec:
  replicas: 2
  selector: {matchLabels: {app: p}}
  template:
    metadata: {labels: {app: p}, creationTimestamp: null}
    spec: {containers: [{name: main, image: busybox}]}
"""


def with_note(text):
    return POD.replace("note: text", f"note: {text}")


def with_limits(text):
    return POD.replace("{cpu: 2, memory: 1Gi}", text)


FILES = {
    "a bare equals sign": POD + "    args: [a, =]\n    command:\n    - =\n    - <<\n",
    "a tab before a comment": POD.replace("busybox", "busybox\t# pinned"),
    "a tab after a colon": POD.replace("name: p", "name:\tp"),
    "tabs at the ends of lines": POD.replace("\n", "\t\n"),
    "a tab in a value": with_note("a\tb"),
    "a no-break space in a value": with_note("a\xa0b\xa0"),
    "a no-break space in a block": with_note("|\n      \xa0a\n      b"),
    "a folded block": with_note(">-\n      a\n      b\n\n      c"),
    "escapes": with_note(r'"\x41 \u00e9 \U0001F600 \_ \e"'),
    "an emoji": with_note("\U0001f600"),
    "a date": with_note("2026-01-01"),
    "a time of day": with_note("12:30:45"),
    "a word like a boolean": with_note("tRUE"),
    "a string tag": with_note("!!str true"),
    "an unknown tag": with_note("!secret a"),
    "a repeated key": with_note("a\n    note: b"),
    "an explicit key": POD.replace("note: text", "? note\n    : text"),
    "an anchor used again": with_note("&a one\n    b: &a two\n    note: *a"),
    "a merge": with_limits("{<<: [{cpu: 1}, {cpu: 3, memory: 1Gi}], memory: 2Gi}"),
    "a merge after a key": with_limits("{cpu: 1, <<: {cpu: 3}}"),
    "hexadecimal and underscores": with_limits("{cpu: 0x2, memory: 1_000_000}"),
    "floats": with_limits("{cpu: .5, memory: 1e9}"),
    "a signed number": with_limits("{cpu: +2, memory: 1.5Gi}"),
    "a null quantity": with_limits("{cpu: null, memory: 1Gi}"),
    "a trailing comma": with_limits("{cpu: 2,}"),
    "null fields": POD + "    env:\n    securityContext: ~\n  initContainers: null\nstatus:\n",
    "a short boolean": POD + "    securityContext: {privileged: y}\n",
    "replicas in hexadecimal": DEPLOYMENT.replace("replicas: 2", "replicas: 0x2"),
    "replicas as a float": DEPLOYMENT.replace("replicas: 2", "replicas: 2.0"),
    "two kinds with one name": f"{POD}---\n{DEPLOYMENT}",
    "empty documents": f"---\n# none\n--- # first\n{POD}...\n---\nnull\n---\n",
    "a byte order mark and CRLF": POD.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": POD.encode("utf-16"),
    "JSON with tabs": POD_JSON,
    "JSON with a surrogate pair": POD_JSON.replace("text", r"\ud83d\ude00"),
    "JSON in UTF-16": POD_JSON.encode("utf-16"),
    "one JSON object after another": POD_JSON + POD_JSON.replace('"p"', '"q"'),
    "JSON documents in YAML": f"---\n{POD_JSON}\n---\n{DEPLOYMENT}",
}


@pytest.fixture(scope="module")
def api():
    if os.geteuid() != 0:
        raise UnavailableError("fetching etcd needs root")
    with KubeApi() as api:
        api.token_for("default")  # a pod needs its service account
        yield api


def test_what_kubectl_prints_reads_like_what_was_applied(api):
    config_map, _ = EXAMPLE.read_text().split("\n---\n")
    api.kubectl("create", "namespace", "koordinator-system")
    api.kubectl("apply", "-f", "-", stdin=config_map)
    api.add_node("one")
    api.kubectl("label", "node", "one", "pool=frontend")
    objects = ["-n", "koordinator-system", "configmap/slo-controller-config", "node/one"]
    for form in ("yaml", "json"):
        printed = api.kubectl("get", *objects, "-o", form)
        assert parse_policy(printed.encode()) == parse_policy(EXAMPLE.read_bytes())


@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
def test_a_file_means_what_it_means_to_kubectl(api, tmp_path, data):
    path = tmp_path / "given.yaml"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    stored = tmp_path / "stored.json"
    stored.write_text(api.kubectl("create", "--dry-run=server", "-o", "json", "-f", str(path)))
    expected = pods_in(stored)
    assert expected
    assert pods_in(path) == expected


def pods_in(path):
    """What koordlet takes from a file."""
    return [
        {
            "name": one.pod.title,
            "annotation": one.manifest.annotations.get("note"),
            "requests": {name: amount for name, amount in one.pod.requests.items() if amount},
            "specs": [container.creation_spec for container in one.pod.containers.values()],
        }
        for one in read_files([str(path)]).pods
    ]
