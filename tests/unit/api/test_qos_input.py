import re

import pytest

from koordlet.api.errors import InputError
from koordlet.api.policy import parse_policy
from koordlet.api.qos_overrides import read_overrides
from koordlet.model.applications import applications_on
from koordlet.model.pod import with_api_pod
from tests.support.model import a_node, a_pod
from tests.support.policies import asking, on_disk, slo


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (
            slo({"cpuSuppressThresholdPercent": 101}),
            "BE.cpuSuppressThresholdPercent: expected a whole number from 0 to 100",
        ),
        (
            slo({"memoryEvictLowerPercent": 70}),
            "expected less than memoryEvictThresholdPercent, which is 70",
        ),
        (
            slo(be={"resctrlQOS": {"catRangeStartPercent": 40}}),
            "beClass.resctrlQOS.catRangeStartPercent",
        ),
        (
            slo(be={"resctrlQOS": {"mbaPercent": 0}}),
            "mbaPercent: expected a whole number from 1 to 100",
        ),
        (slo(be={"blkioQOS": on_disk("sda", readBPS=-1)}), "blocks[0].ioCfg.readBPS: expected"),
        (slo(tunables={"minFreeKbytesFactor": 9000}), "from 1 to 1000"),
        (slo(applications=[{"name": "a"}, {"name": "a"}]), "hostApplications[1].name"),
        (slo(applications=[{"name": "a", "unit": "../x"}]), "hostApplications[0].unit"),
        (
            slo(node={"cpu-normalization-ratio": "0"}),
            "cpu-normalization-ratio: expected a number from",
        ),
    ],
)
def test_a_bad_value_is_named_with_its_path_and_range(policy, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_policy(policy.encode())


def test_our_own_fields_can_be_said_where_koordinators_crd_keeps_them():
    text = b"""
kind: NodeSLO
spec:
  resourceUsedThresholdWithBE: {enable: true}
  extensions: {koordlet: {resourceUsedThresholdWithBE: {cpuSuppressWaitPercent: 5}}}
"""
    said = parse_policy(text).slo.thresholds
    assert said.enable is True
    assert said.cpu_suppress_wait_percent == 5


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        (
            asking(cpuQOS={"groupIdentity": 3}),
            "groupIdentity: expected a whole number from -1 to 2",
        ),
        (asking(oom_score_adj=1001), "oom-score-adj: expected a whole number from -1000 to 1000"),
        (
            asking(resctrl={"llc": {"schemata": {"range": [50, 20]}}}),
            "llc.schemata: range: expected",
        ),
        (asking(blkioQOS={"blocks": [{}] * 129}), "blocks: expected at most 128"),
    ],
)
def test_a_bad_annotation_costs_only_itself(notes, message):
    warnings = []
    asks = read_overrides({}, notes | asking(eviction_priority=7), warnings)
    assert asks.eviction_priority == 7
    assert len(asks.rejected) == 1
    assert message in warnings[0]


def test_a_bad_edit_leaves_the_earlier_value_and_removal_does_not():
    pod = a_pod(annotations=asking(oom_score_adj=5))
    for text in ("5000", "many"):
        pod = with_api_pod(pod, a_pod(annotations=asking(oom_score_adj=text)))
        assert pod.overrides.oom_score == 5
        assert len(pod.warnings) == 1
    assert with_api_pod(pod, a_pod()).overrides.oom_score is None


@pytest.mark.parametrize(
    ("said", "cgroup", "problem"),
    [
        ({"qos": "BE"}, "/host-best-effort/x", ""),
        (
            {"cgroupPath": {"base": "KubepodsBesteffort", "relativePath": "yarn"}},
            "/kubepods/besteffort/yarn",
            "",
        ),
        ({"unit": "web"}, "/system.slice/web.service", ""),
        ({"unit": "other"}, "", "other.service is not running"),
        ({"cgroupPath": {"parentDir": "../etc"}}, "", "does not lead to a cgroup"),
        ({"cgroupPath": {"base": "Kubepods"}}, "/kubepods", "a cgroup of the kubelet's"),
    ],
)
def test_where_a_host_application_is(said, cgroup, problem):
    units = {"web.service": "/system.slice/web.service"}
    (found,) = applications_on(
        a_node(slo(applications=[said | {"name": "x"}]), state={"units": units})
    )
    assert found.cgroup == cgroup
    assert problem in found.problem
    assert bool(found.problem) == bool(problem)
