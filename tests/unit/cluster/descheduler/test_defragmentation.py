"""Which pods GPUDefragmentation moves, and where to."""

import pytest

from koordlet.api import keys
from koordlet.cluster.descheduler.config import parse_descheduling
from koordlet.cluster.descheduler.defragmentation import Defragmenter
from tests.support.cluster_state import gpu_cluster, gpus
from tests.support.descheduler import descheduling
from tests.unit.cluster.queue.test_evictions import run_gang
from tests.unit.cluster.queue.test_line import guard


def scattered(**pods):
    """Each node's pods, by their GPUs. The pods of node a are a0, a1 and so on."""
    cluster = gpu_cluster(pods)
    for node, sizes in pods.items():
        for n, cards in enumerate(sizes):
            cluster.run(f"{node}{n}", node, gpus(cards), {"app": node})
    return cluster


def moves(cluster, waited_s=31, **args):
    cluster.wait(waited_s)
    config = parse_descheduling(descheduling(defragmentation=args).encode())
    defragmenter = Defragmenter(cluster, config, lambda record: True)
    (waiter,) = cluster.line.waiters
    plan = defragmenter.is_for(waiter) and defragmenter.plan(waiter)
    return {move.record.uid: move.route.target for move in plan.moves} if plan else {}


def test_the_fewest_pods_move_and_of_those_the_smallest():
    cluster = scattered(a=[0.25, 0.25], b=[2], c=[1], d=[7])
    cluster.ask("large", gpus(8))
    assert list(moves(cluster)) == ["c0"]


def test_a_gang_gets_all_its_nodes_and_no_pod_moves_onto_one_of_them():
    cluster = scattered(a=[1], b=[1], c=[3, 3])
    cluster.gang("job", 2, gpus(8))
    assert moves(cluster) == {"a0": "c", "b0": "c"}


def test_pods_that_would_not_all_fit_elsewhere_stay():
    cluster = scattered(a=[2, 2], b=[5], c=[7])
    cluster.ask("large", gpus(8))
    assert moves(cluster) == {}


def test_nothing_moves_if_the_gpus_are_simply_too_few():
    cluster = scattered(a=[1], b=[7, 0.5])
    cluster.ask("large", gpus(8))
    assert moves(cluster) == {}


def test_a_spent_budget_sends_it_to_other_pods():
    cluster = scattered(a=[1], b=[2])
    cluster.ask("large", gpus(8))
    guard(cluster, {"app": "a"}, allowed=0)
    assert moves(cluster) == {"b0": "a"}


def test_a_gangs_members_never_move():
    cluster = gpu_cluster("ab")
    run_gang(cluster, "job", "ab", gpus(1))
    cluster.ask("large", gpus(8))
    assert moves(cluster) == {}


def test_a_higher_eviction_cost_breaks_the_tie():
    cluster = scattered(a=[], b=[1])
    cluster.run("dear", "a", gpus(1), notes={keys.EVICTION_COST: "5"})
    cluster.ask("large", gpus(8))
    assert moves(cluster) == {"b0": "a"}


@pytest.mark.parametrize(
    ("waited_s", "args", "count"),
    [(31, {}, 2), (5, {}, 0), (5, {"minWait": "1s"}, 2), (31, {"maxMoves": 1}, 0)],
)
def test_its_limits(waited_s, args, count):
    cluster = scattered(a=[1, 1], b=[1, 1])
    cluster.ask("large", gpus(8))
    assert len(moves(cluster, waited_s, **args)) == count
