"""Both ends of gRPC, in bytes, for what the lab has no real one of."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from koordlet.runtimeproxy.protocols import hooks_pb2 as hooks
from tests.support.sysfs import put

_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, methods):
        self._methods = methods

    def service(self, details):
        def answer(requests, context):
            for request in requests:
                replies = method(request, context)
                for reply in replies if hasattr(replies, "__next__") else [replies]:
                    yield reply if isinstance(reply, bytes) else reply.SerializeToString()

        method = self._methods.get(details.method.rpartition("/")[2])
        return method and grpc.stream_stream_rpc_method_handler(answer)


@contextmanager
def serving(path, methods):
    """By name. Each takes a request and the context, and returns or yields its replies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(8) as threads:
        server = grpc.server(threads, [_Handler(methods)], options=_OPTIONS)
        server.add_insecure_port(f"unix:{path}")
        server.start()
        try:
            yield methods
        finally:
            server.stop(0).wait()


def channel_to(path):
    return grpc.insecure_channel(f"unix:{path}", _OPTIONS)


def call(path, method, request=b"", kind=None):
    data = request if isinstance(request, bytes) else request.SerializeToString()
    with channel_to(path) as channel:
        reply = channel.unary_unary(method)(data, timeout=60)
    return kind.FromString(reply) if kind else reply


@contextmanager
def hook_server(daemon, name, policy="Ignore", **steps):
    """Registered with the daemon's proxy. A step takes a decoded call, and may reply."""

    def method(hook, step):
        kind = hooks.SandboxCall if "Sandbox" in hook else hooks.ContainerCall
        return lambda data, context: step(kind.FromString(data)) or b""

    path = daemon.home / f"{name}.sock"
    fields = {"remote-endpoint": str(path), "failure-policy": policy, "runtime-hooks": list(steps)}
    put(daemon.home / f"hookserver.d/{name}.json", json.dumps(fields))
    with serving(path, {f"{hook}Hook": method(hook, step) for hook, step in steps.items()}):
        yield
