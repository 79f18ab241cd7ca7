import asyncio
import random

from koordlet.api import keys
from koordlet.collectors.export.lean import RANKED_PODS, LeanScrape
from koordlet.collectors.metric_store import Snapshot, Tick
from koordlet.collectors.targets import ScrapeTargets, TargetKind, pod_targets
from koordlet.model.pod import Container
from koordlet.model.pod_metadata import make_pod
from koordlet.model.sample import PRESSURE_KINDS, Counters, DiskIo, GpuUse, Stall, Traffic
from lab.koordlet import Scrape

# The node, its QoS classes and the daemon have under 800, with every hook's histogram.
MOST_FOR_PODS = 2200


def targets_of(count):
    """Pods of two containers. Those with odd numbers are best-effort."""
    levels = {TargetKind.POD: [], TargetKind.CONTAINER: []}
    for number in range(count):
        name = f"p{number}"
        labels = {keys.QOS_CLASS: "BE" if number % 2 else "LS"}
        parent = f"/kubepods/{'besteffort' if number % 2 else 'burstable'}/pod{name}"
        pod = make_pod(
            uid=name,
            namespace="default",
            name=name,
            labels=labels,
            annotations={},
            parent=parent,
            requested={},
        )
        pod.containers.update({c: Container(c, c, f"{parent}/{c}", {}, {}) for c in ("a", "b")})
        for target in pod_targets(pod, "n", "containerd"):
            levels[target.level].append(target)
    return ScrapeTargets(levels)


def scrape(lean, snapshot, targets, now_s):
    return Scrape("".join(asyncio.run(lean.render(snapshot, targets, now_s))))


def key_of(targets, number):
    return targets.of(TargetKind.POD)[number].key


def test_250_pods_that_are_all_busy_in_every_way_stay_within_the_budget():
    targets = targets_of(250)
    everyone = [target.key for target in targets.of(*TargetKind)]
    chance = random.Random(0)
    lean = LeanScrape()

    def grown(count):
        return [1000 * now_s + 100 * chance.random() for _ in range(count)]

    for now_s in (15, 30):
        snapshot = Snapshot(
            tick=Tick(counters={key: Counters(*grown(len(Counters._fields))) for key in everyone}),
            pressure={key: {kind: Stall(*grown(4)) for kind in PRESSURE_KINDS} for key in everyone},
            disks={key: DiskIo(*grown(4)) for key in everyone},
            traffic={key: Traffic(*grown(2)) for key in everyone},
            events={key: {"cycles": grown(1)[0], "instructions": 1} for key in everyone},
            gpus={key: {"card": GpuUse(*grown(2))} for key in everyone},
        )
        scraped = scrape(lean, snapshot, targets, now_s)

    assert len(scraped.samples) <= MOST_FOR_PODS
    for name in ("info", "cpu_usage_seconds_total", "memory_usage_bytes"):
        assert len(scraped.select(f"koordlet_pod_{name}")) == 250
    assert len(scraped.select("koordlet_pod_cold_memory_bytes")) == 2 * RANKED_PODS


def test_a_pod_that_sends_now_outranks_those_that_sent_long_ago():
    targets = targets_of(100)
    lean = LeanScrape()
    traffic = {key_of(targets, number): Traffic(10**12, 0) for number in range(98)}
    for now_s in (15, 30):
        traffic[key_of(targets, 98)] = Traffic(0, now_s)
        scraped = scrape(lean, Snapshot(traffic=traffic), targets, now_s)
    assert scraped.get("koordlet_pod_network_bytes_total", pod_name="p98") == 30
    assert scraped.get("koordlet_pod_network_bytes_total", pod_name="p96") is None


def test_throttled_batch_work_does_not_hide_a_services_throttled_container():
    targets = targets_of(100)
    lean = LeanScrape()
    for now_s in (15, 30):
        counters = {
            key_of(targets, number): Counters(now_s, 1, 10 * now_s, 10 * now_s)
            for number in range(1, 100, 2)
        }
        counters[f"{key_of(targets, 98)}/b"] = Counters(now_s, 1, 10 * now_s, 3 * now_s)
        scraped = scrape(lean, Snapshot(Tick(counters=counters)), targets, now_s)
    assert scraped.by("pod_name", "koordlet_container_cpu_throttled_periods_total") == {"p98": 90}


def test_a_pod_that_waits_also_says_whether_it_is_throttled():
    targets = targets_of(100)
    lean = LeanScrape()
    waiter = key_of(targets, 98)
    for now_s in (15, 30):
        counters = {
            key_of(targets, number): Counters(now_s, 1, 10 * now_s, 10 * now_s, now_s)
            for number in range(98)
        }
        counters[waiter] = Counters(now_s, 1, 10 * now_s, now_s, now_s / 10)
        pressure = {waiter: {("cpu", "some"): Stall(0, 0, 0, now_s)}}
        scraped = scrape(lean, Snapshot(Tick(counters=counters), None, pressure), targets, now_s)
    assert scraped.get("koordlet_pod_cpu_wait_seconds_total", pod_name="p98") == 30
    assert scraped.get("koordlet_pod_cpu_throttled_seconds_total", pod_name="p98") == 3


def test_scrapes_that_overlap_do_not_lose_the_ranking():
    """A pair of Prometheus servers may ask at the same moment."""
    targets = targets_of(250)
    lean = LeanScrape()
    traffic = {key_of(targets, number): Traffic(1, 0) for number in range(250)}
    scrape(lean, Snapshot(traffic=traffic), targets, 15)
    later = Snapshot(traffic=traffic | {key_of(targets, 248): Traffic(1000, 0)})

    async def both():
        return await asyncio.gather(*(lean.render(later, targets, 30) for _ in range(2)))

    for pieces in asyncio.run(both()):
        scraped = Scrape("".join(pieces))
        assert scraped.get("koordlet_pod_network_bytes_total", pod_name="p248") == 1000
