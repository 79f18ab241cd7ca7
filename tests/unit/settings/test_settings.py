import re
from pathlib import Path

import pytest

from koordlet.api.errors import InputError
from koordlet.settings import go_flags, settings
from tests.support import koordinator


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_bytes(
        b"\xef\xbb\xbfstateDir: /file\r\nslo-file: /file\r\naddr: ':1'\r\nreconcile_interval: 1m30s"
        b"\r\ncede: [cpu.max]\r\nfeature-gates: {CoreSched: false}\r\ndry-rum: true\r\n"
    )
    environ = {"KOORDLET_STATE_DIR": "/variable", "KOORDLET_SLO_FILE": "/variable"}
    given, warnings = settings.load({"state-dir": "/flag"}, config, environ)

    assert str(given.state_dir) == "/flag"
    assert str(given.slo_file) == "/variable"
    assert given.addr == ("", 1)
    assert given.reconcile_interval == 90
    assert given.cede == {"cpu.quota"}
    assert not given.feature_gates.allow("CoreSched")
    assert warnings == [f"{config}: dry-rum: unknown key, ignored; did you mean dry-run?"]


@pytest.mark.parametrize(
    ("environ", "host"), [({}, "127.0.0.1"), ({"KUBERNETES_SERVICE_HOST": "x"}, "")]
)
def test_http_is_on_loopback_except_in_a_pod(environ, host):
    assert settings.load({}, None, environ)[0].addr == (host, 9316)


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("addr", "9316"),
        ("reconcile-interval", "0"),
        ("cede", "cpu"),
        ("nri-plugin-index", "100"),
        ("kubelet-cgroup-root", "/a/../b"),
        ("log-level", "loud"),
    ],
)
def test_a_bad_value_names_where_it_came_from(flag, text):
    with pytest.raises(InputError, match=f"^--{flag}: expected"):
        settings.load({flag: text}, None, {})
    with pytest.raises(InputError, match=f"^{settings.variable_of(flag)}: expected"):
        settings.load({}, None, {settings.variable_of(flag): text})


def test_koordinators_command_line():
    line = (
        "-cgroup-root-dir=/host-cgroup/ -feature-gates BECPUEvict=true --logtostderr=true --v=4"
        " -runtime-hooks-network=unix -var-run-root-dir=/host-run -disable-unset-cpu-quota=false"
    )
    assert go_flags.translate(line.split()) == (
        [
            "--nri-socket=/host-run/nri/nri.sock",
            "--cgroup-root-dir=/host-cgroup/",
            "--feature-gates=BECPUEvict=true",
            "--no-disable-unset-cpu-quota",
        ],
        ["logtostderr", "runtime-hooks-network"],
    )


def test_the_flags_of_koordinators_daemonset_take_effect():
    ours, ignored = go_flags.translate(koordinator.FLAGS)
    assert ignored == koordinator.FLAGS_WITH_NO_EFFECT
    assert "--runtime-hooks-host-endpoint=/var/run/koordlet/koordlet.sock" in ours


def test_the_manual_lists_every_flag():
    manual = (Path(__file__).parents[3] / "docs/reference/flags.md").read_text()
    assert settings.FLAGS.keys() <= set(re.findall("`--([a-z-]+)[` ]", manual))
