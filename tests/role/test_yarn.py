"""A real Hadoop beside a real control plane."""

import json

from koordlet.api import keys
from lab.cluster import fleet
from lab.cluster.hadoop import Hadoop
from tests.support.pods import BE
from tests.support.role import PATIENT_S
from tests.support.waiting import becomes, stays

NODE = "/api/v1/nodes/shared"
OTHER = {"name": "other", "priority": "koord-batch", "resources": {keys.BATCH_CPU: "1k"}}


def batch(millis, memory):
    return {keys.BATCH_CPU: str(millis), keys.BATCH_MEMORY: memory}


def test_capacity_follows_batch_and_use_stays_reserved_through_a_failover(cluster):
    def publish(amounts, **more):
        notes = {keys.ORIGIN_ALLOCATABLE: json.dumps({"resources": amounts})} | more
        cluster.api.request("PATCH", NODE, {"metadata": {"annotations": notes}})

    def third_parties():
        notes = cluster.api.request("GET", NODE)["metadata"]["annotations"]
        listed = json.loads(notes[keys.THIRD_PARTY_ALLOCATIONS])["allocations"]
        return {party["name"]: party["resources"] for party in listed}

    def has(vcores, mib):
        def read():
            total = hadoop.node()["totalResource"]
            return total["vCores"], total["memory"]

        becomes(read, (vcores, mib), PATIENT_S)

    with Hadoop() as hadoop:
        urls = f"{hadoop.urls['rm2']},{hadoop.urls['rm1']}"  # the standby first
        cluster.configure(
            "", "", f"--yarn-resource-managers={urls}", "--trusted-namespaces=default"
        )
        cluster.add_nodes(shared=fleet.node("shared", more=batch(13000, "24Gi")))
        publish(
            batch(13500, "24Gi"),
            **{keys.THIRD_PARTY_ALLOCATIONS: json.dumps({"allocations": [OTHER]})},
        )
        has(8, 8192)
        labels = BE | {keys.COMPONENT: "node-manager"}
        notes = {keys.YARN_NODE: hadoop.node_id}
        cluster.place("node-manager", batch(500, "1Gi"), labels, notes)
        has(12, 23 << 10)
        cluster.place("job", batch(4000, "8Gi"), BE)
        has(8, 15 << 10)
        publish(batch(3000, "4Gi"))
        has(0, 0)
        cluster.delete("job")
        has(1, 3 << 10)

        hadoop.submit(seconds=300, mib=2048)
        taken = {"other": OTHER["resources"], "hadoop-yarn": batch(1000, "2Gi")}
        becomes(third_parties, taken, PATIENT_S)

        hadoop.managers["rm1"].stop(grace=0)
        becomes(lambda: cluster.replica.scrape().get("koordlet_cluster_yarn_up"), 0)
        cluster.change_leader()
        stays(third_parties, taken, 3)
        assert "no ResourceManager is active" in cluster.replica.log()

        hadoop.activate("rm2")  # which has no record of the application, and ends it
        has(1, 3 << 10)
        becomes(third_parties, taken | {"hadoop-yarn": batch(0, "0")}, PATIENT_S)
        cluster.delete("node-manager")
        has(0, 0)
        cluster.close()
