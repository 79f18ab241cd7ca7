import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from koordlet.api.bandwidth import ClassRates, NetClass, Rate, divide
from koordlet.api.errors import InputError
from koordlet.api.policy import parse_policy
from koordlet.model.network import Shaping
from koordlet.model.node import Options
from koordlet.node.plan import planner
from koordlet.qos import network, terway
from koordlet.qos.registry import parse_gates
from tests.support.model import a_node, a_pod, planned
from tests.support.pods import BE, LS, LSE, LSR, SYSTEM
from tests.support.policies import ON, POSTS_NETWORK_POLICY, asking, slo

TOTAL = {"totalNetworkBandwidth": "1G"}


def said(**rates):
    return {"networkQOS": ON | rates}


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (
            slo(tunables=TOTAL, ls=said(egressRequest="600M"), be=said(egressRequest=50)),
            "lsClass.networkQOS.egressRequest 600M, beClass.networkQOS.egressRequest 50%: together",
        ),
        (
            slo(ls=said(ingressRequest=60), be=said(ingressRequest="50%")),
            "the total, which is 100%",
        ),
        (slo(be=said(ingressRequest="2M", ingressLimit="1M")), "ingressLimit: expected at least"),
        (slo(be=said(egressLimit="10 Mbps")), "egressLimit: expected bits a second"),
        (slo(be=said(egressLimit="10m")), "egressLimit: expected bits a second"),
        (slo(be=said(egressLimit=101)), "egressLimit: expected a percentage from 0 to 100"),
        (slo(tunables={"totalNetworkBandwidth": "-1"}), "totalNetworkBandwidth: expected"),
    ],
)
def test_bad_rates_are_rejected_by_name(policy, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_policy(policy.encode())


PERCENTS = st.none() | st.builds(Rate, st.integers(0, 100), st.just(True))


@given(st.lists(st.tuples(PERCENTS, PERCENTS), min_size=3, max_size=3), st.integers(10**6, 10**12))
def test_every_division_is_legal_and_leaves_the_node_its_share(rates, total):
    try:
        bands = divide(
            {n: ClassRates(n, *own) for n, own in zip(NetClass, rates, strict=True)}, total
        )
    except InputError:
        assume(False)
    assert all(0 < band.request <= band.limit <= total for band in bands.values())
    assert bands[NetClass.L0].request >= total // 50
    assert sum(band.request for band in bands.values()) <= total * 1.04


@pytest.mark.parametrize(
    ("labels", "tier", "expected"),
    [
        (SYSTEM, "", "L0"),
        (LSE, "", "L1"),
        (LSR, "", "L1"),
        (LS, "besteffort", "L1"),
        (BE, "burstable", "L2"),
        ({}, "besteffort", "L2"),
    ],
)
def test_classes(labels, tier, expected):
    node = a_node(POSTS_NETWORK_POLICY)
    assert planned(a_pod(labels, tier=tier), node, None)["net.class"] == expected


def test_nothing_is_wanted_unless_someone_asks_and_the_gate_allows():
    assert network.wanted(a_node(), [a_pod(BE)]) == Shaping()
    off = Options(parse_gates("TCNetworkQoS=false"))
    assert network.wanted(a_node(POSTS_NETWORK_POLICY, options=off), [a_pod(BE)]) == Shaping()


def test_on_the_hosts_network_limits_are_reported_and_v1_alone_needs_net_cls():
    pod = a_pod(BE, asking(networkQOS={"egressLimit": "1M"}))
    node = a_node(POSTS_NETWORK_POLICY, cgroup_version=1, has_unified=False)
    assert "has no interface of its own" in planner.plan_pod(pod, node).warnings[0]
    assert int(planned(pod, node)["net_cls.classid"]) == 0x6B6C0030
    assert "net_cls.classid" not in planned(pod, a_node(POSTS_NETWORK_POLICY))


def test_terway_gets_percentages_in_bytes_and_is_known_to_refuse_large_limits():
    policies = {"netQOSPolicy": "terway-qos"}
    both = {"ls": said(egressLimit=80), "be": said(egressRequest=10, egressLimit=40)}
    node = a_node(slo(tunables=TOTAL, policies=policies, **both), has_terway=True)
    text, warnings = terway.node_text(network.wanted(node, []), 10**9)
    assert "offline_l2_tx_bps_min 12500000\noffline_l2_tx_bps_max 50000000\n" in text
    assert warnings == ["Terway refuses egress limits that add up to more than the total"]
