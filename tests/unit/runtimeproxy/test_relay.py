"""The real daemon's proxy, in front of a runtime that says and does odd things."""

import json
import queue
import stat
import threading
from contextlib import ExitStack
from functools import partial

import grpc
import pytest

from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from koordlet.runtimeproxy.protocols import hooks_pb2 as hooks
from tests.support.fakes.fake_grpc import call, channel_to, hook_server, serving
from tests.support.pods import BE, batch
from tests.support.sysfs import put
from tests.support.waiting import becomes

RUNTIME = "/runtime.v1.RuntimeService/"
NEWER = b"\xfa\x07\x03new"  # field 127
POD = "/kubepods/besteffort/podjob"
KNOWN_AND_NOT = [f"{RUNTIME}ExecSync", "/runtime.v1.ImageService/PullImage", "/future.v9.Api/Do"]
BREAK_THE_HOOKS = (
    "from koordlet.node.hooks.hooks import RuntimeHooks; RuntimeHooks.create_container = None"
)


def sandbox_status(data, context):
    own_id = cri.Id.FromString(data).id
    if own_id == "gone":
        context.abort(grpc.StatusCode.NOT_FOUND, "no such sandbox")
    if own_id == "bare":
        return cri.SandboxStatus(info={"info": "{not json"})
    status = {"metadata": {"name": "job", "uid": "job"}, "labels": BE, "annotations": batch()}
    spec = {"annotations": {"io.kubernetes.cri-o.CgroupParent": POD}}  # as CRI-O has it
    return cri.SandboxStatus(status=status, info={"info": json.dumps({"runtimeSpec": spec})})


def container_status(data, context):
    if (own_id := cri.Id.FromString(data).id) == "stuck":
        context.abort(grpc.StatusCode.UNKNOWN, "its shim is dead")
    return cri.ContainerStatus(
        status={"state": 1, "metadata": {"name": "main"} if own_id == "c" else None}
    )


@pytest.fixture
def methods():
    """Those of a runtime with a sound pod, and some odd records."""
    sandboxes = [{"id": own_id} for own_id in ("bare", "job")]
    homes = {"orphan": "gone", "nameless": "bare", "stuck": "job", "c": "job"}
    containers = [{"id": own_id, "sandbox_id": home, "state": 1} for own_id, home in homes.items()]
    return {
        "Version": lambda *_: cri.Version(name="cri-o", version="1.30.0"),
        "ListPodSandbox": lambda *_: cri.Sandboxes(items=sandboxes),
        "ListContainers": lambda *_: cri.Containers(items=containers),
        "PodSandboxStatus": sandbox_status,
        "ContainerStatus": container_status,
    }


@pytest.fixture
def backend(home, methods):
    with ExitStack() as stack:
        stack.enter_context(serving(home / "cri.sock", methods))
        yield stack


@pytest.fixture
def start(stopped, backend, home, cgroups):
    cgroups.make(f"{POD}/crio-c")
    stopped.flags += [f"--proxy-socket={home}/proxy.sock", f"--runtime-socket={home}/cri.sock"]
    yield stopped.start
    assert "internal fault" not in stopped.log()


@pytest.fixture
def create(home, methods):
    """Returns the request as the runtime got it."""

    def create(request):
        got = []
        methods["CreateContainer"] = lambda data, _: got.append(data) or cri.Id(id="stuck")
        call(home / "proxy.sock", f"{RUNTIME}CreateContainer", request)
        return got[0]

    return create


def creation(**pod):
    config = {"metadata": {"name": "main"}, "env": [{"key": "RAW", "value": b"\xff"}]}
    return cri.CreateContainer(sandbox_id="job", config=config, pod=pod).SerializeToString() + NEWER


def test_odd_records_cost_no_other_pod_anything(start, cgroups, home):
    daemon = start()
    assert cgroups.get(f"{POD}/crio-c", "cpu.max") == "50000 100000"
    assert daemon.report("doctor")["runtime"]["channel"] == "CRI proxy"
    assert stat.S_IMODE((home / "proxy.sock").stat().st_mode) == 0o600


