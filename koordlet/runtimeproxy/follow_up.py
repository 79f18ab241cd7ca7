"""Ask CRI for what a runtime's other channels do not tell. Most nodes never need to."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from koordlet.api.device_types import DeviceType
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state.events import ContainerdConfigRead, SandboxStatesRead
from koordlet.node.state.runtime import RuntimeChannel
from koordlet.runtimeproxy.runtime_socket import UnreachableError

if TYPE_CHECKING:
    from koordlet.runtimeproxy.cri_client import CriClient

log = logging.getLogger(__name__)


def is_due(hooks: RuntimeHooks) -> bool:
    return _lacks_config(hooks) or bool(hooks.state.runtime.sandboxes_in_doubt)


async def ask(hooks: RuntimeHooks, socket: Path) -> None:
    """Ask the runtime what is due. What gets no answer stays due."""
    from koordlet.runtimeproxy.cri_client import CriClient  # 10 MiB of gRPC

    calls = CriClient([socket])
    try:
        await learn_config(hooks, calls)
        if hooks.state.runtime.sandboxes_in_doubt:
            hooks.notify(SandboxStatesRead(await calls.stopped_sandboxes()))
    except UnreachableError as error:
        log.debug("%s", error)
    finally:
        await calls.channel.close()


async def learn_config(hooks: RuntimeHooks, calls: "CriClient") -> None:
    """Read containerd's configuration, if it is needed and not yet known."""
    if not _lacks_config(hooks):
        return
    try:
        hooks.notify(ContainerdConfigRead(await calls.containerd_config()))
    except UnreachableError as error:
        log.debug("%s", error)


def _lacks_config(hooks: RuntimeHooks) -> bool:
    runtime = hooks.state.runtime
    if runtime.config or not (runtime.channel and runtime.is_containerd):
        return False
    node = hooks.state.node
    # The configuration says how a hook must give a GPU's driver.
    is_hooked = runtime.channel in (RuntimeChannel.NRI, RuntimeChannel.PROXY)
    if is_hooked and node.inventory.by_type[DeviceType.GPU]:
        return True
    # It also says whether a claim's devices will reach its containers, with or without hooks.
    if not node.inventory.has_claimable_devices:
        return False
    return node.options.dra or any(held.claim for held in node.ledger.values())
