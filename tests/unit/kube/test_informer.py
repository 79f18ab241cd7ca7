"""What a real API server cannot be made to do on cue, from one that follows a script."""

import asyncio
import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from koordlet.control.clock import Clock
from koordlet.control.pacing import SLICE_S
from koordlet.kube.client import KubeClient
from koordlet.kube.informer import Informer, Subscription
from koordlet.kube.resources import POD, RESOURCE_SLICES
from tests.support.fakes.fake_clock import on_a_loop, supervising
from tests.support.waiting import becomes


def item(name, version="1"):
    return {"metadata": {"name": name, "resourceVersion": version}}


def page(*names, **metadata):
    return 200, json.dumps({"metadata": metadata, "items": list(map(item, names))})


def events(*pairs):
    return 200, "".join(json.dumps({"type": kind, "object": obj}) + "\n" for kind, obj in pairs)


@pytest.fixture
def follow(tmp_path):
    """Returns what the watch heard, and each request's time and query."""
    script = queue.SimpleQueue()
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((time.monotonic(), dict(parse_qsl(urlsplit(self.path).query))))
            status, body = events() if script.empty() else script.get()
            self.send_response(status)
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *words):
            """Keep quiet."""

    def follow(*answers, older=(), reads_ahead=False):
        for answer in answers:
            script.put(answer)
        cluster = {"server": f"http://127.0.0.1:{server.server_port}"}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        wanted = Subscription(POD, "a=b", older=older)
        listener = listen_after_reading_ahead if reads_ahead else listen
        return asyncio.run(listener(KubeClient(tmp_path / "config"), wanted, len(answers))), asked

    async def listen_after_reading_ahead(client, wanted, answer_count):
        heard = []

        def on_change(name, obj):
            heard.append(f"+{name}" if obj else f"-{name}")

        informer = Informer(client, wanted, dict, on_change)
        await informer.read_ahead()
        heard.append(informer.synced.is_set())
        async with supervising(Clock()) as supervisor:
            informer.start(supervisor)
            await informer.synced.wait()
        return [*heard, sorted(informer.objects)]

    async def listen(client, wanted, answer_count):
        heard = []
        listed = set()

        def on_list(names):
            heard.append(list(names))
            listed.update(names)

        def on_change(name, obj):
            if name in listed:
                listed.remove(name)
            else:
                heard.append(f"+{name}" if obj else f"-{name}")

        def on_error(error):
            if error:
                heard.append(str(error))

        informer = Informer(client, wanted, dict, on_change, on_list=on_list, on_error=on_error)
        async with supervising(Clock()) as supervisor:
            informer.start(supervisor)
            await asyncio.to_thread(becomes, lambda: len(asked) > answer_count, True, timeout_s=20)
        return heard

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield follow
        server.shutdown()


def test_pages_are_joined_and_a_bookmark_moves_the_watch_on(follow):
    heard, asked = follow(
        page("a", **{"continue": "more"}),
        page("b", resourceVersion="5"),
        events(
            ("ADDED", item("c", "6")), ("DELETED", item("a", "7")), ("BOOKMARK", item("", "90"))
        ),
    )
    assert heard == [["a", "b"], "+c", "-a"]
    places = [query.get("continue") or query["resourceVersion"] for _, query in asked[:4]]
    assert places == ["0", "more", "5", "90"]
    assert {query["fieldSelector"] for _, query in asked} == {"a=b"}


@pytest.mark.parametrize("gone", [(410, "{}"), events(("ERROR", {"code": 410}))])
def test_a_version_that_has_gone_means_a_new_list_and_is_no_trouble(follow, gone):
    heard, _ = follow(page("a", resourceVersion="5"), gone, page("b", resourceVersion="99"))
    assert heard == [["a"], ["b"]]


def test_a_new_list_is_never_older_than_what_has_been_heard(follow):
    _, asked = follow(
        page("a", resourceVersion="5"),
        events(("ADDED", item("b", "8")), ("ERROR", {"code": 410})),
        (504, '{"message": "Too large resource version"}'),  # etcd was restored from a backup
        page("a", resourceVersion="3"),
    )
    lists = [query for _, query in asked if "watch" not in query]
    assert [query.get("resourceVersion") for query in lists] == ["0", "8", None]
    assert lists[1]["resourceVersionMatch"] == "NotOlderThan"


def test_after_reading_ahead_a_new_list_is_needed_and_only_its_changes_are_taken(follow):
    items = [item("same"), item("changed", "2"), item("new")]
    heard, _ = follow(
        page("same", "changed", "gone", resourceVersion="1"),
        (200, json.dumps({"metadata": {"resourceVersion": "2"}, "items": items})),
        reads_ahead=True,
    )
    assert heard[:4] == ["+same", "+changed", "+gone", False]
    assert heard[4:] == ["-gone", "+changed", "+new", ["changed", "new", "same"]]


def test_a_failure_to_read_ahead_loses_nothing(follow):
    heard, _ = follow(
        page("a", **{"continue": "more"}),
        (500, "{}"),
        page("a", "b", resourceVersion="2"),
        reads_ahead=True,
    )
    assert heard == [False, "+a", "+b", ["a", "b"]]


def test_it_stays_away_for_as_long_as_it_is_asked_to(follow):
    heard, asked = follow((429, '{"message": "Too many requests"}'), page(resourceVersion="5"))
    assert heard == ["cannot list pods: 429 Too many requests", []]
    assert asked[1][0] - asked[0][0] > 1


def test_an_event_that_is_cut_off_is_asked_for_again(follow):
    stream = events(("ADDED", item("b", "6")), ("ADDED", item("c", "7")))[1]
    heard, asked = follow(page(resourceVersion="5"), (200, stream[:-9]))
    assert heard == [[], "+b"]
    assert asked[2][1]["resourceVersion"] == "6"


def test_an_older_api_version_is_followed_where_the_newest_is_missing(follow):
    missing = (404, "404 page not found")
    added = events(("ADDED", item("b", "2")))
    heard, _ = follow(missing, page("a", resourceVersion="1"), added, older=RESOURCE_SLICES)
    assert heard == [["a"], "+b"]


@on_a_loop
async def test_the_loop_runs_while_a_long_first_list_is_taken_in_if_nobody_looks_yet():
    turns = []

    def take(key, value):
        time.sleep(2 * SLICE_S)
        turns.append(key)
        asyncio.get_running_loop().call_soon(turns.append, "another's turn")

    informer = Informer(
        None, Subscription(POD), dict, take, on_list=lambda keys: None, is_unseen_until_synced=True
    )
    await informer._replace({"a": 1, "b": 2})
    informer.synced.set()
    assert turns[:3] == ["a", "another's turn", "b"]

    turns.clear()
    await informer._replace({"a": 1, "b": 2})
    assert turns == ["a", "b"]
