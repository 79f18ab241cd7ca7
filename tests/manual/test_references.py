"""The generated reference pages agree with the code."""

import re

import pytest
import yaml

from koordlet.api import slo_config
from koordlet.api.policy import parse_policy
from lab.manual import chart_values, charts, pages, policy
from lab.project import ROOT
from tests.support.fakes.fake_counters import put_machine, put_usage
from tests.support.fakes.fake_runtime import container, sandbox
from tests.support.waiting import becomes

pytestmark = pytest.mark.quick

REFERENCE = ROOT / "docs/reference"
CONFIG_KEYS = {*slo_config.SLO_KEYS, *slo_config._MANAGER_KEYS.values()}


@pytest.mark.parametrize("page", pages.GENERATORS, ids=lambda page: page.name)
def test_a_generated_page_is_current(page):
    assert page.read_text() == pages.regenerated(page), "run `make docs`"


def test_the_performance_charts_are_current():
    stale = [path.name for path, svg in charts.charts() if path.read_text() != svg]
    assert stale == [], "run `make docs`"


def test_a_chart_shows_the_named_columns_of_the_table_above_it(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "| Other | p99 |\n|---|---|\n| earlier | 77 |\n\n"
        "| Case | p50 | p99 |\n|---|---|---|\n| `Create` | 88 | **1,234** (9 to 9,000) |\n\n"
        "<!-- chart: p99 -->\n![Hooks](hooks.svg)\n"
    )
    [(path, svg)] = charts.charts(page)
    words = set(re.findall(r">([^<>]+)</text>", svg))
    assert path == tmp_path / "hooks.svg"
    assert {"Hooks", "Create", "1,234"} <= words
    assert words.isdisjoint({"earlier", "77", "88"})


def test_every_key_of_the_charts_config_has_a_table():
    assert {name.partition("/")[0] for name in policy.TABLES} == CONFIG_KEYS


def test_a_policy_key_without_a_meaning_is_named():
    meanings = yaml.safe_load(policy.MEANINGS_FILE.read_text())
    del meanings["cpu-burst-config"]["cpuBurstPercent"]
    with pytest.raises(ValueError, match="cpuBurstPercent"):
        policy.sections(meanings)


def test_a_chart_value_without_a_comment_is_named():
    with pytest.raises(ValueError, match=r"image\.tag needs a comment"):
        chart_values.read_values("image:\n  # Where it is.\n  repository: x\n  tag: y\n")


def test_every_metric_of_a_running_daemon_is_in_the_reference(stopped, runtime, cgroups):
    put_machine(stopped.home / "proc")
    pod = sandbox("web")
    for cgroup in (pod.linux.cgroup_parent, container(pod).linux.cgroups_path):
        put_usage(cgroups, cgroups.make(cgroup), cpu_s=1, anonymous=1)
    stopped.start("--sample-interval=50ms", "--detail-interval=100ms", ready=False)
    runtime.accept()
    runtime.synchronize([pod], [container(pod)])
    becomes(lambda: "koordlet_container_cpu_usage" in stopped.get("/metrics")[1], True)

    page = (REFERENCE / "metrics.md").read_text()
    rows = re.findall(r"(?m)^\| `(koordlet_\S+)` \|", page)
    listed = re.compile("|".join(row.replace("<level>", r"\w+") for row in rows))
    served = re.findall(r"(?m)^# HELP (koordlet_\w+)", stopped.get("/metrics")[1])
    assert [name for name in served if not listed.fullmatch(name)] == []


def policy_examples():
    for page in sorted((ROOT / "docs").rglob("*.md")):
        for example in re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text()):
            if "kind: NodeSLO" in example:
                yield pytest.param(example, id=page.name)
            elif example.startswith(("resourceQOSStrategy:", "systemStrategy:")):
                whole = {"kind": "NodeSLO", "spec": yaml.safe_load(example)}
                yield pytest.param(yaml.dump(whole), id=page.name)
            elif "\nconfig:\n" in f"\n{example}":
                whole = {"kind": "ConfigMap", "data": yaml.safe_load(example)["config"]}
                yield pytest.param(yaml.dump(whole), id=page.name)


@pytest.mark.parametrize("example", list(policy_examples()))
def test_a_policy_in_the_manual_is_accepted_without_a_warning(example):
    assert parse_policy(example.encode()).warnings == ()
