"""State that koordlet 0.1.0 wrote opens whole, and no damage to it keeps the daemon from starting.

The files in 0.1.0/ are from a run of that release, with /HOME in place of the test's directory.
They are never to be edited.
"""

import asyncio
import json
import os
import random
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.api.policy import Policy
from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.collectors.prediction import checkpoint
from koordlet.collectors.prediction.peaks import PredictionTuning
from koordlet.control.clock import Clock
from koordlet.model import controls
from koordlet.node.apply.journal import Header, Journal
from koordlet.node.apply.restored_output import journaled_specs, restored_output
from koordlet.node.apply.undo import undo_all
from koordlet.node.apply.writer import Writer
from koordlet.node.cluster import checkpoint as cluster_checkpoint
from koordlet.node.cluster.objects import NodeObjects
from koordlet.node.hooks import container_annotations
from koordlet.node.state import ledger, preexisting
from koordlet.node.state.derived import derive
from koordlet.node.state.events import RuntimeSynchronized
from koordlet.node.state.runtime import RuntimeChannel
from koordlet.node.state.store import NodeStore
from koordlet.runtimeproxy.hook_servers import registry
from lab.machines import invented_devices
from lab.process import free_port
from tests.support.model import a_node, a_pod
from tests.support.rig import Rig
from tests.support.sysfs import put

RELEASED = Path(__file__).with_name("0.1.0")
STAMPS = json.loads((RELEASED / "stamps").read_text())
FILES = sorted(path.name for path in RELEASED.iterdir() if path.name != "stamps")
BOOT = Header(boot_id="first-boot")
DAMAGES = int(os.environ.get("KOORDLET_FUZZ_EXAMPLES", "60"))


def restore(state, home):
    for name in FILES:
        put(state / name, (RELEASED / name).read_text().replace("/HOME", str(home)).rstrip("\n"))
    return state


@pytest.fixture
def state(tmp_path):
    return restore(tmp_path / "state", tmp_path)


@pytest.mark.parametrize("name", ["journal", "network-journal"])
def test_a_journal_opens_whole(state, name):
    records = map(json.loads, (state / name).read_text().splitlines()[1:])
    written = {(one["cgroup"], one["knob"], one["place"]): one for one in records}
    journal = Journal(state / name, BOOT)
    journal.close()
    assert not journal.has_gap
    assert list(map(json.loads, (state / name).read_text().splitlines()[1:])) == sorted(
        written.values(), key=lambda one: [e.key for e in journal.entries()].index(key_of(one))
    )


def key_of(record):
    return record["cgroup"], record["knob"], record["place"]


def test_the_ledger_and_the_peaks_open_whole(state):
    held = ledger.load(state / "ledger")
    models = checkpoint.load(state / "peaks")
    assert ledger.encode(held) == (RELEASED / "ledger").read_bytes().strip()
    assert checkpoint.encode(models.values()) == (RELEASED / "peaks").read_bytes()


def test_the_cluster_opens_whole(state):
    remembered = cluster_checkpoint.load(state / "cluster")
    assert (
        json.loads((state / "cluster").read_text()).items()
        <= json.loads(remembered.encode()).items()
    )


def test_the_hook_registration_is_withdrawn(state, tmp_path):
    record = json.loads((state / "hook-registration").read_text())
    (path := Path(record["path"])).parent.mkdir()
    path.write_text(record["ours"])
    assert registry.withdraw(state / "hook-registration") == str(path)
    assert not path.exists()


def test_the_stamps_are_read(state):
    train = STAMPS["train"]
    job = STAMPS["job"]
    assert (
        container_annotations.allocation(train["annotations"], {})
        == ledger.load(state / "ledger")[train["uid"]]
    )
    assert container_annotations.replaced(job["annotations"], {})[controls.CPU_QUOTA] == (
        -1,
        50_000,
    )


def running_pods(stamped):
    for name, one in STAMPS.items():
        pod = a_pod(tier="besteffort" * (name == "job"), uid=one["uid"], names=(f"{name}-main",))
        notes = json.loads(stamped)[name]["annotations"] if stamped else one["annotations"]
        read = {
            "allocation": container_annotations.allocation(notes, {}),
            "replaced": container_annotations.replaced(notes, {}),
        }
        containers = {
            own_id: replace(own, name="main", creation_spec=replace(own.creation_spec, **read))
            for own_id, own in pod.containers.items()
        }
        yield replace(pod, name=name, containers=containers)


