"""Pods come and go while the daemon, containerd and the API server are killed, and the disk fills.

KOORDLET_SOAK_PODS sets how many, and KOORDLET_SOAK_SEED their order and the faults'.
"""

import os

import pytest

from lab import small_disk
from lab.cluster.kube_api import KubeApi
from lab.cluster.kubelet import NODE, Kubelet, Workload
from tests.support.containers import has_least_weight, limits
from tests.support.fakes.fake_gpus import FakeDriver, put_cdi_spec
from tests.support.faults.soak import GPUS, KINDS, Soak
from tests.support.pods import MI
from tests.support.sysfs import put

PODS = int(os.environ.get("KOORDLET_SOAK_PODS", "60"))
SEED = int(os.environ.get("KOORDLET_SOAK_SEED", "0"))


@pytest.fixture
def kubelet(node):
    with KubeApi() as api, Kubelet(api, node) as kubelet:
        yield kubelet


@pytest.fixture
def disk(node):
    with small_disk.small_disk(node.root / "disk", mib=32) as disk:
        yield disk


@pytest.mark.parametrize("version", ["2"])
@pytest.mark.parametrize("dra", ["off", "on"], ids="dra-{}".format)
@pytest.mark.usefixtures("cpus")
def test_soak(kubelet, disk, stopped, cgroups, dra):
    def values():
        kubelet.weigh_tiers()  # for the pods that are left
        own = [cgroup for one in residents for cgroup in (one.cgroup, one.pod.cgroup)]
        own += map(os.path.dirname, own[1::2])
        reads = cgroups.weight, cgroups.quota_us, cgroups.memory_limit, cgroups.cpus
        return {cgroup: [read(cgroup) for read in reads] for cgroup in own}

    FakeDriver(stopped.home / "driver").install(GPUS)
    residents = [kubelet.run(Workload(f"old-{kind}", *KINDS[kind]))[0] for kind in ("job", "web")]
    untouched = values()
    for cgroup in (residents[0].cgroup, residents[0].pod.cgroup):
        untouched[cgroup][1:3] = 10_000, 32 * MI  # the job's own limits, which `reset` keeps
    stopped.flags += [f"--state-dir={disk}/state", f"--kubeconfig={kubelet.api.kubeconfig}"]
    stopped.flags += [f"--node-name={NODE}", "--reconcile-interval=2s", "--detail-interval=1s"]
    stopped.flags.append(f"--dra={dra}")
    if dra == "on":  # a claim's container gets NVIDIA's libraries through the toolkit's CDI spec
        put(library := stopped.home / "libcuda.so.1", "")
        files = {f"GPU-{n}": [f"/dev/nvidia{n}"] for n in range(GPUS)}
        put_cdi_spec(kubelet.node.cdi_dir, "nvidia.com/gpu", library, files)
    soak = Soak(kubelet, stopped.start(), disk, SEED, has_dra=dra == "on")
    spared = [soak.kill_containerd, soak.change_the_policy, soak.change_the_policy]
    fatal = [soak.kill_the_daemon, soak.kill_the_daemon, soak.fill_the_disk]

    soak.storm(PODS // 2, [*spared, *fatal] * (1 + PODS // 1000) + [soak.kill_the_api_server])
    # From here on the daemon lives, so that a leak would show.
    soak.storm(PODS // 6, spared)
    warm = soak.footprint(residents)
    soak.storm(PODS // 3, spared)
    last = soak.footprint(residents)
    for one in (warm, last):
        print(one | {"descriptors": one["descriptors"].total()})
    print(dict(soak.done), "more descriptors:", last["descriptors"] - warm["descriptors"])
    assert (last["descriptors"] - warm["descriptors"]).total() <= 5
    assert last["series"] == pytest.approx(warm["series"], rel=0.1)
    assert last["memory"] < warm["memory"] + 3
    assert soak.done["cards given"] > PODS // 10
    enforced = stopped.scrape().by("feature", "koordlet_feature_enforced")
    assert enforced["MemoryProtection"] == 1
    assert enforced["Attribution"] == 1

    stopped.stop()
    assert stopped.report("reset")["failed"] == []
    assert values() == untouched


@pytest.mark.parametrize("version", ["2"])
def test_what_was_done_on_a_full_disk_is_undone_after_a_crash(disk, node, stopped, cgroups):
    stopped.flags.append(f"--state-dir={disk}/state")
    stopped.start().kill()
    small_disk.fill(disk)
    notes = Workload("job", *KINDS["job"]).manifest()["metadata"]
    pods = [
        node.run_pod(f"j{n}", notes["labels"], notes["annotations"], "BestEffort") for n in range(8)
    ]
    stopped.start()
    assert {limits(cgroups, pod) for pod in pods} == {(10_000, 32 * MI)}
    stopped.kill()
    assert stopped.report("reset")["failed"] == []
    assert all(has_least_weight(cgroups, pod) for pod in pods)
