"""Whether stalls can be attributed on this node, and how."""

from functools import partial
from typing import NamedTuple

from koordlet.api.gates import Gates
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters import cgroup_stats
from koordlet.host.meters.cpu_waits import CpuWaitTracer, NoTracerError
from koordlet.model.feature_status import FeatureStatus
from koordlet.qos.registry import ATTRIBUTION, CPU_WAIT_TRACING


class Tracing(NamedTuple):
    tracer: CpuWaitTracer | None
    status: FeatureStatus


def attribution_status(cgroups: Cgroups, gates: Gates) -> FeatureStatus:
    status = partial(FeatureStatus, ATTRIBUTION, "psi")
    if not gates.allow(ATTRIBUTION):
        return _switched_off(ATTRIBUTION, "psi", ATTRIBUTION)
    if not cgroup_stats.has_cgroup_pressure(cgroups):
        reason = "cgroups have no pressure files, so waits for memory and disks are not seen"
        return status(reason, "boot with cgroup v2 or the hybrid layout, and psi=1")
    return status()


def start_tracing(cgroups: Cgroups, gates: Gates) -> Tracing:
    """Attach the eBPF program if that is possible. It blocks for some tens of milliseconds."""
    status = partial(FeatureStatus, CPU_WAIT_TRACING, "ebpf")
    if gate := gates.obstacle(ATTRIBUTION, CPU_WAIT_TRACING):
        return Tracing(None, _switched_off(CPU_WAIT_TRACING, "ebpf", gate))
    if not (hierarchy := cgroups.hierarchy("cpu")):
        return Tracing(None, status("the cpu cgroup controller is not mounted", "mount it"))
    try:
        return Tracing(CpuWaitTracer(hierarchy), status())
    except NoTracerError as error:
        return Tracing(None, status(str(error), error.remedy))


def statuses_without_daemon(cgroups: Cgroups, gates: Gates) -> list[FeatureStatus]:
    """Only loading the program shows whether the kernel takes it. It is removed at once."""
    tracer, status = start_tracing(cgroups, gates)
    if tracer:
        tracer.close()
    return [attribution_status(cgroups, gates), status]


def _switched_off(feature: str, mechanism: str, gate: str) -> FeatureStatus:
    remedy = f"--feature-gates={gate}=true"
    return FeatureStatus.off(feature, mechanism, f"the {gate} gate is off", remedy)
