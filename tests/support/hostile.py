"""Input that a tenant might write: well-formed enough to get far, and as awkward as can be."""

import json
from enum import StrEnum
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from hypothesis import strategies as st

from koordlet.api import keys, qos_overrides
from koordlet.api.cpuset import CpuSet
from koordlet.api.parsing import limits
from koordlet.api.parsing.decode import Shape
from koordlet.api.quantity import Amounts
from koordlet.model.pod_metadata import PLACEMENT_ANNOTATIONS

# Each would mean something to a terminal, a path, a shell, nft, Prometheus or a format string.
NASTY = [
    "\x1b]0;owned\x07\x1b[2J",
    "../../../escaped",
    'x"} 1\nforged_metric{a="',
    "a\\",
    "x\n2026-01-01T00:00:00.000+00:00 error   forged",
    "; flush ruleset #",
    "%s%n{0}[bold]",
    "nul\0",
    "\u202e\x9b\u2028",
    "x" * 300,
]
_AWKWARD = [*NASTY, "", "main", "sda", "8:0", "x" * 5000, "1" * 300 + ":0", "\ud800", "\u0661"]
_NUMBERS = [0, 1, 2, 50, 100, 101, -1, 2**31, 2**63 - 1, 2**64, 1e308, "500m", "1Gi", "8Ei", "50%"]
_RESOURCES = ["cpu", "memory", "hugepages-0", "kubernetes.io/batch-cpu", "nvidia.com/gpu"]
_RESOURCES += ["kubernetes.io/batch-memory", "koordinator.sh/gpu-core", "koordinator.sh/rdma"]

words = st.sampled_from(_AWKWARD)
numbers = st.sampled_from(_NUMBERS) | st.integers(0, 100)


def like(kind):
    """JSON values that have the keys and the nesting of a type that `decode` takes."""
    origin = get_origin(kind)
    args = get_args(kind)
    if origin in (Union, UnionType, Annotated):
        return like(args[0])
    if origin is tuple:
        return st.lists(like(args[0]), max_size=3)
    if origin is dict:
        return st.dictionaries(st.sampled_from(["main", "gpu", "rdma"]) | words, like(args[1]))
    if kind is Any or kind is str:
        return words
    if issubclass(kind, Shape):
        fields = {one.encode_name: like(one.type) for one in msgspec.structs.fields(kind)}
        return st.fixed_dictionaries({}, optional=fields)
    if issubclass(kind, StrEnum):
        return st.sampled_from([str(one) for one in kind])
    if kind is Amounts:
        return st.dictionaries(st.sampled_from(_RESOURCES), numbers, max_size=3)
    if kind is CpuSet:
        return st.sampled_from(["0", "2-5", "0-16383", "16383"])
    return st.booleans() if kind is bool else numbers


def annotations(kinds):
    """Some of these annotations, which are given with their types."""
    one = st.one_of(st.tuples(st.just(key), like(kind).map(json.dumps)) for key, kind in kinds)
    return st.lists(one, min_size=1, max_size=3).map(dict)


@st.composite
def mutated(draw, samples, pieces):
    """One of the samples, with some stretches replaced by pieces."""
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(pieces) + data[at + draw(st.integers(0, 8)) :]
    return data


def _filled(key, opening, entry, closing):
    """With as many entries as its limit allows. A # in `entry` becomes its number."""

    def values(text):
        return sum(map(text.count, ",[{"))

    count = (limits.annotation_values(key) - values(opening)) // (values(entry) + 1)
    return opening + ",".join(entry.replace("#", str(n)) for n in range(count)) + closing


def at_the_limits():
    """Every annotation that a node reads, within its limits and as dear to read as we know how.

    A bare quantity makes it YAML, which is the slower of the two notations. Another project's
    annotation fills the pod up to what Kubernetes allows.
    """
    short_entries = {
        keys.RESCTRL: (
            '{"x":1Gi,"llc":{"schemataPerCache":[',
            '{"cacheID":#,"range":[0,50]}',
            "]}}",
        ),
        keys.BLKIO_QOS: ('{"x":1Gi,"blocks":[', '{"name":"d#","ioCfg":{"readBPS":1}}', "]}"),
        keys.OOM_SCORES: ("{", "c#: 1", "}"),
        keys.EVICTION_POLICY: ("[", "a", "]"),
        keys.EXTENDED_RESOURCE_SPEC: (
            '{"x":1Gi,"containers":{',
            "c#: {limits: {a: 1, b: 1, c: 1, d: 1, e: 1, f: 1, g: 1, h: 1, i: 1}}",
            "}}",
        ),
        keys.RESOURCE_STATUS: ('{"x":1Gi,"numaNodeResources":[', "{node: 0}", "]}"),
        keys.DEVICE_ALLOCATED: ('{"x":1Gi,"gpu":[', "{minor: #}", "]}"),
    }
    unknown_keys = '{"x":1Gi,', "k#: 1", "}"
    every = (*qos_overrides.JSON_ANNOTATIONS, *PLACEMENT_ANNOTATIONS, keys.EXTENDED_RESOURCE_SPEC)
    notes = {key: _filled(key, *short_entries.get(key, unknown_keys)) for key in every}
    room = (limits.POD_ANNOTATIONS_KIB << 10) - sum(map(len, notes.values()))
    for key, text in notes.items():
        notes[key] = text.ljust(min(len(text) + room, limits.annotation_characters(key)))
        room -= len(notes[key]) - len(text)
    return notes | {"example.com/filler": "x" * (190 << 10)}
