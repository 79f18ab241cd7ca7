from unittest.mock import MagicMock

from koordlet.model.plan import SUPPRESSION
from koordlet.node.apply.applier import Applier
from koordlet.node.state.events import BatchLimitsChanged
from koordlet.node.state.store import NodeStore
from tests.support.fakes.fake_clock import FakeClock, on_a_loop
from tests.support.model import a_node


@on_a_loop
async def test_an_urgent_pod_does_not_pass_the_cgroup_that_limits_it():
    store = NodeStore(a_node())
    applier = Applier(store, MagicMock(), MagicMock(), MagicMock(), MagicMock(), FakeClock())
    store.apply(BatchLimitsChanged(store.node.controller_output.batch, ["job"]))
    order = [await applier.queue.get() for _ in range(len(applier.queue))]
    assert order.index(SUPPRESSION) < order.index("job") < order.index("host")
