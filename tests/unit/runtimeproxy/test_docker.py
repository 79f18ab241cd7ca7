"""A Docker that stops, while its containers may or may not."""

import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import UnixStreamServer

import pytest

from tests.support.pods import BE
from tests.support.sysfs import put
from tests.support.waiting import becomes, stays

ANSWERS = {
    "/containers/json": [{"Id": "job", "Labels": BE}],
    "/containers/job/json": {"Name": "/job", "State": {"Pid": 77}, "Config": {"Labels": BE}},
}


class Answering(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(ANSWERS[self.path]).encode())


@contextmanager
def docker(run_dir):
    put(run_dir / "docker.pid", "1")
    with UnixStreamServer(str(run_dir / "docker.sock"), Answering) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.parametrize("how", ["cleanly", "by a crash"])
def test_a_container_outlives_docker_only_while_its_process_does(stopped, cgroups, home, how):
    cgroups.make("/docker/job")
    put(home / "proc/77/cgroup", "0::/docker/job")
    with docker(home / "run"):
        daemon = stopped.start(ready=False)
        becomes(lambda: daemon.metric("koordlet_pods"), 1)
    if how == "cleanly":
        (home / "run/docker.pid").unlink()
    stays(lambda: daemon.metric("koordlet_pods"), 1, seconds=1.2)
    shutil.rmtree(home / "proc/77")
    becomes(lambda: daemon.metric("koordlet_pods"), 0)
