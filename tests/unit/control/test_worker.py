import threading
import time

from koordlet.control import worker
from koordlet.control.worker import Worker


def test_calls_run_in_order_and_one_at_a_time():
    seen = []
    lane = Worker()
    for number in range(500):
        lane.submit(lambda number=number: seen.extend([number, time.sleep(0) or number]))
    lane.drain(30)
    assert seen == [number for number in range(500) for _ in range(2)]


def test_a_call_that_is_stuck_holds_up_only_its_own_worker():
    release = threading.Event()
    stuck = [Worker() for _ in range(20)]
    for lane in stuck:
        lane.submit(release.wait)
    behind = stuck[0].submit(int)
    assert Worker().submit(int, "7").result(30) == 7
    assert not behind.done()
    release.set()
    assert behind.result(30) == 0


def test_spare_threads_end(monkeypatch):
    monkeypatch.setattr(worker, "_IDLE_THREAD_S", 0.01)
    monkeypatch.setattr(worker, "_POOL", worker._ThreadPool())
    thread = Worker().submit(threading.current_thread).result(30)
    thread.join(30)
    assert not thread.is_alive()
    assert Worker().submit(int, "7").result(30) == 7
