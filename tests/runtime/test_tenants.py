"""OOM scores, host applications, and eviction with no API server."""

import os
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from lab.containerd import IDLE
from lab.koordlet import Koordlet
from lab.workloads import loads
from tests.support.containers import holding
from tests.support.fakes.fake_counters import put_machine
from tests.support.pods import BE, LS, batch
from tests.support.policies import ON, asking, held_to, slo
from tests.support.sysfs import put
from tests.support.waiting import becomes, stays

_EXITED = 2


def oom_scores(cgroups, target):
    procs = cgroups.file(target.cgroup, "memory.stat").with_name("cgroup.procs")
    return {
        int(Path(f"/proc/{pid}/oom_score_adj").read_text()) for pid in procs.read_text().split()
    }


def test_a_batch_container_that_outgrew_its_limit_unseen_is_ended(node, cgroups, stopped):
    def has_memory(container):
        usage = "memory.usage_in_bytes" if cgroups.version == 1 else "memory.current"
        with suppress(FileNotFoundError):
            return int(cgroups.file(container.cgroup, usage).read_text()) > 48 << 20
        return False

    large, modest = (
        node.run_container(
            node.run_pod(name, {}, batch(memory=limit), "BestEffort"), "main", holding(50)
        )
        for name, limit in (("large", "32Mi"), ("modest", "128Mi"))
    )
    becomes(lambda: has_memory(large) and has_memory(modest), True)
    stopped.start()
    becomes(lambda: has_memory(large), False)
    assert has_memory(modest)
    assert cgroups.memory_limit(modest.cgroup) == 128 << 20


def test_a_tenant_cannot_lower_its_oom_score(node, cgroups, daemon):
    pod = node.run_pod("web", LS, asking(oom_score_adj=-1000, oom_score_adj_spec={"side": 1000}))
    main, side = (node.run_container(pod, name) for name in ("main", "side"))
    assert oom_scores(cgroups, main) == {999}
    assert oom_scores(cgroups, side) == {1000}


def test_oom_scores_are_set_before_the_command_reach_execs_and_are_undone(node, cgroups, stopped):
    daemon = stopped.start("--reconcile-interval=1h", "--trusted-namespaces=default")
    pod = node.run_pod("web", LS, asking(oom_score_adj=700, oom_score_adj_spec={"side": 800}))
    main = node.run_container(pod, "main", ["sh", "-c", f"cat /proc/self/oom_score_adj; {IDLE[2]}"])
    side = node.run_container(pod, "side")
    becomes(main.output, ["700"])
    node.exec(side, "sh", "-c", "sleep 1000 >/dev/null 2>&1 &")
    becomes(lambda: oom_scores(cgroups, side), {800})
    assert daemon.metric("koordlet_container_oom_score_adj", container_name="side") == 800

    daemon.stop()
    assert len(daemon.report("reset")["restored"]) >= 2
    assert oom_scores(cgroups, main) == oom_scores(cgroups, side) == {999}


def test_a_host_application_is_governed_with_no_runtime(node, cgroups, cpus):
    cgroups.create(place := f"{cgroups.root}/batch", accounting=True)
    application = {"name": "backup", "qos": "BE", "cgroupPath": {"parentDir": place}}
    with (
        Koordlet(node.root / "bare", node.root / "no.sock", cgroups.root) as daemon,
        loads.running(loads.SPIN, cgroups, place),
    ):
        reserved = {"reservation": f'{{"reservedCPUs": "{cpus.first}"}}'}
        daemon.slo_file.write_text(slo(held_to(10), applications=[application], node=reserved))
        daemon.start()
        held = os.cpu_count() * 10_000, cgroups.kubelet_weight(2), cpus.but_first
        assert (cgroups.quota_us(place), cgroups.weight(place), cgroups.cpus(place)) == held
        assert loads.cores(cgroups, place, seconds=1)[0] < os.cpu_count() / 10 * 1.3
        rows = daemon.report("explain", "backup")["settings"]
        features = {row["feature"] for row in rows if row["enforced"]}
        features.discard("MemoryProtection")  # which waits for the first sample
        assert features == {"BECPUSuppress", "BECPUWeight", "CPUSetAllocator"}
        assert "backup: a host application, BE" in daemon.command("explain", "backup").stdout
        assert daemon.report("doctor")["runtime"]["remedy"] == ""

        daemon.stop()
        daemon.slo_file.write_text(slo())  # so that only the journal knows of it
        daemon.start(ready=False)
        becomes(lambda: (cgroups.quota_us(place), cgroups.cpus(place)), (None, cpus.all))


