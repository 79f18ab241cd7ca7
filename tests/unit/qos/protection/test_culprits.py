"""A loop on an invented disk, where the service's delay is a function of batch work's use."""

from koordlet.node.controllers.protection.loop import FeedbackLoop
from koordlet.qos.protection.culprits import Culprits
from koordlet.qos.protection.feedback import FeedbackTuning, Reading, ServiceDelay

FLOOR = 4


class Disk:
    def __init__(self, harm):
        self.loop = FeedbackLoop("it", FeedbackTuning(floor=FLOOR, slack=0.5), str, str)
        self.harm = harm
        self.now_s = 0
        self.limits = {}
        self.ever_held = set()

    def run(self, seconds, **wanted):
        for _ in range(5 * seconds):
            self.now_s += 0.2
            use = {name: min(rate, self.limits.get(name, rate)) for name, rate in wanted.items()}
            delay = ServiceDelay(10 if self.harm(use) else 1, 1)
            reading = Reading(self.now_s, 0.2, sum(use.values()), {"web": delay})
            self.loop.take(reading, use, is_observing=False)
            self.limits = self.loop.shares(use, 1)
            self.ever_held |= self.limits.keys()
        return use


def test_the_culprit_is_held_and_a_busier_steady_job_is_left_alone():
    disk = Disk(harm=lambda use: use.get("job", 0) > 40)
    disk.run(3)
    disk.run(6, steady=300)
    use = disk.run(30, steady=300, job=100)
    assert disk.ever_held == {"job"}
    assert use["steady"] == 300
    assert FLOOR < use["job"] <= 50


def test_if_holding_the_suspect_does_not_help_all_batch_work_is_held():
    disk = Disk(harm=lambda use: disk.now_s > 9 and use["steady"] > 40)
    disk.run(3)
    disk.run(6, steady=300)
    disk.run(1, steady=300, job=100)
    assert disk.ever_held == {"job"}
    use = disk.run(5, steady=300, job=100)
    assert use["steady"] <= 50
    assert disk.loop.decided.is_proven


def test_a_spared_job_that_begins_to_flood_is_held_too():
    disk = Disk(harm=lambda use: sum(use.values()) > 60)
    disk.run(3)
    disk.run(6, steady=10)
    disk.run(5, steady=10, job=100)
    disk.run(2, steady=200, job=100)
    assert disk.limits.keys() == {"job", "steady"}


def test_small_jobs_are_spared_unless_together_they_are_the_flood():
    culprits = Culprits(FLOOR)
    culprits.choose({"job": 100, "small": 5})
    assert culprits.spared.keys() == {"small"}
    culprits.choose({f"job{number}": 5 for number in range(100)})
    assert len(culprits.spared) == 25


def test_if_nobody_stands_out_nobody_is_spared():
    culprits = Culprits(FLOOR)
    culprits.note_calm({"one": 100, "two": 100}, 0)
    culprits.choose({"one": 100, "two": 100})
    assert culprits.spared == {}
