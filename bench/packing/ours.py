"""The cluster role's own decisions on the trace: through `plan`, and in this process."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from bench.packing.trace import Machine, Task
from koordlet.cluster.cache.node_properties import slim_object
from koordlet.cluster.cache.pod_records import PodRecord, read_record
from koordlet.cluster.config import SchedulerConfig
from koordlet.cluster.scheduler.simulation import Simulation
from koordlet.cluster.state import ClusterState
from lab.cluster.fleet import Json
from lab.koordlet import COMMAND
from lab.process import LabError

START_S = 2_000_000_000.0


def pods_of(tasks: Sequence[Task]) -> list[Json]:
    return [task.pod(f"p{number:05}") for number, task in enumerate(tasks)]


def through_plan(
    nodes: Sequence[Machine], tasks: Sequence[Task], more: Sequence[Json] = ()
) -> float:
    """Return the GPUs that `koordlet plan` allocates. It sees all the pods from the start."""
    objects = [*(obj for node in nodes for obj in node.objects()), *more, *pods_of(tasks)]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({"kind": "List", "items": objects}, file)
        file.flush()
        command = [*COMMAND, "plan", "--config=/dev/null", "-o", "json", "-f", file.name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:
        raise LabError(done.stderr)
    return float(json.loads(done.stdout)["summary"]["allocated"]["gpus"])


def state_with(nodes: Sequence[Machine], config: SchedulerConfig) -> ClusterState:
    state = ClusterState(config, START_S)
    for node in nodes:
        for obj in node.objects():
            state.set_object(obj["kind"], node.name, slim_object(obj))
    return state


def record_of(task: Task, name: str, created_s: float) -> PodRecord:
    """As a controller would make it."""
    obj = task.pod(name)
    owner = {"kind": "ReplicaSet", "name": name, "uid": f"of-{name}", "controller": True}
    obj["metadata"] |= {"uid": name, "ownerReferences": [owner]}
    return replace(read_record(obj), created_s=created_s)


def one_by_one(nodes: Sequence[Machine], tasks: Sequence[Task]) -> float:
    """Return the GPUs allocated if each pod is created only after the last has been tried."""
    state = state_with(nodes, SchedulerConfig())
    simulation = Simulation(state, explains=False)
    percent = 0
    for number, task in enumerate(tasks):
        record = record_of(task, f"p{number}", START_S)
        state.set_pod(record.uid, record)
        if simulation.place_pod(record).node:
            percent += task.percent
        else:
            state.set_pod(record.uid, None)
    return percent / 100