def test_a_bare_host_kills_just_enough_lowest_priority_first(node, stopped):
    put_machine(proc := stopped.home / "proc", total=1000, free=100, available=900)
    put(proc / "sys/kernel/random/boot_id", "boot")
    stopped.slo_file.write_text(slo(ON))
    flags = f"--proc-root-dir={proc}", "--sample-interval=200ms", "--memory-evict-cool-time=1h"
    stopped.start(*flags, "--feature-gates=BEMemoryEvict=true")

    def start(name, labels, mib):
        return node.run_container(
            node.run_pod(name, labels, qos="BestEffort"), "main", holding(mib)
        )

    free = BE | {"koordinator.sh/priority-class": "koord-free"}
    everyone = [
        start("web", LS, 64),
        start("small", BE, 8),
        start("large", BE, 32),
        start("free", free, 8),
    ]
    for name, mib in (("large", 32), ("free", 8)):  # the kernel may tell of either one late
        used = partial(stopped.metric, "koordlet_pod_memory_usage_bytes", pod_name=name)
        becomes(lambda used=used, mib=mib: used() > mib << 20, True)

    def stopped_ones():
        states = (node.cri("ContainerStatus", id=one.id).status.state for one in everyone)
        return [
            one.pod.name for one, state in zip(everyone, states, strict=True) if state == _EXITED
        ]

    put_machine(proc, total=1000, free=100, available=288)  # 71%, so 30 MiB must go
    becomes(stopped_ones, ["large", "free"])
    stays(stopped_ones, ["large", "free"])
    records = stopped.report("doctor")["evictions"]
    assert [(one["name"], one["outcome"]) for one in records] == [
        ("free", "killed"),
        ("large", "killed"),
    ]
    assert "uses 71% of its memory" in records[0]["reason"]
    assert stopped.metric("koordlet_pod_eviction_total", reason="BEMemoryEvict") == 2


def test_yarns_containers_are_suppressed_and_evicted_as_best_effort_work(node, cgroups, stopped):
    tier = str(Path(node.run_pod("job", BE, qos="BestEffort").cgroup).parent)
    put_machine(proc := stopped.home / "proc", total=1000, free=100, available=900)
    put(proc / "sys/kernel/random/boot_id", "boot")
    holds = "held = b'x' * ({} << 20); print(); time.sleep(600)".format
    names = [f"container_e01_1790000000000_0001_01_00000{n}" for n in (1, 2, 3)] + ["other"]
    with ExitStack() as stack:
        running = []
        for name, mib in zip(names, (64, 48, 8, 64), strict=True):  # the first is the master
            cgroups.create(place := f"{tier}/hadoop-yarn/{name}", accounting=True)
            running.append(stack.enter_context(loads.running(holds(mib), cgroups, place)))
            running[-1].stdout.readline()

        stopped.slo_file.write_text(slo(held_to(10)))
        stopped.start()
        with loads.running(loads.SPIN, cgroups, busy := f"{tier}/hadoop-yarn/{names[2]}"):
            becomes(lambda: 0 < (cgroups.quota_us(tier) or 0) <= os.cpu_count() * 10_000, True)
            assert loads.cores(cgroups, busy, seconds=1)[0] < os.cpu_count() / 10 * 1.5
        stopped.stop()

        stopped.slo_file.write_text(slo(ON))
        flags = f"--proc-root-dir={proc}", "--sample-interval=200ms", "--memory-evict-cool-time=1h"
        stopped.start(*flags, "--feature-gates=BEMemoryEvict=true")
        put_machine(proc, total=1000, free=100, available=288)  # 71%, so 30 MiB must go
        becomes(lambda: [one.poll() for one in running], [None, -9, None, None])
        stays(lambda: [one.poll() for one in running], [None, -9, None, None])
        (record,) = stopped.report("doctor")["evictions"]
        assert record["name"] == names[1]
        assert record["outcome"] == "killed"
