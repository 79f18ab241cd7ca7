"""From the settings to the governors, and to the shaper."""

from koordlet.cli.settings import Settings
from koordlet.cli.surroundings import journal_header
from koordlet.collectors.collectors import Collectors
from koordlet.engine import statedir
from koordlet.engine.engine import Engine
from koordlet.engine.governors.evictor import Evictor, Remover
from koordlet.engine.governors.governors import Governors
from koordlet.engine.governors.yarn import Yarn
from koordlet.engine.journal import Journal
from koordlet.engine.network.shaper import Shaper
from koordlet.engine.network.writer import NetworkWriter
from koordlet.engine.protection.protector import Protector
from koordlet.host.yarn import YarnContainers
from koordlet.kube.cluster import Cluster
from koordlet.kube.eviction import PressureRemover
from koordlet.model.node import EvictBy
from koordlet.qos.eviction import CPU, IO, MEMORY
from koordlet.runtimeproxy.client import Killer, Runtime


def make(
    settings: Settings, engine: Engine, collectors: Collectors, cluster: Cluster | None
) -> Governors:
    by = engine.node.options.evicts_by
    removers = list[Remover]()
    runtime = Runtime(settings.runtime_socket, settings.nri_socket)
    killer = Killer(runtime, cluster.remover.announce if cluster else None)
    for_protection: Remover = killer
    if cluster and by is not EvictBy.KILL:
        removers.append(cluster.remover)
        for_protection = PressureRemover(cluster.remover, Killer(runtime, None).remove)
    if by is not EvictBy.API:
        removers.append(killer)
    cool_down_s = dict.fromkeys((CPU, IO), settings.cpu_evict_cool_time)
    cool_down_s[MEMORY] = settings.memory_evict_cool_time
    yarn = Yarn(YarnContainers(collectors.context.cgroups, settings.proc_root_dir))
    evictor = Evictor(engine, removers, yarn, cool_down_s, for_protection)
    protector = Protector(engine, collectors.context, evictor, settings.network_interface or ())
    return Governors(engine, collectors, evictor, protector)


def make_shaper(settings: Settings, engine: Engine) -> Shaper:
    path = None if settings.dry_run else settings.state_dir / statedir.NETWORK_JOURNAL
    journal = Journal(path, journal_header(settings))
    named = settings.network_interface or ()
    return Shaper(engine, NetworkWriter(engine.writer.kernel, journal, named))
