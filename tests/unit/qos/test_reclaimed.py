import pytest

from koordlet.model import controls
from tests.support.model import UNPROTECTED, a_node, a_pod, planned, warnings_for
from tests.support.pods import BE, LS, MI, asks, batch, listed

SIDECAR = {"restartPolicy": "Always"}


def test_requests_become_shares_and_limits_become_limits():
    pod = a_pod(BE, batch(1500, "64Mi", request=500))
    expected = {"cpu.shares": "512", "cpu.quota": "150000", "memory.limit": str(64 * MI)}
    assert planned(pod, a_node(options=UNPROTECTED), None) == expected
    assert planned(pod) == {**expected, "cpuset.cpus": "0-7"}


@pytest.mark.parametrize(
    ("init", "millis"),
    [
        pytest.param({}, 100, id="main alone"),
        pytest.param({"setup": asks(4000)}, 4000, id="the init container is the peak"),
        pytest.param({"proxy": asks(200, **SIDECAR)}, 300, id="a sidecar adds"),
        pytest.param({"proxy": asks(200, **SIDECAR), "setup": asks(4000)}, 4200, id="beside init"),
        pytest.param({"setup": asks(4000), "proxy": asks(200, **SIDECAR)}, 4000, id="after init"),
    ],
)
def test_pod_totals_follow_kubernetes(init, millis):
    pod = a_pod(BE, listed(init, main=asks(100)))
    assert planned(pod, a_node(options=UNPROTECTED), None)["cpu.quota"] == str(millis * 100)


def test_one_unlimited_container_leaves_the_pod_unlimited():
    pod = a_pod(BE, listed(main=asks(100, "1Gi"), other=asks(request=100)))
    assert planned(pod, a_node(options=UNPROTECTED), None) == {"cpu.shares": "204"}


def test_extremes_are_clamped_to_what_the_kernel_takes():
    assert planned(a_pod(BE, batch(1, None)), a_node(options=UNPROTECTED), None) == {
        "cpu.shares": "2",
        "cpu.quota": "1000",
    }
    huge = planned(a_pod(BE, batch(2**50, "7Ei")), a_node(options=UNPROTECTED), None)
    assert huge == {"cpu.shares": "262144", "cpu.quota": str(2**40)}


def test_an_annotation_cannot_loosen_the_kubelets_limits():
    limits = {controls.CPU_QUOTA: 10_000, controls.MEMORY_LIMIT: 32 * MI}
    pod = a_pod(BE, batch(4000, "1Gi"), requested=limits, totals=limits)
    assert not {"cpu.quota", "memory.limit"} & {
        *planned(pod),
        *planned(pod, a_node(options=UNPROTECTED), None),
    }


@pytest.mark.parametrize("tier", ["besteffort", "burstable"])
@pytest.mark.parametrize("labels", [{}, LS])
def test_asking_for_batch_resources_makes_a_pod_batch(labels, tier):
    pod = a_pod(labels, batch(), tier)
    labelled = a_pod(BE, batch(), tier)
    assert pod.qos == "BE"
    assert pod.priority == "koord-batch"
    assert planned(pod) == planned(labelled)
    assert planned(pod, a_node(options=UNPROTECTED), None) == planned(
        labelled, a_node(options=UNPROTECTED), None
    )
    assert warnings_for(pod) == ("it asks for Batch resources, so it is BE and not LS",) * bool(
        labels
    )


def test_a_parent_that_is_not_the_pods_own_is_never_limited():
    pod = a_pod(BE, batch(), parent="/system.slice")
    assert planned(pod)["cpu.quota"] == "50000"
    assert "no cgroup of its own" in warnings_for(pod)[0]
