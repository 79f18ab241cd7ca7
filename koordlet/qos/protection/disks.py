"""Limits on batch work's I/O, disk by disk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from koordlet.model import controls
from koordlet.model.applications import Application
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.model.sample import DiskIo
from koordlet.qos import block_io
from koordlet.qos.protection import scope
from koordlet.qos.protection.feedback import FeedbackState, FeedbackTuning, Reading, is_quiet
from koordlet.qos.protection.scope import ProtectionFeature

# One figure limits both bytes and I/Os: a small I/O counts as this many bytes.
BYTES_AN_IO = 128 << 10
# The delay is the stall for each I/O.
TUNING = FeedbackTuning(floor=4 << 20, slack=10e-6, least_stall=0.005)
LEAST_SHARE = 256 << 10  # of one workload, however many there are
# A limit is what makes I/O be counted: on cgroup v1 a disk's, and under systemd a service's.
NOMINAL_LIMIT = 1 << 44
_BACKLOG_S = 1  # what batch work has queued counts as its use over this long


def cost(io: DiskIo) -> float:
    """Return some I/O's cost in bytes.

    Reads and writes each have the limit, so the larger counts.
    """
    ios = max(io.reads or 0, io.writes or 0)
    return max(io.read_bytes or 0, io.written_bytes or 0, ios * BYTES_AN_IO)


def size(io: DiskIo) -> float:
    return (io.read_bytes or 0) + (io.written_bytes or 0)


class Served(NamedTuple):
    cost: float  # of what the disk did for batch work
    queued: float  # bytes of batch work's that it has yet to do
    unexplained: float  # bytes that it did for nobody who is watched


def served(asked: Sequence[DiskIo], queued: float, done: float) -> Served:
    """Work out what a disk did for batch work in one reading. `done` is its bytes, less services'.

    A cgroup's I/O is counted as it is queued. Writeback queues seconds of it at once, and batch
    work would then look quiet while services wait behind it.
    """
    new = sum(map(size, asked))
    done = max(done, 0)
    ours = min(queued + new, done)
    own_cost = sum(map(cost, asked))
    own_cost = own_cost * ours / new if ours < new else own_cost + ours - new
    return Served(own_cost, queued + new - ours, done - ours)


def with_backlog(
    reading: Reading, served: Served, state: FeedbackState, *, is_behind: bool
) -> Reading:
    """Correct a reading in which batch work looks idle, though its writes may still fill the disk.

    Otherwise the loop would take a service's delay behind them as normal, or undo a useful cut.
    The counters hide such writes in two cases:

    - `is_behind`: more I/Os are in flight than the disk has just finished, which may be none.
    - The writes were queued before their cgroup had the io controller, so no cgroup shows them.
    """
    unexplained = served.unexplained / reading.elapsed_s
    if state.is_at_floor:
        rate = reading.batch + unexplained
        return reading._replace(batch=max(rate, state.demand) if is_behind else rate)
    if is_behind:
        reading = reading._replace(batch=max(reading.batch, served.queued / _BACKLOG_S))
    is_disturbed = is_behind or not is_quiet(unexplained, TUNING)
    if is_disturbed and is_quiet(reading.batch, TUNING) and state.limit is None:
        return reading._replace(delays={})
    return reading


def _limits(cgroup: str | None, node: NodeState) -> Iterator[Setting]:
    for disk, limit in node.controller_output.batch.disks.get(cgroup or "", {}).items():
        ios = limit.value // BYTES_AN_IO
        for control, value in (
            (controls.READ_BPS, limit.value),
            (controls.WRITE_BPS, limit.value),
            (controls.READ_IOPS, ios),
            (controls.WRITE_IOPS, ios),
        ):
            setting = scope.setting(control.with_key(disk), value, FEATURE, limit.reason, node)
            yield replace(setting, only_lowers=True)


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    desired = DesiredSettings()
    if not (
        node.controller_output.batch.disks and scope.is_batch(pod) and scope.is_on(FEATURE, node)
    ):
        return desired
    if pod.cgroup and node.host.cgroup_version == 2:
        desired.pod += _limits(pod.cgroup, node)
    else:  # On cgroup v1, a limit does not reach down to children.
        for container in pod.containers.values():
            desired.containers[container.id] = list(_limits(pod.cgroup or container.cgroup, node))
    return desired


def settings_for(application: Application, node: NodeState) -> list[Setting]:
    is_held = scope.is_batch(application) and scope.is_on(FEATURE, node)
    return list(_limits(application.cgroup, node)) if is_held else []


def _policy_in_charge(node: NodeState) -> str:
    strategy = node.policy.slo.resource_qos_strategy
    is_enabled = strategy.be_class.blkio_qos.enable or strategy.cgroup_root.blkio_qos.enable
    return "blkioQOS" if is_enabled else ""


FEATURE = ProtectionFeature(
    name="DiskProtection",
    resource="disk I/O",
    related=block_io.FEATURE,
    policy_in_charge=_policy_in_charge,
    mechanisms=(controls.WRITE_BPS,),
    precedence=101,
    for_pod=decide,
    for_application=settings_for,
)
