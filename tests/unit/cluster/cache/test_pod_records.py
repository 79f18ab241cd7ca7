import msgspec

from koordlet.cluster.cache.pod_records import RecordedFields, read_record
from lab.cluster import fleet


class Watched(dict):
    """A mapping that notes each key that is asked for."""

    def __init__(self, entries):
        super().__init__(entries)
        self.asked = set()

    def __getitem__(self, key):
        self.asked.add(key)
        return super().__getitem__(key)

    def __contains__(self, key):
        self.asked.add(key)
        return super().__contains__(key)

    def get(self, key, default=None):
        self.asked.add(key)
        return super().get(key, default)


def test_a_list_keeps_every_field_that_a_record_is_read_from():
    pod = fleet.pod("p", {"cpu": 1})
    metadata = Watched(pod["metadata"] | {"uid": "p"})
    status = Watched({"phase": "Running"})
    read_record(pod | {"metadata": metadata, "status": status})

    asked = {"metadata": dict.fromkeys(metadata.asked), "status": dict.fromkeys(status.asked)}
    assert "deletionTimestamp" in asked["metadata"]
    assert msgspec.convert(asked, RecordedFields) == asked


def test_a_listed_pod_keeps_its_resource_claims():
    pod = fleet.pod("p", {"cpu": 1}, resourceClaims=[{"name": "gpu"}])
    pod["metadata"]["uid"] = "p"
    pod["status"] = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "p-gpu"}]}
    record = read_record(msgspec.convert(pod, RecordedFields))
    assert [claim.name for claim in record.resource_claims] == ["p-gpu"]
