"""A server in front of the real API server, which lists more objects than that could hold here."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from lab.cluster.kube_api import KubeApi


def _page(items: Sequence[bytes], query: Mapping[str, str]) -> bytes:
    first = int(query.get("continue", 0))
    end = first + int(query.get("limit", len(items)))
    metadata = {"resourceVersion": "1", "continue": str(end) if end < len(items) else ""}
    some = b",".join(items[first:end])
    return b'{"metadata":%b,"items":[%b]}' % (json.dumps(metadata).encode(), some)


@contextmanager
def serving(api: KubeApi, listed: Mapping[str, Sequence[bytes]]) -> Iterator[Path]:
    """Yield its kubeconfig. Watches are silent, and binds succeed. The rest is passed on."""
    stopped = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self) -> None:
            path, _, query_text = self.path.partition("?")
            query = dict(parse_qsl(query_text))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if "watch" in query:
                self.send(HTTPStatus.OK, b"")
                stopped.wait()
            elif path in listed:
                self.send(HTTPStatus.OK, _page(listed[path], query))
            elif path.endswith("/binding"):
                self.send(HTTPStatus.CREATED, b"{}")
            else:
                reply = api.request(self.command, self.path, json.loads(body) if body else None)
                self.send(reply.get("code", HTTPStatus.OK), json.dumps(reply).encode())

        do_GET = do_POST = do_PATCH = answer

        def send(self, status: int, body: bytes) -> None:
            self.wfile.write(b"HTTP/1.0 %d -\r\n\r\n%b" % (status, body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        cluster = {"server": f"http://127.0.0.1:{server.server_port}"}
        config = {
            "clusters": [{"name": "front", "cluster": cluster}],
            "contexts": [{"name": "front", "context": {"cluster": "front"}}],
            "current-context": "front",
        }
        kubeconfig = api.root / "front.kubeconfig"
        kubeconfig.write_text(json.dumps(config))
        try:
            yield kubeconfig
        finally:
            stopped.set()
            server.shutdown()