def test_bytes_metadata_deadlines_and_statuses_pass(start, methods, home):
    def echo(data, context):
        assert 20 < context.time_remaining() < 31
        context.send_initial_metadata([("first", "1")])
        context.set_trailing_metadata(
            [p for p in context.invocation_metadata() if p[0] == "mine-bin"]
        )
        return data or context.abort(grpc.StatusCode.DATA_LOSS, "it said 100% ü")

    start()
    methods |= dict.fromkeys(("ExecSync", "PullImage", "Do"), echo)
    large = bytes(range(256)) * (16 << 12)
    mine = ("mine-bin", b"\0\xff")
    with channel_to(home / "proxy.sock") as channel:
        for method in KNOWN_AND_NOT:
            ask = partial(channel.unary_unary(method).with_call, timeout=30, metadata=[mine])
            reply, done = ask(large)
            assert reply == large
            assert done.initial_metadata() == (("first", "1"),)
            assert done.trailing_metadata() == (mine,)
            with pytest.raises(grpc.RpcError) as caught:
                ask(b"")
            error = caught.value
            assert error.code() == grpc.StatusCode.DATA_LOSS
            assert error.details() == "it said 100% ü"
            assert error.trailing_metadata() == (mine,)
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            channel.unary_unary("/future.v9.Api/Other")(b"", timeout=30)


@pytest.mark.parametrize("method", [f"{RUNTIME}GetContainerEvents", f"{RUNTIME}ExecSync"])
def test_streams_flow_and_cancellation_reaches_the_runtime(start, methods, home, method):
    begun = threading.Event()
    ended = threading.Event()

    def events(data, context):
        context.add_callback(ended.set)
        yield from (b"1", b"2") if "Events" in method else ()
        begun.set()
        ended.wait(30)

    start()
    methods[method.removeprefix(RUNTIME)] = events
    with channel_to(home / "proxy.sock") as channel:
        stream = channel.unary_stream(method)(b"")
        assert "Events" not in method or [next(stream), next(stream)] == [b"1", b"2"]
        assert begun.wait(10) is True
        assert ended.is_set() is False
        stream.cancel()
        assert ended.wait(10)


def test_a_stream_both_ways_needs_no_end_to_be_answered(start, methods, home):
    start()
    methods["Chat"] = lambda data, _: data.upper()
    said = queue.SimpleQueue()
    with channel_to(home / "proxy.sock") as channel:
        replies = channel.stream_stream("/future.v9.Api/Chat")(iter(said.get, None), timeout=30)
        for word in (b"a", b"b", b"c"):
            said.put(word)
            assert next(replies) == word.upper()
        said.put(None)
        assert list(replies) == []


def test_unknown_fields_survive_and_an_unreadable_request_is_untouched(start, create):
    start()
    got = create(creation())
    config = cri.CreateContainer.FromString(got).config
    assert config.linux.resources.quota == 50_000
    assert config.env[0].value == b"\xff"
    assert NEWER in got
    assert create(b"\x0a\x7fcut short") == b"\x0a\x7fcut short"


def test_a_runtime_that_is_down_is_unavailable_and_is_found_again(
    start, backend, methods, home, create
):
    daemon = start()
    backend.close()
    for method in ("Version", "CreateContainer", "GetContainerEvents"):
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            call(home / "proxy.sock", RUNTIME + method, creation())
    becomes(lambda: "cri.sock: it does not answer" in daemon.get("/readyz")[1], True)
    with serving(home / "cri.sock", methods):
        becomes(daemon.is_ready, True)
        assert cri.CreateContainer.FromString(create(creation())).config.linux.resources.quota


