"""The API server is down, slow or forbidding, or lacks a CRD."""

import signal
from contextlib import contextmanager

from koordlet.api import keys
from lab.release.manifests import DEPLOY
from tests.support.cluster import BATCH_CPU
from tests.support.pods import BE, LSR, batch
from tests.support.waiting import becomes, stays

JOB = {BATCH_CPU: "500"}


def why_unready(node):
    return node.daemon.get("/readyz")[1]


@contextmanager
def without(api, verb):
    """The chart's ClusterRole, less one verb."""
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/koordlet"
    rules = api.request("GET", path)["rules"]
    fewer = [rule | {"verbs": [v for v in rule["verbs"] if v != verb]} for rule in rules]
    api.request("PATCH", path, {"rules": [rule for rule in fewer if rule["verbs"]]})
    try:
        yield
    finally:
        api.request("PATCH", path, {"rules": rules})


def test_a_hook_that_comes_before_the_watch_fetches_its_pod(node, api):
    with without(api, "watch"):
        node.start(ready=False)
        becomes(lambda: "missing permission to watch pods" in why_unready(node), True)
        assert node.run(node.add_pod("job", JOB, BE)).linux.resources.cpu.quota.value == 50_000
    assert "missing permission to watch pods" in node.daemon.log()
    becomes(lambda: why_unready(node), "ok\n", timeout_s=30)


def test_a_write_that_is_forbidden_is_named_and_tried_again(node, api):
    with without(api, "patch"):
        node.start(ready=False)
        becomes(lambda: "missing permission to patch nodes/status" in why_unready(node), True)
    becomes(lambda: node.offered(BATCH_CPU), 4800, timeout_s=30)


def test_hooks_answer_while_the_server_hangs_and_the_pod_catches_up(node, api):
    with without(api, "watch"):
        node.start(ready=False)
        becomes(lambda: "to watch pods" in why_unready(node), True)
        annotated = node.add_pod("annotated", JOB, BE, annotations=batch(250))
        plain = node.add_pod("plain", JOB, BE)
        api.signal(signal.SIGSTOP)
        try:  # the fake runtime, like a real one, would give up on a hook after 2 s
            assert node.run(annotated).linux.resources.cpu.quota.value == 25_000
            assert node.run(plain).linux.resources.cpu.quota.value == 0
        finally:
            api.signal(signal.SIGCONT)
    assert "going by what the runtime knows" in node.daemon.log()
    quotas = lambda: [node.setting(name, "cpu.max") for name in ("annotated", "plain")]  # noqa: E731
    becomes(quotas, ["50000 100000"] * 2, timeout_s=30)


def test_settings_and_policy_hold_through_an_outage_even_if_the_daemon_restarts(node, api):
    node.patch(
        "Node", {"metadata": {"annotations": {keys.NODE_RESERVATION: '{"reservedCPUs": "0-1"}'}}}
    )
    node.start()
    node.run(node.add_pod("job", JOB, BE))
    later = node.add_pod("later", {"cpu": "2", "memory": "1Gi"}, LSR)
    becomes(lambda: "later" in (node.daemon.state_dir / "cluster").read_text(), True)
    api.kill()
    try:
        becomes(lambda: "cannot reach the API server" in why_unready(node), True)
        node.daemon.kill()
        node.start("--reconcile-interval=200ms", ready=False)
        assert node.run(later, "").linux.resources.cpu.cpus == "4-5"
        stays(lambda: node.setting("job", "cpu.max"), "50000 100000", 1)
        assert node.setting("job", "cpuset.cpus") == "2-7"
        assert "Connection refused" in why_unready(node)
        assert node.daemon.metric("koordlet_api_in_step") == 0
    finally:
        api.start()
    becomes(lambda: why_unready(node), "ok\n", timeout_s=60)
    becomes(
        lambda: keys.RESOURCE_STATUS in node.pod("later")["metadata"].get("annotations", {}),
        True,
        40,
    )


def test_a_missing_crd_turns_off_only_its_report(node, api):
    crds = ("nodemetrics.slo.koordinator.sh", "nodeslos.slo.koordinator.sh")
    api.kubectl("delete", "crd", *crds)
    try:
        node.start()
        becomes(
            lambda: (node.offered(BATCH_CPU), bool(node.get("NodeResourceTopology"))), (4800, True)
        )

        def reason():
            features = node.daemon.report("doctor")["features"]
            return next(one["reason"] for one in features if one["feature"] == "NodeMetricReport")

        becomes(lambda: "its CRD is not installed" in reason(), True)
        assert why_unready(node) == "ok\n"
    finally:
        api.kubectl(
            "create", *(f"-f={DEPLOY}/crds/{name}.yaml" for name in ("nodemetric", "nodeslo"))
        )
    becomes(lambda: "status" in (node.get("NodeMetric") or {}), True, timeout_s=40)


def test_credentials_that_are_replaced_are_read_again(node, api):
    good = node.kubeconfig.read_text()
    node.kubeconfig.write_text(good.replace('"token": "', '"token": "expired'))
    node.start(ready=False)
    becomes(lambda: "401 Unauthorized" in why_unready(node), True)
    node.kubeconfig.write_text(good)
    becomes(lambda: why_unready(node), "ok\n", timeout_s=30)
