"""A kubelet that reaches containerd only through the proxy, with the units that ship."""

import pytest

from lab.process import run
from tests.support import guest

SETTINGS = """
nri-socket: /run/no-nri/nri.sock
proxy-socket: /run/koordlet/cri.sock
feature-gates: {PodResourcesProxy: true}
reconcile-interval: 5s
"""
ENDPOINT = "containerRuntimeEndpoint: unix:///run/koord-runtimeproxy/runtimeproxy.sock"


@pytest.fixture(scope="session")
def installed(in_the_guest):
    unit = guest.install(SETTINGS, None)
    run("systemctl", "enable", "--now", "koordlet-proxy.socket")
    guest.start_kubelet(ENDPOINT)
    return unit
