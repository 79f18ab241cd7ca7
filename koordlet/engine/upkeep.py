"""What the daemon does between events: the periodic pass, and guarding the besteffort directory."""

import asyncio
from contextlib import closing, suppress
from itertools import count

from koordlet.control.faults import contained
from koordlet.engine.engine import Engine
from koordlet.host.probe import Probe
from koordlet.host.worker import Worker
from koordlet.model.plan import ABOVE_PODS, NODE

_INFORMED_WAIT_S = 3
_PASSES_A_ROUND = 30
_PODS_A_CHECK = 10  # a hook that needs the writer waits for one check to end


async def run(engine: Engine, probe: Probe, interval_s: float, informed: asyncio.Event) -> None:
    with closing(engine.tier_watch):
        with suppress(TimeoutError):
            await asyncio.wait_for(informed.wait(), _INFORMED_WAIT_S)
        if engine.is_without_runtime:  # no runtime's list will come to start the first pass
            engine.pass_due.set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(engine.reconciler.run())
            tasks.create_task(_make_passes(engine, probe, interval_s))
            tasks.create_task(_guard_tier(engine))


async def _guard_tier(engine: Engine) -> None:
    """The kubelet resets the besteffort directory at each pod start; do not wait for a pass."""
    while True:
        await engine.tier_watch.wait()
        engine.reconciler.mark([NODE])


async def _make_passes(engine: Engine, probe: Probe, interval_s: float) -> None:
    loop = asyncio.get_running_loop()
    with closing(Worker("probe")) as prober:
        for number in count():
            timer = loop.call_later(interval_s, engine.pass_due.set)
            await engine.pass_due.wait()
            timer.cancel()
            engine.pass_due.clear()
            with contained("the periodic pass"):
                await _make_pass(engine, probe, prober, number)


async def _make_pass(engine: Engine, probe: Probe, prober: Worker, number: int) -> None:
    roots = (pod.kubepods for pod in engine.running_pods())
    engine.learn(host=await prober.run(probe.look, next(filter(None, roots), None)))
    owners = engine.pods.uids()
    # In case something has changed a plan and not said so, each is made anew now and then.
    engine.reconciler.mark([*ABOVE_PODS, *owners[number % _PASSES_A_ROUND :: _PASSES_A_ROUND]])
    for first in range(0, len(owners), _PODS_A_CHECK):
        some = owners[first : first + _PODS_A_CHECK]
        engine.reconciler.mark(await engine.reconciler.worker.run(engine.writer.drift.among, some))
    if engine.knows_pods and not engine.node.is_passive:
        engine.ledger_file.save(engine.node.ledger)  # in case the disk was full
        await engine.reconciler.worker.run(engine.writer.sweep, engine.owners())
    await engine.reconciler.worker.run(engine.writer.journal.tidy)
    await engine.reconciler.settled()
    engine.caught_up = engine.caught_up or not engine.pass_due.is_set()