async def start(state, rig, stamped=""):
    """What the daemon does with its state, up to its first plans, and then what `reset` does."""
    writer = Writer(rig.kernel, Journal(state / "journal", BOOT), DaemonMetrics(), Clock())
    Journal(state / "network-journal", BOOT).close()
    node = a_node(devices=invented_devices(1, 1, gpus=2))
    node = derive(replace(node, ledger=ledger.load(state / "ledger")))
    node = replace(node, controller_output=restored_output(writer))
    store = NodeStore(node, journaled_specs(writer.journal), has_cluster=True)
    try:
        remembered = cluster_checkpoint.load(state / "cluster")
        cluster_checkpoint.restore_pods(remembered, store)
        NodeObjects(store, remembered.objects, Policy())
        assert all(
            one.peak(PredictionTuning()) for one in checkpoint.load(state / "peaks").values()
        )
        with suppress(OSError):  # which the daemon reports, and starts all the same
            registry.withdraw(state / "hook-registration")
        pods = list(running_pods(stamped))
        store.apply(RuntimeSynchronized(RuntimeChannel.NRI, "containerd", "2.1.0", pods))
        for plan in map(store.plan_for, store.pods):
            for group in plan.groups:
                rig.cgroups.make(group.cgroup)
            writer.converge(plan)
        undo_all(writer)
        return store.node, store.api_pods
    finally:
        writer.journal.close()


def damaged(data, rng):
    """Mostly one wrong letter or digit, since that still parses."""
    at = rng.choice([n for n, byte in enumerate(data) if chr(byte).isalnum()])
    piece = rng.choice([*b"rj09 -", *b'"\\\0\xff{'[: rng.choice([0, 5])]])
    return rng.choice([data[:at] + bytes([piece]) + data[at + 1 :]] * 9 + [data[:at]])


@pytest.mark.parametrize("name", [*FILES, "stamps"])
def test_the_daemon_starts_whatever_is_damaged(tmp_path, name):
    rng = random.Random(name)
    rig = Rig(tmp_path)
    for _ in range(DAMAGES):
        state = restore(tmp_path / "state", tmp_path)
        stamped = ""
        if name == "stamps":
            (state / "ledger").unlink()
            notes = json.loads(json.dumps(STAMPS))
            own = rng.choice(list(notes.values()))["annotations"]
            key = rng.choice(list(own))
            own[key] = damaged(own[key].encode(), rng).decode(errors="replace")
            stamped = json.dumps(notes)
        else:
            (state / name).write_bytes(damaged((state / name).read_bytes(), rng))
        try:
            node, _ = asyncio.run(start(state, rig, stamped))
        except RefusedError as error:
            assert "has format 9" in str(error)  # noqa: PT017 - as from a later release
        else:
            assert name in ("stamps", "ledger") or STAMPS["train"]["uid"] in node.ledger
    rig.writer.journal.close()


@pytest.mark.parametrize(
    ("right", "wrong"), [('"16Gi"', '"16Gj"'), ('"status"', '"stbtus"'), ("false", '"x"')]
)
def test_a_wrong_value_in_the_cluster_costs_only_itself(state, tmp_path, right, wrong):
    (state / "cluster").write_text((state / "cluster").read_text().replace(right, wrong, 1))
    node, view = asyncio.run(start(state, rig := Rig(tmp_path)))
    rig.writer.journal.close()
    assert str(node.pools.reserved) == "0"
    assert node.policy.colocation.enable
    assert view.named("default", "job").pod.requests[keys.BATCH_CPU] == 500


def test_a_wrong_entry_in_the_ledger_costs_only_itself(state):
    whole = json.loads((state / "ledger").read_text())
    whole["pods"]["other"] = {"title": "default/other", "cpus": "7-4"}
    (state / "ledger").write_text(json.dumps(whole))
    assert list(ledger.load(state / "ledger")) == [STAMPS["train"]["uid"]]


def test_the_real_daemon_starts_on_damaged_state_and_reset_says_what_may_remain(stopped, runtime):
    state = restore(stopped.state_dir, stopped.home)
    for name, right, wrong in (
        ("cluster", "16Gi", "16Gj"),
        ("journal", '"spec","earlier":"2"', '"spec","earlier":"r"'),
    ):
        (state / name).write_text((state / name).read_text().replace(right, wrong))
    for name in ("peaks", "ledger"):
        (state / name).unlink()
        (state / name).mkdir()
    config = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    put(kubeconfig := stopped.home / "kubeconfig", json.dumps(config))
    stopped.start(f"--kubeconfig={kubeconfig}", ready=False)
    runtime.accept()
    runtime.synchronize()
    assert stopped.report("doctor")["cpus"]["shared"] == "1-7"
    stopped.stop()
    assert "internal fault" not in stopped.log()
    assert preexisting.load(state / "preexisting") == frozenset()
    for _ in range(2):
        done = stopped.command("reset")
        assert done.returncode == 1
        assert "journal is incomplete" in done.stderr
        assert "Nothing to undo" not in done.stdout
