import json
import socket
import stat
from contextlib import closing
from pathlib import Path

from lab.cri import Cri
from lab.process import run
from tests.support.guest import add_pod, container, running
from tests.support.pods import BE, MI, batch, hint, wanting
from tests.support.waiting import becomes

FRONT = Path("/run/koord-runtimeproxy/runtimeproxy.sock")
ASKER = """#!/bin/sh
case $CNI_COMMAND in
VERSION) echo '{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}' ;;
ADD) PYTHONPATH=/share/site:/share exec python3 /share/tests/guest/proxy/asker.py ;;
esac
"""


def kubelet(route):
    return run(
        "curl", "-fsS", "--cacert", "/etc/kubernetes/tls.crt", f"https://127.0.0.1:10250{route}"
    )


def test_pods_probes_and_logs_go_through_it_across_a_restart(daemon):
    units = "koordlet-proxy.socket koordlet-proxy.service"
    assert run("sh", "-c", f"systemd-analyze verify {units} 2>&1") == ""
    assert stat.S_IMODE(FRONT.stat().st_mode) == 0o600
    probe = {
        "exec": {"command": ["sh", "-c", "echo >>/probed"]},
        "periodSeconds": 5,
        "timeoutSeconds": 30,
    }
    add_pod("before", BE, batch(), containers=[container(livenessProbe=probe)])
    before = running("before")
    assert before.first_seen[1:3] == (50_000, 64 * MI)

    def probes():
        return len(before.shell("cat /probed 2>/dev/null"))

    becomes(lambda: probes() > 0, True)
    old_pid = daemon.show("MainPID")
    run("systemctl", "restart", "--no-block", "koordlet")
    becomes(lambda: daemon.show("ActiveState"), "activating")
    with socket.socket(socket.AF_UNIX) as link:  # nobody is turned away, and the answer comes
        link.settimeout(300)
        link.connect(str(FRONT))
        assert link.recv(9)[3] == 4  # HTTP/2's first frame, of settings
    assert daemon.show("MainPID") not in ("0", old_pid)
    with closing(Cri(FRONT)) as cri:
        assert cri("Version").runtime_name == "containerd"

    so_far = probes()
    becomes(lambda: probes() > so_far, True)
    add_pod("after", BE, batch())
    assert running("after").first_seen[1:3] == (50_000, 64 * MI)
    assert str(64 * MI) in kubelet("/containerLogs/default/before-lab/main")
    assert len(list(Path("/var/log/containers").glob("before-*"))) == 1  # it was never restarted
    assert daemon.report("doctor")["runtime"]["channel"] == "CRI proxy"


def test_cni_is_told_a_pods_vf_before_its_sandbox_exists(daemon):
    card = Path("/sys/class/net/eth0/device")
    (card / "sriov_numvfs").write_text("2")
    run("ip", "link", "set", "eth0", "up")
    run("ip", "link", "set", "eth1", "up")
    run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "eth0")
    (plugin := Path("/usr/lib/cni/asker")).write_text(ASKER)
    plugin.chmod(0o755)
    network = json.loads((file := Path("/etc/cni/net.d/10-lab.conflist")).read_text())
    file.write_text(json.dumps(network | {"plugins": [*network["plugins"], {"type": "asker"}]}))

    def has_vfs():
        devices = daemon.report("topology")["items"][1]["spec"]["devices"]
        return any(one["health"] and one.get("vfGroups") for one in devices)

    becomes(has_vfs, True)

    add_pod(
        "roce", {}, wanting(main={"rdma": 1}) | hint(rdma={"vfSelector": {}}), hostNetwork=False
    )
    running("roce")
    ids, had_sandbox = json.loads(Path("/run/asked").read_text())
    assert ids["roce-lab"] == [(card / "virtfn0").resolve().name]
    assert had_sandbox is False
    (nic,) = daemon.report("explain", "roce-lab")["deviceAllocated"]["rdma"]
    assert [vf["busID"] for vf in nic["extension"]["vfs"]] == ids["roce-lab"]
