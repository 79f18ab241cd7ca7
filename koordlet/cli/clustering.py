"""From the settings to the cluster."""

from contextlib import AsyncExitStack
from pathlib import Path

from koordlet.cli.settings import Settings
from koordlet.cli.surroundings import Surroundings
from koordlet.engine import statedir
from koordlet.engine.engine import Engine
from koordlet.host import stored
from koordlet.host.worker import Worker
from koordlet.kube import memory
from koordlet.kube.client import Api
from koordlet.kube.cluster import Cluster
from koordlet.kube.context import ClusterOptions, Context, Measure
from koordlet.kube.dra import DraFollower
from koordlet.kube.memory import Memory
from koordlet.kube.view import View
from koordlet.model.cluster import Neighbours

_STOP_WAIT_S = 2
# Until the cluster has been asked, nothing is done that one of Koordinator's parts may be doing.
_NOT_YET_KNOWN = Neighbours(manager=False, scheduler=True)


def recall(path: Path) -> Memory:
    return stored.load(path, memory.FORMAT, Memory.decode, Memory.salvage) or Memory()


def join(
    settings: Settings,
    around: Surroundings,
    api: Api,
    engine: Engine,
    measure: Measure,
    stack: AsyncExitStack,
) -> Cluster:
    """The engine gets what was last heard at once, before it has written anything."""
    remembered = recall(path := settings.state_dir / statedir.CLUSTER)

    def on_neighbours(seen: Neighbours) -> None:
        options = settings.options_beside(seen)
        around.scanner.gates = options.gates
        engine.learn(options=options)

    on_neighbours(remembered.neighbours or _NOT_YET_KNOWN)
    options = ClusterOptions(
        node_name=settings.name_of_node,
        namespace=settings.namespace,
        config_map=settings.configmap_name,
        local_manager=settings.local_manager,
        mid_caps_sum=settings.mid_caps_sum,
        ends_refused=settings.end_refused or settings.evict_refused,
        evicts_refused=settings.evict_refused,
        reports_metrics=settings.enable_node_metric_report,
        resync_s=settings.kube_resync_interval,
    )
    view = View(engine, remembered, around.first_policy)
    saver = stored.Saver(path)
    disk = Worker("cluster")
    stack.callback(disk.close, _STOP_WAIT_S)

    def remember(content: Memory) -> None:
        disk.submit(lambda: saver.save(content.encode()))

    context = Context(options, api, Worker("api"), engine, view, remembered.neighbours)
    dra = DraFollower(context, remembered)
    fetcher = Worker("fetch")
    evictor = Worker("evict")
    cluster = Cluster(context, dra, measure, fetcher, evictor, on_neighbours, remember)
    engine.source = cluster
    return cluster
