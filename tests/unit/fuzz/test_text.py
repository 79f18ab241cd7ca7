"""Names, labels and annotations stay text, wherever the real daemon shows or stores them."""

import re

from tests.support.fakes.fake_counters import put_machine, put_usage
from tests.support.fakes.fake_resctrl import write_tree
from tests.support.fakes.fake_runtime import adjusted, container, sandbox
from tests.support.hostile import NASTY
from tests.support.pods import BE, STATUS, asks, listed
from tests.support.policies import asking, on_disk
from tests.support.waiting import becomes

RESCTRL = {"llc": {"schemata": {"range": [0, 40]}}}


def start_pod(runtime, cgroups, number, text):
    notes = listed(**{text: asks(500)}) | {STATUS: text}
    notes |= asking(blkioQOS=on_disk(text, readBPS=1), resctrl=RESCTRL)
    pod = sandbox(f"p{number}", BE | {"koordinator.sh/core-sched-group-id": text}, notes)
    main = container(pod)
    pod.name = pod.namespace = main.name = text
    for cgroup in (pod.linux.cgroup_parent, main.linux.cgroups_path):
        put_usage(cgroups, cgroups.make(cgroup), anonymous=1)
    runtime.notify("RunPodSandbox", pod)
    runtime.notify("StartContainer", pod, adjusted(main, runtime.create(pod, main)))
    return pod


def test_metrics_logs_terminals_and_paths(stopped, runtime, cgroups, home):
    put_machine(home / "proc")
    write_tree(home / "sys/fs/resctrl")
    daemon = stopped.start(
        "--log-level=debug", "--no-refuse-unisolated", "--sample-interval=100ms", ready=False
    )
    runtime.accept()
    runtime.synchronize()
    pods = [start_pod(runtime, cgroups, *one) for one in enumerate(NASTY)]
    odd = sandbox("odd", None, asking(resctrl=RESCTRL), "/kubepods/pod../../escaped")
    odd.uid = "../../escaped"
    runtime.notify("RunPodSandbox", odd)

    name = "koordlet_container_memory_usage_bytes"
    becomes(lambda: sorted(daemon.scrape().by("container_name", name)), sorted(NASTY))
    assert not daemon.scrape().select("forged_metric")
    shown = [daemon.command("explain", f"{pod.namespace}/{pod.name}") for pod in pods[:5]]
    shown += [daemon.command("top", "--once"), daemon.command("doctor")]
    daemon.stop()
    shown.append(daemon.command("reset"))
    assert [one.stderr for one in shown if one.returncode] == []
    for text in (daemon.log(), *(one.stdout + one.stderr for one in shown)):
        assert all(line.isprintable() for line in text.split("\n"))
        assert not re.search(r"^2026\S+ error   forged", text, re.MULTILINE)
    assert "\\x1b]0;owned" in shown[0].stdout
    assert "internal fault" not in daemon.log()
    assert [*home.rglob("escaped"), *home.parent.glob("escaped")] == []
