"""The real daemon steering and evicting, by figures that the tests write."""

import json
from itertools import count

import pytest

from koordlet.node.daemon import control_socket
from lab.koordlet import COMMAND
from lab.process import run
from lab.project import ROOT
from tests.support.fakes.fake_counters import pressure_text, put_machine, put_usage
from tests.support.fakes.fake_runtime import container, sandbox
from tests.support.pods import BE, LS, MI, batch
from tests.support.policies import ON, held_to, slo
from tests.support.waiting import becomes, stays

QUICK = "--sample-interval=100ms", "--detail-interval=200ms", "--reconcile-interval=1h"


@pytest.fixture
def start(stopped, runtime, cgroups):
    """With a service and two batch jobs."""

    def start(policy, *flags, **usage):
        put_machine(stopped.home / "proc")
        stopped.slo_file.write_text(policy)
        pods = [sandbox("web", LS, parent="/kubepods/burstable/podweb")]
        pods += (sandbox(name, BE, batch(4000)) for name in ("large", "small"))
        mains = [container(pod) for pod in pods]
        for pod, main, mib in zip(pods, mains, (100, 200, 100), strict=True):
            for cgroup in (main.linux.cgroups_path, pod.linux.cgroup_parent):
                put_usage(cgroups, cgroups.make(cgroup), anonymous=mib, **usage)
                cgroups.set(cgroup, "memory.current", 1000 * MI)
        stopped.start(*QUICK, *flags, ready=False)
        runtime.accept()
        runtime.synchronize(pods, mains)
        return {pod.name: main.linux.cgroups_path for pod, main in zip(pods, mains, strict=True)}

    return start


def evictions(daemon):
    records = control_socket.ask(daemon.state_dir, "/doctor")["evictions"]
    return [(one["name"], one["gate"]) for one in records]


def test_sustained_pressure_on_a_service_takes_one_batch_pod(stopped, cgroups, start):
    said = ON | {"memoryPressureEvictPercent": 20, "pressureEvictWindowSeconds": 1}
    start(
        slo(said), "--feature-gates=PressureEvict=true", "--dry-run", "--memory-evict-cool-time=1h"
    )
    cgroups.set("/kubepods/besteffort/podsmall", "memory.pressure", pressure_text(90))
    stays(lambda: evictions(stopped), [], seconds=2)
    assert stopped.report("explain", "small")["evictableBy"] == [
        "PressureEvict",
        "MemoryProtection",
    ]

    cgroups.set("/kubepods/burstable/podweb", "memory.pressure", pressure_text(25))
    becomes(lambda: evictions(stopped), [("large", "PressureEvict")])
    stays(lambda: len(evictions(stopped)), 1, seconds=1.5)
    assert "default/web waits for memory 25%" in stopped.command("explain", "large").stdout


def test_batch_pods_that_suppression_starves_are_evicted_unless_the_runtime_refuses(
    stopped, cgroups, start
):
    said = {"cpuEvictBESatisfactionLowerPercent": 60, "cpuEvictBESatisfactionUpperPercent": 80}
    start(slo(held_to(5) | said), "--feature-gates=BECPUEvict=true")
    becomes(lambda: cgroups.get("/kubepods/besteffort", "cpu.max"), "40000 100000")
    becomes(
        lambda: stopped.log().count("not evicted, though batch pods may use 400m of the 8000m"), 2
    )
    assert "no CRI socket found" in stopped.log()
    assert evictions(stopped) == []


def test_cold_memory_is_asked_back_only_from_the_class_that_allows_it(stopped, cgroups, start):
    said = {"memoryQOS": ON | {"coldReclaimEnable": True}}
    places = start(slo(be=said), "--cold-memory=estimate", inactive_cache=200)
    asked = lambda: [int(cgroups.get(one, "memory.reclaim") or 0) for one in places.values()]  # noqa: E731
    becomes(asked, [0, 16 * MI, 16 * MI])


def test_a_pod_that_cannot_be_isolated_is_refused_on_request(stopped, runtime, cgroups):
    stopped.start("--refuse-unisolated", "--feature-gates=CoreSched=false", ready=False)
    runtime.accept()
    runtime.synchronize()
    pod = sandbox("secret", LS | {"koordinator.sh/core-sched-policy": "exclusive"})
    assert "asks for core isolation, and has none" in runtime.create(pod, container(pod))
    plain = sandbox("plain", LS)
    assert runtime.create(plain, container(plain)).linux.resources.cpu.cpus == "0-7"


def test_plan_shows_pods_applications_and_what_is_steered():
    files = "nodes/4-gpu-server.yaml", "host-services.yaml", "pods/batch-job.yaml"
    words = [*COMMAND, "plan", *(ROOT / "examples" / name for name in files)]
    report = json.loads(run(*words, "-o", "json"))
    web, backup = (one["cgroup"] for one in report["hostApplications"])
    assert web["memory.min"] == str(256 * MI)
    assert backup["io.max /dev/vdb rbps"] == "4194304"
    assert report["node"]["/system.slice"] == {"memory.min": str(256 * MI)}
    assert "held by cfsQuota" in report["steered"][0]
    assert "host application backup:" in run(*words)


@pytest.mark.parametrize(
    "counted_by", ["/kubepods/burstable/podweb", "/kubepods/burstable/podweb/web-main"]
)
def test_a_service_bursts_whichever_of_its_quotas_runs_out(stopped, runtime, cgroups, counted_by):
    put_machine(stopped.home / "proc")
    stopped.slo_file.write_text(slo(burst={"policy": "cfsQuotaBurstOnly"}))
    pod = sandbox("web", LS, parent="/kubepods/burstable/podweb")
    main = container(pod, quota=20_000)
    seconds = count(1)
    cgroups.set(cgroups.make(main.linux.cgroups_path), "cpu.max", "20000 100000")
    stopped.start(*QUICK, ready=False)
    runtime.accept()
    runtime.synchronize([pod], [main])

    def quota_while_throttled():
        put_usage(cgroups, counted_by, cpu_s=(now := next(seconds)), throttled=now)
        return cgroups.get(main.linux.cgroups_path, "cpu.max")

    becomes(quota_while_throttled, "60000 100000")
