"""The daemon against a fake runtime, which gives up on a reply after the real ones' 2 s."""

import os
from unittest.mock import AsyncMock, Mock

import pytest

from koordlet.nri import api_pb2 as nri
from koordlet.nri.plugin import Plugin
from tests.support.fakes.fake_clock import on_a_loop
from tests.support.fakes.fake_runtime import FakeRuntime, container, resources_of, sandbox
from tests.support.pods import BE, LS, LSR, batch, pinned
from tests.support.waiting import becomes

LIMITED = "50000 100000"


def job(cgroups, name="job", **annotations):
    pod = sandbox(name, BE, batch() | annotations)
    main = container(pod)
    cgroups.make(main.linux.cgroups_path)
    return pod, main


def quota(cgroups, target):
    return cgroups.get(target.linux.cgroups_path, "cpu.max")


def test_a_missing_socket_is_waited_for(stopped, home):
    stopped.start(ready=False)
    becomes(lambda: "does not exist" in stopped.get("/readyz")[1], True)
    with FakeRuntime(home / "nri.sock") as runtime:
        runtime.accept(refusal="bad index")
        becomes(lambda: "refused the plugin: bad index" in stopped.get("/readyz")[1], True)
        runtime.accept()
        runtime.synchronize()
        becomes(stopped.is_ready, True)
        assert runtime.registration.name == "koordlet"
        assert runtime.registration.index == "00"


def test_250_pods_in_several_parts(stopped, runtime, cgroups):
    pods, mains = zip(*(job(cgroups, f"j{n}", bulk="x" * 20_000) for n in range(250)), strict=True)
    assert sum(pod.ByteSize() for pod in pods) > 4 << 20
    stopped.start(ready=False)
    runtime.accept()

    assert runtime.synchronize(pods[:100], mains[200:], more=True).more
    assert runtime.synchronize(pods[100:], more=True).more
    assert not stopped.is_ready()
    assert not runtime.synchronize(containers=mains[:200]).more
    becomes(stopped.is_ready, True)
    assert {quota(cgroups, main) for main in mains} == {LIMITED}


def test_odd_records_do_not_stop_the_others(stopped, runtime, cgroups):
    pod, main = job(cgroups)
    orphan = container(sandbox("gone"))
    bare = nri.Container(id="bare", sandbox_id=pod.id)
    stopped.start(ready=False)
    runtime.accept()
    runtime.synchronize([nri.Sandbox(id="empty"), pod], [orphan, bare, main])
    becomes(lambda: quota(cgroups, main), LIMITED)
    assert "internal fault" not in stopped.log()


def test_hooks_answer_while_every_file_hangs(daemon, runtime, cgroups):
    """Opening a FIFO blocks like a dead disk."""
    stuck_pod, stuck = job(cgroups, "stuck")
    hanging = [cgroups.path(stuck.linux.cgroups_path, "cpu.max"), daemon.slo_file]
    for path in hanging:
        path.unlink()
        os.mkfifo(path)
    runtime.create(stuck_pod, stuck)

    pod, main = job(cgroups)
    assert runtime.create(pod, main).linux.resources.cpu.quota.value == 50_000
    runtime.notify("StartContainer", pod, main)
    assert daemon.metric("koordlet_late_hooks_total") == 3
    assert daemon.get("/healthz")[0] == 200

    with open(hanging[0], "w") as fifo:  # the disk comes back
        hanging[0].unlink()
        hanging[0].write_text(LIMITED)
        fifo.write(LIMITED)
    becomes(lambda: quota(cgroups, main), LIMITED)
    daemon.stop()  # with the policy file's reader still stuck


def test_an_update_names_its_container_or_is_not_sent(daemon, runtime):
    pod = sandbox("db", LSR, pinned("6-7"), "/kubepods/poddb")
    main = container(pod, shares=2048, cpus="6-7")
    runtime.create(pod, main)

    (update,) = runtime.update(pod, main, resources_of(shares=512, cpus="0-7"))
    assert update.container_id == main.id
    assert update.linux.resources == nri.Resources(cpu=nri.Cpu(cpus="6-7"))
    assert list(runtime.update(pod, main, resources_of(shares=256))) == []


@pytest.mark.parametrize(("nri_version", "newest"), [("", 11), ("v0.12.0", 12)])
def test_events_arrive_as_state_changes_or_as_calls(stopped, runtime, cgroups, nri_version, newest):
    stopped.start("--reconcile-interval=1h", ready=False)
    assert max(runtime.accept(nri_version=nri_version)) == newest  # and never 14, a validator
    runtime.synchronize()
    pod, main = job(cgroups)

    runtime.notify("RunPodSandbox", pod)
    runtime.notify("StartContainer", pod, main)
    assert quota(cgroups, main) == LIMITED
    assert stopped.metric("koordlet_pods") == 1
    runtime.notify("StopContainer", pod, main)
    runtime.notify("StopPodSandbox", pod)
    runtime.notify("RemovePodSandbox", pod)
    assert stopped.metric("koordlet_pods") == 0
    assert runtime.call("SomethingNew", b"").status.code == 12


def test_a_fault_of_ours_fails_open(daemon, runtime, cgroups):
    answer = runtime.call("CreateContainer", b"\xff not protobuf")
    assert answer.status.code == 0
    assert answer.payload == b""
    assert daemon.metric("koordlet_hook_faults_total") == 1
    assert daemon.metric("koordlet_internal_faults_total") == 1
    assert runtime.create(*job(cgroups)).linux.resources.cpu.quota.value == 50_000


@on_a_loop
async def test_a_pods_end_is_answered_before_it_is_taken_in_and_a_fault_then_is_contained():
    hooks = Mock()
    hooks.notify.side_effect = RuntimeError("a bug")
    plugin = Plugin(hooks, Mock())
    event = nri.Event(sandbox=sandbox("web")).SerializeToString()

    name, answer = await plugin.answer(nri.Call(method="StopPodSandbox", payload=event))
    assert answer.status.code == 0
    hooks.notify.assert_not_called()

    await plugin.finish(name)
    await plugin.finish(name)
    hooks.notify.assert_called_once()
    hooks.record_fault.assert_called_once_with("StopPodSandbox")


@on_a_loop
async def test_a_new_sandbox_does_not_wait_for_the_api_server():
    hooks = Mock(fetch_api_pod=AsyncMock())
    plugin = Plugin(hooks, Mock())
    event = nri.Event(sandbox=sandbox("web")).SerializeToString()

    name, _ = await plugin.answer(nri.Call(method="RunPodSandbox", payload=event))
    assert hooks.mock_calls == []

    await plugin.finish(name)
    assert [call[0] for call in hooks.mock_calls] == ["fetch_api_pod", "notify"]


def test_crio_names_and_conmon(stopped, runtime, cgroups):
    """CRI-O may give no container path, and runs a sandbox with no process."""
    pod = sandbox("web", LS, parent="kubepods-burstable-podweb.slice", pid=0)
    parent = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podweb.slice"
    scope, conmon = (cgroups.make(f"{parent}/crio-{n}web-main.scope") for n in ("", "conmon-"))
    stopped.start(ready=False)
    runtime.accept("cri-o")
    runtime.synchronize([pod], [container(pod, path="")])

    becomes(lambda: cgroups.get(scope, "cpuset.cpus"), "0-7")
    assert cgroups.get(conmon, "cpuset.cpus") == ""
    assert stopped.report("explain", "web")["running"]
