"""What is particular to the CRI proxy and the hook server. Tests marked both_ways have the rest."""

import json
from functools import partial

import pytest

from koordlet.runtimeproxy.protocols import hooks_pb2 as hooks
from lab.containerd import Resources
from tests.support.containers import first_report, has_least_weight, limits, reporter
from tests.support.fakes.fake_grpc import call, hook_server
from tests.support.pods import BE, LSR, MI, batch, pinned
from tests.support.waiting import becomes

GOVERNED = (50_000, 64 * MI)
SKIP = {"runtimeproxy.koordinator.sh/skip-hookserver": "true"}
through = partial(pytest.mark.parametrize, "way")


def run_job(node, name, labels=BE):
    pod = node.run_pod(name, labels, batch(), "BestEffort")
    main = node.run_container(pod, "main", reporter(node.cgroups.version))
    return main, first_report(main.output)[1:3]


@through(["both"])
def test_with_nri_too_a_container_is_adjusted_once(node, cgroups, daemon):
    becomes(lambda: daemon.report("doctor")["runtime"]["channel"], "NRI")
    job, seen = run_job(node, "job")
    assert seen == GOVERNED
    assert daemon.metric("koordlet_hook_duration_seconds_count", event="CreateContainer") == 1

    # As if the proxy had adjusted it a moment before NRI connected.
    marked = {"node.koordinator.sh/adjusted-by-proxy": "true"}
    pod = node.run_pod("early", BE, batch(), "BestEffort")
    early = node.run_container(pod, "main", annotations=marked)
    assert "quota" not in node.inspect(early)["runtimeSpec"]["linux"]["resources"]["cpu"]
    daemon.stop()
    daemon.report("reset")
    assert has_least_weight(cgroups, job)
    assert has_least_weight(cgroups, early)


@through(["proxy"])
def test_state_is_rebuilt_after_either_is_killed(node, cgroups, daemon):
    before, _ = run_job(node, "before")
    daemon.kill()
    missed, _ = run_job(node, "missed")
    daemon.start()
    assert limits(cgroups, missed) == GOVERNED

    node.kill(crash=True)
    becomes(daemon.is_ready, False)
    node.start()
    becomes(daemon.is_ready, True)
    assert run_job(node, "after")[1] == GOVERNED
    node.update(before, Resources(cpu_request=300, cpu_limit=900))
    assert limits(cgroups, before) == GOVERNED


@through(["proxy"])
def test_the_skip_label_and_a_container_that_ends_by_itself(node, cgroups, daemon):
    skipped, _ = run_job(node, "skipped", BE | SKIP)
    assert "quota" not in node.inspect(skipped)["runtimeSpec"]["linux"]["resources"]["cpu"]
    assert limits(cgroups, skipped) == GOVERNED  # by writing, once it had started

    pod = node.run_pod("job", BE, batch(300), "BestEffort")
    node.run_container(pod, "main")
    node.run_container(pod, "brief", ["sleep", "3"], Resources(cpu_limit=1000))
    assert cgroups.quota_us(pod.cgroup) == 130_000
    becomes(lambda: cgroups.quota_us(pod.cgroup), 30_000)


@through(["proxy"])
def test_another_hook_server_hears_of_every_stage_even_after_a_restart(node, stopped):
    heard = {}

    def note(hook, call):
        heard[hook] = call
        if hook == "PreRunPodSandbox":
            return hooks.SandboxReply(labels=BE, annotations=batch())
        return hooks.ContainerReply(resources={"shares": 77}) if "Update" in hook else None

    stages = "PreRunPodSandbox", "PreCreateContainer", "PreStartContainer", "PostStartContainer"
    stages += "PreUpdateContainerResources", "PostStopContainer", "PostStopPodSandbox"
    with hook_server(stopped, "other", **{hook: partial(note, hook) for hook in stages}):
        daemon = stopped.start("--cede=cpu.shares")
        main = node.run_container(node.run_pod("job", qos="BestEffort"), "main", env={"A": "1"})
        daemon.stop()
        daemon.start("--cede=cpu.shares")
        node.update(main, Resources(cpu_request=500))
        cpu = node.inspect(main)["runtimeSpec"]["linux"]["resources"]["cpu"]
        node.stop(main)
        node.stop(main.pod)
    assert tuple(heard) == stages
    assert cpu["shares"] == 77
    assert cpu["quota"] == 50_000
    last = heard["PostStopContainer"]
    assert last.container.id == main.id
    assert last.pod.uid == main.pod.uid
    assert last.env["A"] == "1"
    assert last.cgroup_parent == main.pod.cgroup
    assert last.resources.quota == 50_000


@through(["neither"])
def test_it_serves_the_hook_protocol(node, cgroups, stopped, cpus):
    """The test plays koord-runtime-proxy."""
    socket = node.root / "hooks.sock"
    file = stopped.home / "hookserver.d/koordlet.json"
    daemon = stopped.start(f"--runtime-hooks-addr={socket}")
    assert json.loads(file.read_text())["remote-endpoint"] == str(socket)

    def ask(hook, **fields):
        request = hooks.ContainerCall(pod={"uid": pod.uid}, **fields)
        return call(
            socket,
            f"/runtime.v1alpha1.RuntimeHookService/{hook}Hook",
            request,
            hooks.ContainerReply,
        )

    one_cpu = Resources(cpu_request=1000, cpu_limit=1000)
    pod = node.run_pod("db", LSR, pinned(cpus.last), "Guaranteed", resources=one_cpu)
    asked = {"shares": 1024, "quota": 100_000, "oom_score": -997}
    reply = ask("PreCreateContainer", container={"name": "main"}, resources=asked, env={"A": "1"})
    given = reply.resources
    assert given.cpus == cpus.last
    assert given.quota == (-1)
    assert given.oom_score == (-997)
    assert dict(reply.env) == {"A": "1"}

    db = node.run_container(pod, "main", resources=one_cpu)
    ask("PostStartContainer", container={"id": db.id})
    assert cgroups.cpus(db.cgroup) == cpus.last
    assert cgroups.quota_us(db.cgroup) is None
    moved = ask(
        "PreUpdateContainerResources", container={"id": db.id}, resources={"cpus": cpus.all}
    )
    assert moved.resources.cpus == cpus.last

    daemon.stop()
    assert daemon.report("reset")["withdrawn"] == [str(file)]
    assert not file.exists()
