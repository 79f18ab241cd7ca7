"""Block I/O: limits and weights by disk, and the cost controller that weights depend on.

Disks go by the names that were said. The writer finds their numbers.
"""

from collections.abc import Iterator
from dataclasses import replace

from koordlet.api.classes import KubeQos, Qos
from koordlet.api.slo import EVERY_DISK, BlkioQos, Block, BlockType, IoConfig
from koordlet.model import controls
from koordlet.model.controls import IO_LIMITS
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos.feature import Feature, any_class
from koordlet.qos.tenant import Tenant, class_of, for_whole, is_in_besteffort, is_trusted

_LIMITS = {
    controls.READ_BPS: "read_bps",
    controls.WRITE_BPS: "write_bps",
    controls.READ_IOPS: "read_iops",
    controls.WRITE_IOPS: "write_iops",
}
# The kernel's bounds.
_LEAST_LIMIT = 2
_MOST_IOPS = 2**32 - 2
_MODEL = {
    "rbps": "model_read_bps",
    "rseqiops": "model_read_seq_iops",
    "rrandiops": "model_read_rand_iops",
    "wbps": "model_write_bps",
    "wseqiops": "model_write_seq_iops",
    "wrandiops": "model_write_rand_iops",
}


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    desired = for_whole(pod, settings := settings_for(pod, node))
    if node.host.cgroup_version == 1:  # whose limits do not reach down to children
        settings = [*(_for_besteffort(node) if is_in_besteffort(pod, node) else ()), *settings]
        limits = [setting for setting in settings if setting.control.base in IO_LIMITS]
        for container_id in pod.containers if limits else ():
            desired.containers[container_id] = [*desired.containers.get(container_id, ()), *limits]
    return desired


def settings_for(tenant: Tenant, node: NodeState) -> list[Setting]:
    """Return a tenant's I/O settings.

    In the besteffort directory it needs class BE's only for volumes, as the directory has the rest.
    """
    of_class = class_of(tenant, node).blkio_qos
    blkio_qos = tenant.overrides.blkio or BlkioQos()
    blocks = _blocks(of_class) if of_class.enable else []
    if tenant.qos is Qos.BE and is_in_besteffort(tenant, node):
        blocks = [block for block in blocks if block.type is BlockType.POD_VOLUME]
    settings = [s for block in blocks for s in _settings(block, f"class {tenant.qos} has")]
    if blkio_qos.enable is not False:
        asked = (s for block in _blocks(blkio_qos) for s in _settings(block, "it asks for"))
        settings += (
            replace(setting, only_lowers=not is_trusted(tenant, node)) for setting in asked
        )
    return settings


def _for_besteffort(node: NodeState) -> list[Setting]:
    blkio_qos = node.policy.slo.resource_qos_strategy.be_class.blkio_qos
    blocks = (block for block in _blocks(blkio_qos) if block.type is not BlockType.POD_VOLUME)
    return [s for block in blocks if blkio_qos.enable for s in _settings(block, "class BE has")]


def decide_root(node: NodeState) -> list[Setting]:
    blkio_qos = node.policy.slo.resource_qos_strategy.cgroup_root.blkio_qos
    return [s for block in _blocks(blkio_qos) if blkio_qos.enable for s in _cost(block)]


def _blocks(blkio_qos: BlkioQos) -> list[Block]:
    """Order blocks so that one for a single disk overrides one for every disk."""
    return sorted(blkio_qos.blocks or (), key=lambda block: block.name != EVERY_DISK)


def _disk(block: Block) -> str:
    is_device = block.type in (None, BlockType.DEVICE)
    return block.name if is_device else f"{block.type}:{block.name}"


def _settings(block: Block, whose: str) -> Iterator[Setting]:
    reason = f"{whose} blkioQOS on {block.name}"
    for control, name in _LIMITS.items():
        if limit := getattr(block.io_cfg, name):
            limit = max(min(limit, _MOST_IOPS) if name.endswith("iops") else limit, _LEAST_LIMIT)
            yield Setting(control.with_key(_disk(block)), limit, FEATURE.name, reason)
    if weight := block.io_cfg.io_weight_percent:
        yield Setting(controls.IO_WEIGHT.with_key(_disk(block)), weight, FEATURE.name, reason)


def _cost(block: Block) -> Iterator[Setting]:
    io_config = block.io_cfg
    reason = f"cgroupRoot has blkioQOS on {block.name}"
    qos = (
        f"enable=1 ctrl=user rpct={_or(io_config.read_latency_percent, 95)}.00"
        f" rlat={_or(io_config.read_latency, 3000)}"
        f" wpct={_or(io_config.write_latency_percent, 95)}.00"
        f" wlat={_or(io_config.write_latency, 3000)}"
    )
    yield Setting(controls.IO_COST_QOS.with_key(_disk(block)), qos, FEATURE.name, reason)
    model, lack = _model(io_config)
    yield Setting(controls.IO_COST_MODEL.with_key(_disk(block)), model, FEATURE.name, reason, lack)


def _model(io_config: IoConfig) -> tuple[str, str]:
    if not io_config.enable_user_model:
        return "ctrl=auto", ""
    figures = {key: getattr(io_config, name) or 0 for key, name in _MODEL.items()}
    text = " ".join(f"{key}={figure}" for key, figure in figures.items())
    lack = "enableUserModel needs all six of the model's figures"
    return f"ctrl=user {text}", "" if all(figures.values()) else lack


def _or(configured: int | None, default: int) -> int:
    return default if configured is None else configured


def for_qos_cgroup(qos: KubeQos, node: NodeState) -> list[Setting]:
    return _for_besteffort(node) if qos is KubeQos.BEST_EFFORT else []


FEATURE = Feature(
    name="BlkIOReconcile",
    mechanisms=(controls.READ_BPS,),
    precedence=100,
    for_pod=decide,
    for_application=settings_for,
    for_qos_cgroup=for_qos_cgroup,
    is_requested=any_class(lambda of_class: of_class.blkio_qos.enable),
)
