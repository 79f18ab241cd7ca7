import json

import pytest

from koordlet.api import keys
from koordlet.api.errors import InputError
from koordlet.cluster.yarn import shares
from koordlet.cluster.yarn.shares import NodeManagerId, YarnResources
from koordlet.settings.values import parse_resource_managers

BATCH = {keys.BATCH_CPU: "4500", keys.BATCH_MEMORY: "8Gi"}


def host(notes, **status):
    meta = {"resourceVersion": "1", "annotations": notes}
    return shares.read_yarn_node({"metadata": meta, "status": status})


def test_yarns_own_use_is_not_taken_off_its_capacity_and_its_entry_is_read_back():
    notes = {keys.ORIGIN_ALLOCATABLE: json.dumps({"resources": BATCH})}
    address = NodeManagerId("prod", "node:8041")
    used = YarnResources(3, 2048)
    notes[keys.THIRD_PARTY_ALLOCATIONS] = shares.annotation_for(host(notes), address, used)
    again = host(notes, allocatable={keys.BATCH_CPU: "1500"})
    assert again.taken == used
    assert again.taken_by == address
    assert shares.capacity(again, [{keys.BATCH_CPU: 600}, {keys.CPU: 900}]) == YarnResources(
        3, 8192
    )
    assert shares.annotation_for(again, address, None) is None


def test_with_no_origin_the_allocatable_counts_and_with_no_batch_there_is_nothing():
    assert shares.capacity(host({}, allocatable=BATCH), []) == YarnResources(4, 8192)
    assert shares.capacity(host({}), []) == YarnResources(0, 0)


def test_resource_managers_are_grouped_by_cluster():
    text = "http://a:8088/, prod=https://b, prod = https://c:8090/rm,"
    assert parse_resource_managers(text) == {
        "": ("http://a:8088",),
        "prod": ("https://b", "https://c:8090/rm"),
    }
    with pytest.raises(InputError, match="expected a URL"):
        parse_resource_managers("rm1:8088")
