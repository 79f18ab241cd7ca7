"""Every class against every feature, through the writer, on a kernel that enforces its rules."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from koordlet.api.cpuset import CpuSet
from koordlet.model import controls
from koordlet.model.controller_output import ControllerOutput, Suppression
from koordlet.node.apply.undo import undo_all
from koordlet.node.plan import planner
from tests.support.fakes.fake_resctrl import FakeResctrl, write_tree
from tests.support.model import UNPROTECTED, a_pod
from tests.support.pods import BE, LS, QOS, asks, batch, checkpoint, listed
from tests.support.policies import ON, asking, held_to, on_disk, ratio, slo
from tests.support.rig import Rig
from tests.support.sysfs import link, put

TIER = "/kubepods/besteffort"
DEFAULTS = {"": "LSR", "burstable": "LS", "besteffort": "BE"}
LIMITED = {controls.CPU_SHARES: 1024, controls.CPU_QUOTA: 100_000, controls.MEMORY_LIMIT: 1 << 30}
BLOCKS = {
    "cpuQOS": ON,
    "memoryQOS": ON | {"minLimitPercent": 50, "throttlingPercent": 80},
    "resctrlQOS": ON,
    "blkioQOS": on_disk("sda", readBPS=1000),
}


def everything(cpu_policy, by):
    classes = dict.fromkeys(("lsr", "ls", "be", "system"), BLOCKS)
    policies = {"cpuPolicy": cpu_policy}
    return slo(held_to(10, by), {"policy": "auto"}, node=ratio(2), policies=policies, **classes)


def files_under(directory):
    return {path: path.read_text().strip() for path in directory.rglob("*") if path.is_file()}


def as_the_kubelet_made(rig, pod):
    for cgroup in (pod.cgroup, f"{pod.cgroup}/main"):
        rig.cgroups.make(cgroup)
        if quota := pod.requested.get(controls.CPU_QUOTA):
            rig.cgroups.write(
                cgroup,
                controls.CPU_QUOTA,
                rig.cgroups.encoding.encode(controls.CPU_QUOTA, quota)[0],
            )
    rig.cgroups.make(f"{pod.cgroup}/pause")
    return pod


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kubelet_policy", ["none", "static"])
@pytest.mark.parametrize(
    ("cpu_policy", "by"), [("coreSched", "cpuset"), ("groupIdentity", "cfsQuota")]
)
def test_every_class_and_feature_under_each_kubelet_policy(
    tmp_path, version, kubelet_policy, cpu_policy, by
):
    rig = Rig(tmp_path, version)
    pods = []
    pinned = {}
    rig.kernel.resctrl = fs = FakeResctrl(write_tree(tmp_path / "resctrl"))
    put(tmp_path / "sys/block/sda/dev", "8:0")
    link(tmp_path / "sys/class/block/sda", tmp_path / "sys/block/sda")
    rig.restart()
    labels = "LSE", "LSR", "LS", "BE", "SYSTEM", None, "LSX"
    for n, (label, tier) in enumerate(itertools.product(labels, DEFAULTS), 100):
        is_pinned = kubelet_policy == "static" and not tier
        values = (
            {} if tier == "besteffort" else LIMITED | ({controls.CPU_QUOTA: 0} if is_pinned else {})
        )
        notes = listed(main={"requests": {"memory": "512Mi"}}) | asking(oom_score_adj=1000)
        pod = a_pod(
            {QOS: label} if label else {}, notes, tier, f"u{n}", totals=values, requested=values
        )
        pods.append(as_the_kubelet_made(rig, pod))
        rig.cgroups.put_tasks(f"{pod.cgroup}/main", {n: [n]})
        put(tmp_path / f"proc/{n}/oom_score_adj", 0)
        pinned |= {pod.uid: {"main": "7"}} if is_pinned else {}
    before = files_under(rig.cgroups.mount)
    node = rig.node(everything(cpu_policy, by), checkpoint=pinned and checkpoint("0-6", **pinned))
    held = Suppression(CpuSet.parse("0-1")) if by == "cpuset" else Suppression(millis={TIER: 800})
    node = replace(node, controller_output=ControllerOutput(held))
    rig.converge_all(node, pods)

    for n, pod in enumerate(pods, 100):
        main = f"{pod.cgroup}/main"
        label = pod.qos_label
        is_pinned = pod.uid in pinned
        is_limited = bool(pod.requested.get(controls.CPU_QUOTA))
        assert not any("fault" in text for text in planner.plan_pod(pod, node).warnings)
        quota = "50000" if label in ("LS", None) else "100000"
        assert rig.cgroups.read(main, controls.CPU_QUOTA).split()[0] == quota or not is_limited
        bursts = is_limited and label not in ("LSE", "LSR", "BE")
        assert rig.cgroups.read(main, controls.CPU_BURST) == (quota if bursts else "0")
        has_cookie = cpu_policy == "coreSched" and pod.qos != "SYSTEM"
        assert bool(rig.cookies.of([n])[n]) == has_cookie
        group = {"LSE": "LSR", "SYSTEM": None}.get(pod.qos, pod.qos)
        assert next((one for one in fs.groups() if n in fs.members(one)), None) == group
        assert rig.cgroups.read(main, controls.MEMORY_MIN) == (
            str(256 << 20) if version == 2 else None
        )
        assert (tmp_path / f"proc/{n}/oom_score_adj").read_text() == "1000\n"
        places = [main, pod.cgroup, *[TIER] * pod.cgroup.startswith(TIER)]
        limits = "io.max" if version == 2 else "blkio.throttle.read_bps_device"
        assert any(rig.cgroups.get(one, limits) for one in places[: 1 if version == 1 else 3])
        is_narrow = "0-1" in (rig.cgroups.read(one, controls.CPUSET_CPUS) for one in places)
        assert is_narrow == (by == "cpuset" and pod.is_best_effort and not is_pinned)
        if is_pinned:
            assert rig.cgroups.path(main, "cpuset.cpus").read_text().strip() in ("", "0-7")

    rig.cgroups.writes.clear()
    rig.restart()
    rig.converge_all(node, pods)
    assert rig.cgroups.writes == []
    assert rig.cgroups.refusals == []
    assert fs.refusals == []
    assert undo_all(rig.writer).failed == []
    after = files_under(rig.cgroups.mount)
    assert all(after[path] in (text, text or "0-7") for path, text in before.items())
    assert fs.groups() == []
    assert set(rig.cookies.of_thread.values()) - {0} == set()


STEPS = st.tuples(
    st.sampled_from([1, 0.8, 1.5, 4]),
    st.sampled_from(["none", "auto", "cpuBurstOnly"]),
    st.sampled_from([None, 20, 700, 5000]),
    st.sampled_from([0, 120_000, 10**9]),
)


@settings(max_examples=25)
@given(st.sampled_from([1, 2]), st.lists(STEPS, min_size=2, max_size=5))
def test_no_order_of_changes_has_a_write_refused(tmp_path_factory, version, steps):
    rig = Rig(tmp_path_factory.mktemp("rig"), version)
    web = a_pod(LS, tier="burstable", uid="web", totals=LIMITED, requested=LIMITED)
    pods = [as_the_kubelet_made(rig, one) for one in (web, a_pod(BE, batch(1500)))]
    for speed, burst, millis, boost in steps:
        node = rig.node(
            slo(millis and held_to(1), {"policy": burst}, node=ratio(speed)), options=UNPROTECTED
        )
        controller_output = ControllerOutput(
            millis and Suppression(millis={TIER: millis}), {f"{web.cgroup}/main": boost}
        )
        rig.converge_all(node := replace(node, controller_output=controller_output), pods)
        assert [rig.problems(planner.plan_pod(pod, node)) for pod in pods] == [[], []]
    undo_all(rig.writer)
    assert rig.cgroups.refusals == []
    assert rig.cgroups.read(f"{web.cgroup}/main", controls.CPU_QUOTA).split()[0] == "100000"


def test_protection_is_summed_upwards_and_never_lowers_anothers(tmp_path):
    rig = Rig(tmp_path)
    protected = {"memoryQOS": ON | {"minLimitPercent": 100}}
    web = a_pod(LS, listed(main={"requests": {"memory": "1Mi"}}), "burstable", "web")
    job = a_pod(BE, listed(main=asks(memory="2Mi")))
    rig.cgroups.set(rig.cgroups.make(TIER), "memory.min", 5 << 20)
    rig.converge_all(rig.node(slo(ls=protected, be=protected)), [web, job])

    def minimums():
        above = "/kubepods/burstable", TIER, "/kubepods"
        return [int(rig.cgroups.get(one, "memory.min")) >> 20 for one in above]

    assert minimums() == [1, 5, 3]
    rig.converge_all(rig.node(), [web, job])
    assert minimums() == [0, 5, 0]


def test_the_system_strategy_is_set_and_put_back(tmp_path):
    rig = Rig(tmp_path)
    features = tmp_path / "sys/kernel/debug/sched/features"
    put(free := tmp_path / "proc/sys/vm/min_free_kbytes", 1234)
    put(features, "GENTLE NO_HRTICK")
    system = {"minFreeKbytesFactor": 100, "schedFeatures": {"HRTICK": True, "../x": True}}
    rig.converge_all(rig.node(slo(tunables=system)))
    assert free.read_text() == f"{(16 << 20) // 100}\n"
    assert features.read_text() == "HRTICK\n"
    undo_all(rig.writer)
    assert free.read_text() == "1234\n"
    assert features.read_text() == "NO_HRTICK\n"


def test_anolis_gets_its_own_files_and_one_cpu_switch_goes_off_before_the_other_goes_on(tmp_path):
    rig = Rig(tmp_path, 1)
    pod = a_pod(BE)
    kernel = tmp_path / "proc/sys/kernel"
    put(kernel / "sched_core", 1)
    put(kernel / "sched_group_identity_enabled", 0)
    for cgroup, name in itertools.product(
        (TIER, pod.cgroup), ("cpu.bvt_warp_ns", "memory.wmark_min_adj")
    ):
        rig.cgroups.set(rig.cgroups.make(cgroup), name, 0)
    order = []
    write = rig.kernel.write
    rig.kernel.write = lambda cgroup, control, text: (
        order.append(text),
        write(cgroup, control, text),
    )

    rig.converge_all(rig.node(slo(be={"cpuQOS": ON, "memoryQOS": ON}), missing={}), [pod])
    assert order == ["0", "1", "-1", "-1", "50"]
    undo_all(rig.writer)
    assert order[5:] == ["0", "1", "0", "0", "0"]
