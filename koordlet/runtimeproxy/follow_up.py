"""Ask CRI for what a runtime's other channels do not tell. Most nodes never need to."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from koordlet.api.devices import DeviceType
from koordlet.engine.engine import Engine
from koordlet.engine.link import Channel
from koordlet.runtimeproxy.client import UnreachableError

if TYPE_CHECKING:
    from koordlet.runtimeproxy.calls import Calls

log = logging.getLogger(__name__)


def is_due(engine: Engine) -> bool:
    return _lacks_config(engine) or bool(engine.link.sandboxes_in_doubt)


async def ask(engine: Engine, socket: Path) -> None:
    """What gets no answer stays due."""
    from koordlet.runtimeproxy.calls import Calls  # 10 MiB of gRPC

    calls = Calls([socket])
    try:
        await learn_config(engine, calls)
        await _settle_doubts(engine, calls)
    except UnreachableError as error:
        log.debug("%s", error)
    finally:
        await calls.channel.close()


async def learn_config(engine: Engine, calls: "Calls") -> None:
    """On a GPU node, read containerd's configuration unless it is already known."""
    if not _lacks_config(engine):
        return
    try:
        engine.learn_config(await calls.containerd_config())
    except UnreachableError as error:
        log.debug("%s", error)


def _lacks_config(engine: Engine) -> bool:
    """containerd's configuration decides how a GPU's driver gets into a container."""
    is_hooked = engine.link.channel in (Channel.NRI, Channel.PROXY)
    is_containerd = is_hooked and engine.runtime_name == "containerd"
    has_gpus = bool(engine.node.inventory.by_type[DeviceType.GPU])
    return is_containerd and has_gpus and engine.link.config is None


async def _settle_doubts(engine: Engine, calls: "Calls") -> None:
    if not (in_doubt := engine.link.sandboxes_in_doubt):
        return
    stopped = await calls.stopped_sandboxes()
    for sandbox_id in in_doubt & stopped:
        if pod := engine.pods.by_sandbox(sandbox_id):
            engine.sandbox_stopped(pod, sandbox_id)
    in_doubt.clear()
