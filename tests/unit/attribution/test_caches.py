"""With invented counts. The lab has no hardware counters."""

from koordlet.collectors.metric_store import Snapshot
from koordlet.model.sample import Counters
from koordlet.node.controllers.attribution.caches import CacheAttributor
from koordlet.node.controllers.attribution.readings import Readings
from koordlet.node.controllers.workloads import Workload
from tests.support.model import a_node

WORKLOADS = [Workload(name, f"a/{name}", f"/{name}") for name in ("web", "job", "decoy")]


def a_round(attributor, minute, cpi, job_misses):
    events = {
        "/web": {"cycles": cpi * 1e9, "instructions": 1e9, "cache-misses": 1e5},
        "/job": {"cache-misses": job_misses},
        "/decoy": {"cache-misses": 9e8},
    }
    now, earlier = ([{"/web": Counters(0, cpu_s)}] for cpu_s in (2, 0))
    seen = Snapshot(events=events)
    readings = Readings(
        a_node(), seen, 60 * minute, 2, WORKLOADS, WORKLOADS, [], False, {}, now, earlier
    )
    return [(blame.cause.owner, blame.stalled_s) for blame in attributor.blame(readings)]


def test_slower_instructions_are_blamed_on_the_neighbour_whose_misses_rose():
    attributor = CacheAttributor()
    assert a_round(attributor, 1, cpi=1, job_misses=0) == []
    assert a_round(attributor, 2, cpi=2, job_misses=0) == []  # a phase of its own
    assert a_round(attributor, 3, cpi=2, job_misses=5e7) == [("a/job", 30)]
