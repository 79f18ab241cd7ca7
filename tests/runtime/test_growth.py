"""Nothing may grow with the number of containers that have come and gone."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.pods import BE, MI, asks, listed
from tests.support.waiting import becomes

EVERYTHING_AND_OFTEN = (
    "--feature-gates=AllAlpha=true",
    "--perf-events=cpu-clock",
    *(f"--{name}=500ms" for name in ("perf-interval", "perf-window", "cold-age")),
    *(f"--{name}-interval=500ms" for name in ("sample", "detail", "reconcile")),
    "--prediction-training-interval=500ms",
    "--prediction-model-expiration-duration=1s",
    "--prediction-model-checkpoint-interval=500ms",
    "--scan-budget=200m",
)
NAMES = "abcde"


@pytest.mark.parametrize("version", ["2"])
def test_replacing_100_of_150_containers_again_and_again(stopped, node):
    daemon = stopped.start(*EVERYTHING_AND_OFTEN)

    def run_pod(name):
        pod = node.run_pod(
            name, BE, listed(**dict.fromkeys(NAMES, asks(100, "16Mi"))), "BestEffort"
        )
        for container in NAMES:
            node.run_container(pod, container)
        return pod

    def descriptors():
        return sum("perf_event" not in one for one in daemon.descriptors())

    def footprint():
        def count(name):
            return len(daemon.scrape().select(f"koordlet_container_{name}"))

        becomes(lambda: count("cpu_wait_seconds_total"), 150)
        becomes(lambda: 140 < count("perf_events_per_second") <= 150, True)  # idle ones may lack it
        becomes(lambda: (daemon.state_dir / "peaks").read_text().count('"pod/'), 30)
        seen = daemon.scrape()
        return {
            "descriptors": descriptors(),
            "series": sum("perf_events" not in sample.name for sample in seen.samples),
            "memory": seen.get("process_resident_memory_bytes") / MI,
            "disk": sum(file.stat().st_size for file in daemon.state_dir.iterdir()),
        }

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_pod, (f"stays{n}" for n in range(10))))
        pods = []
        footprints = []
        for turn in range(5):
            list(pool.map(node.remove, pods))
            pods = list(pool.map(run_pod, (f"job{turn}-{n}" for n in range(20))))
            footprints.append(footprint())
    print(*footprints, sep="\n")
    warm = footprints[1]
    last = footprints[-1]
    # A count may miss the newest pods' files. One leaked for each pod since then would make 60.
    becomes(lambda: descriptors() < warm["descriptors"] + 30, True)
    assert sum("perf_event" in one for one in daemon.descriptors()) <= 3 * 150 * os.cpu_count()
    # A new pod's slowest series may not be there yet, but nothing of an old pod's may be left.
    assert last["series"] == pytest.approx(warm["series"], rel=0.02)
    live = {"", *(pod.name for pod in pods), *(f"stays{n}" for n in range(10))}
    becomes(lambda: {s.labels.get("pod_name", "") for s in daemon.scrape().samples} - live, set())
    assert last["memory"] < min(warm["memory"] + 2, 110)
    assert last["disk"] < 3 * footprints[0]["disk"]  # the journal is compacted when it has doubled
