from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.errors import RefusedError
from koordlet.collectors.prediction import checkpoint, peaks
from koordlet.collectors.prediction.peaks import CPU_SCALE, MEMORY_SCALE, PredictionTuning
from koordlet.model import controls
from koordlet.model.sample import Amount
from tests.support.model import a_node, a_pod
from tests.support.pods import MI, node_yaml, wanting

EXACT = PredictionTuning(margin_percent=0)
FORMAT_1 = Path(__file__).with_name("peaks-format-1.jsonl")
DAY = 24 * 60


def after(*phases):
    """Each phase is a number of minutes, and the cores and GiB used in them."""
    model = None
    minute = 0
    for minutes, cores, gib in phases:
        for _ in range(minutes):
            model = peaks.trained(model, "pod", Amount(cores, gib << 30), minute * 60, EXACT)
            minute += 1
    return model


def peak_after(*phases):
    peak = after(*phases).peak(EXACT)
    return pytest.approx((peak.cores, peak.memory_bytes / (1 << 30)), rel=0.07)


@given(st.floats(0, 1024))
def test_a_bucket_errs_upwards_and_by_little(cores):
    assert cores <= CPU_SCALE.upper_edge(CPU_SCALE.bucket(cores)) + 1e-9 <= cores * 1.05 + 0.0251


def test_cpu_is_p95_and_memory_p98():
    assert peak_after((97, 2, 2), (3, 8, 8)) == (2, 8)
    assert peak_after((93, 2, 2), (7, 8, 8)) == (8, 8)
    assert peak_after((99, 2, 2), (1, 8, 8)) == (2, 2)


def test_the_margin_is_added():
    model = after((10, 2, 2))
    assert model.peak(PredictionTuning()).cores == pytest.approx(model.peak(EXACT).cores * 1.1)


def test_an_old_peak_fades_from_cpu_first_and_at_last_leaves_no_trace():
    assert peak_after((DAY, 8, 8), (DAY, 2, 2)) == (8, 8)
    assert peak_after((DAY, 8, 8), (3 * DAY, 2, 2)) == (2, 8)
    assert peak_after((DAY, 8, 8), (6 * DAY, 2, 2)) == (2, 2)
    assert len(after((1, 8, 8), (8 * DAY, 2, 2)).cpu) == 1


def test_a_clock_that_is_set_back_inflates_nothing():
    model = peaks.trained(after((100, 2, 2)), "pod", Amount(2, 0), -1e9, EXACT)
    assert sum(model.cpu.values()) < 101


def test_what_prod_pods_can_spare():
    pods = [(Amount(4, 8), Amount(1, 2)), (Amount(2, 2), Amount(3, 1)), (Amount(5, 5), None)]
    assert peaks.by_pod(pods, Amount(16, 64)) == ((3, 7), (9, 8))
    assert peaks.by_pod(pods, Amount(6, 2)).reclaimable == (2, 0)
    joint = peaks.by_priority(Amount(11, 15), Amount(10, 4), Amount(16, 64))
    assert joint == ((1, 11), (10, 4))
    assert peaks.Forecast(peaks.by_pod(pods, Amount(16, 64)), joint).cautious == ((1, 7), (10, 8))


def test_a_burstable_pods_memory_limit_is_not_taken_for_a_request():
    totals = {controls.CPU_SHARES: 2048, controls.MEMORY_LIMIT: 64 * MI}
    assert peaks.request_of(a_pod(tier="", totals=totals)) == (2, 64 * MI)
    assert peaks.request_of(a_pod(tier="burstable", totals=totals)) == (2, 0)
    stated = a_pod(None, wanting(main={"memory": "8Mi"}), "burstable", totals=totals)
    assert peaks.request_of(stated) == (2, 8 * MI)


def test_reserved_cpus_are_not_allocatable():
    assert peaks.allocatable_on(a_node(node_yaml(reserved="0-1"))) == (6, 16 << 30)


def test_format_1_opens_whole():
    models = checkpoint.load(FORMAT_1)
    assert models["pod/web"].peak(EXACT) == (CPU_SCALE.upper_edge(14), MEMORY_SCALE.upper_edge(20))
    assert models["pod/web"].peak(EXACT) == pytest.approx((0.539, 178.6 * MI), rel=0.001)
    assert checkpoint.encode(models.values()) == FORMAT_1.read_bytes()


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"20":1000.0}}', b'"20":10'), (b"900.5", b"-1"), (b'"20":1000.0', b""), (b"web", b"\xff")],
)
def test_a_damaged_line_costs_one_model_and_is_kept(tmp_path, old, new):
    (path := tmp_path / "peaks").write_bytes(FORMAT_1.read_bytes().replace(old, new))
    assert list(checkpoint.load(path)) == ["system"]
    assert (tmp_path / "peaks.damaged").read_bytes() == path.read_bytes()


def test_a_newer_format_is_refused(tmp_path):
    (path := tmp_path / "peaks").write_text('{"format":2}\n')
    with pytest.raises(RefusedError, match="has format 2"):
        checkpoint.load(path)
