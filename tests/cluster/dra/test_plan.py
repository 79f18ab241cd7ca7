"""`plan` beside the real scheduler, on a dump of the same cluster."""

import json
import random

from koordlet.api import dra
from tests.support.dra.claims import CLAIMS, CPU, GPU, RDMA, claim, claimant, request, results
from tests.support.waiting import becomes

SELECTORS = {
    GPU: ("", "own.minor >= 1", 'own.model.lowerAscii().contains("x") == false'),
    RDMA: ("", 'own.type == "vf"'),
    CPU: ("", "own.socket == 1"),
}


def test_plan_gives_random_claims_the_devices_that_the_scheduler_gives(node):
    node.start_with_dra()
    dump = node.api.kubectl("get", "nodes,resourceslices,deviceclasses", "-o", "json")
    rng = random.Random(3)
    objects = []
    for number in range(12):
        drivers = rng.sample(sorted(SELECTORS), rng.choice([1, 2, 2]))
        wants = [request(d, rng.choice([1, 1, 2]), rng.choice(SELECTORS[d])) for d in drivers]
        same = rng.choice(["", dra.NUMA_NODE, dra.NUMA_NODE, dra.PCIE_ROOT])
        cpus = sum(2 * want["exactly"]["count"] for want in wants if want["name"] == "cpu")
        objects += claim(f"c{number}", *wants, same=same), claimant(f"c{number}", cpu=cpus)
    (files := node.daemon.home / "dump.json").write_text(dump + json.dumps(objects))
    planned = json.loads(node.daemon.command("plan", "-f", str(files), "-o", "json").stdout)["pods"]

    for wanted, pod, plan in zip(objects[::2], objects[1::2], planned, strict=True):
        name = pod["metadata"]["name"]
        node.submit(wanted, pod)
        becomes(lambda name=name: "conditions" in node.pod(name)["status"], True, 30)
        if plan["admitted"]:
            node.api.wait_bound(name)
        given = results(node.api.request("GET", f"{CLAIMS}/{name}"))
        assert given == [device for one in plan["resourceClaims"] for device in one["devices"]]
    assert 3 < sum(plan["admitted"] for plan in planned) < 10