def test_a_runtime_that_starts_later_is_found_wherever_it_usually_is(stopped, methods, home):
    stopped.start(f"--proxy-socket={home}/proxy.sock", f"--nri-socket={home}/nri/n", ready=False)
    becomes(lambda: "it does not answer" in stopped.get("/readyz")[1], True)
    with serving(home / "crio/crio.sock", methods):
        becomes(stopped.is_ready, True)
        assert call(home / "proxy.sock", f"{RUNTIME}Version", kind=cri.Version).name == "cri-o"


@pytest.mark.parametrize("policy", ["Ignore", "Fail"])
def test_a_fault_of_ours_follows_the_failure_policy(start, stopped, create, home, policy):
    put(home / "site/sitecustomize.py", BREAK_THE_HOOKS)
    stopped.environment["PYTHONPATH"] = str(home / "site")
    daemon = start(f"--runtime-hooks-failure-policy={policy}")
    if policy == "Fail":
        with pytest.raises(grpc.RpcError, match="internal fault, and --runtime-hooks-failure"):
            create(creation())
    else:
        assert create(creation()) == creation()
    assert daemon.metric("koordlet_hook_faults_total", event="CreateContainer") == 1
    assert daemon.metric("koordlet_internal_faults_total") == 1
    daemon.stop()
    (home / "koordlet.log").unlink()  # its fault was meant


def test_all_hook_servers_are_called_in_name_order_before_the_engine(start, stopped, create):
    def adding(letter):
        def step(call):
            order = call.annotations.get("order", "") + letter
            reply = hooks.ContainerReply(
                annotations={"order": order}, env={**call.env, letter: "1"}
            )
            reply.resources.shares = 9
            reply.resources.oom_score = 7
            return reply

        return step

    with (
        hook_server(stopped, "b", PreCreateContainer=adding("b")),
        hook_server(stopped, "a", PreCreateContainer=adding("a")),
        hook_server(stopped, "c", PreStartContainer=adding("c")),
    ):
        start()
        config = cri.CreateContainer.FromString(create(creation())).config
        skipping = creation(labels={"runtimeproxy.koordinator.sh/skip-hookserver": "true"})
        assert "order" not in cri.CreateContainer.FromString(create(skipping)).config.annotations
    assert config.annotations["order"] == "ab"
    assert {one.key: one.value for one in config.env} == {"RAW": b"\xff", "a": b"1", "b": b"1"}
    assert config.linux.resources.oom_score == 7
    assert config.linux.resources.shares == 512


def test_a_hook_server_that_hangs_or_is_gone_follows_its_policy(start, stopped, create, home):
    released = threading.Event()
    with hook_server(stopped, "slow", PreCreateContainer=lambda call: released.wait(60) and None):
        daemon = start("--hook-timeout=200ms")
        assert cri.CreateContainer.FromString(create(creation())).config.linux.resources.quota
        released.set()
    becomes(lambda: "slow.json: no answer in 0.2 s; going on" in daemon.log(), True)

    def outcome():
        try:
            return bool(create(creation()))
        except grpc.RpcError as error:
            return (
                "PreCreateContainer failed at the hook server of slow.json" in error.details()
                and "refused"
            )

    file = home / "hookserver.d/slow.json"
    file.write_text(file.read_text().replace("Ignore", "Fail"))
    becomes(outcome, "refused")
    file.write_text('{"remote-endpoint": ')
    becomes(
        lambda: any("slow.json: not JSON" in w for w in daemon.report("doctor")["warnings"]), True
    )
    assert outcome() == "refused"
    file.unlink()
    becomes(outcome, True)


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("cri.sock", 2, "are both"),
        ("other.sock", 1, "another program does"),
        ("file/x", 1, "cannot listen on"),
    ],
)
def test_a_socket_that_cannot_be_ours_is_refused(stopped, home, path, status, cause):
    put(home / "file", "")
    with serving(home / "other.sock", {}):
        done = stopped.command(
            "run", f"--proxy-socket={home / path}", f"--runtime-socket={home}/cri.sock"
        )
    assert done.returncode == status
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
