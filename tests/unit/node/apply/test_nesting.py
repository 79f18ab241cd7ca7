"""H7: whatever the tree holds and whatever is wanted, cgroup v1 accepts every write."""

import posixpath

from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.cpuset import CpuSet
from koordlet.model import controls
from koordlet.node.apply import nesting
from tests.support.fakes.fake_cgroups import is_legal_v1_tree

TIER = "/kubepods/besteffort"
LEAVES = [f"{TIER}/poda/one", f"{TIER}/poda/two", f"{TIER}/podb/one"]
TREE = ["/kubepods", TIER, f"{TIER}/poda", f"{TIER}/podb", *LEAVES, f"{LEAVES[0]}/inner"]
cpusets = st.integers(1, 255).map(CpuSet)
quotas = st.sampled_from([-1, 1000, 20_000, 50_000, 400_000])


def walk(control, current, wanted):
    rule = nesting.RULES[control]
    tree = dict(current)
    for cgroup, value in nesting.steps(rule, current, nesting.settle(rule, current, wanted)):
        tree[cgroup] = value
        assert is_legal_v1_tree(control, {name: str(one) for name, one in tree.items()})
    return tree


@given(st.data(), st.dictionaries(st.sampled_from(LEAVES), cpusets))
def test_cpusets_shrink_grow_and_move(data, wanted):
    current = {"/": CpuSet(255), "/kubepods": CpuSet(255)}
    for cgroup in TREE[1:]:
        parent = current[posixpath.dirname(cgroup)]
        current[cgroup] = data.draw(cpusets) & parent or parent
    assert walk(controls.CPUSET_CPUS, current, wanted).items() >= wanted.items()


@given(st.data(), st.dictionaries(st.sampled_from(TREE[2:]), quotas))
def test_quotas_rise_and_fall(data, wanted):
    current = {"/": -1}
    for cgroup in TREE:
        current[cgroup] = data.draw(quotas)
        if not is_legal_v1_tree(controls.CPU_QUOTA, current):
            current[cgroup] = -1
    final = walk(controls.CPU_QUOTA, current, wanted)
    if is_legal_v1_tree(controls.CPU_QUOTA, current | wanted):
        assert final == current | wanted
    assert final[TIER] == current[TIER]
