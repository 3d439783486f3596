"""Results files and their comparison. All measurements here are fabricated test data."""

import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.benchmark.report import comparison, tables, writers
from edge_reid.benchmark.report.fleet_cost import build_fleet_table
from edge_reid.benchmark.report.regressions import find_regressions
from edge_reid.benchmark.results import (
    Case,
    CurvePoint,
    Estimate,
    Latency,
    Machine,
    MeterInfo,
    Power,
    Results,
    encode_results,
    parse_results,
    read_results,
)
from edge_reid.benchmark.streams_results import StreamsResult
from edge_reid.errors import EdgeReidError
from tests.helpers.cli import assert_one_line_error, requires_server
from tests.helpers.in_process_cli import invoke_cli

COMMITTED_RESULTS = sorted((Path(__file__).parents[2] / "benchmarks/results").glob("*.json"))
MARKUP_NAME = "<script>$x^$ & [bold]"


def make_estimate(value):
    return Estimate(value, value * 0.99, value * 1.01)


def make_results(platform, fps, scope=None, watts=5.0, hosts=("cpu",), name="detector", work="same", suite="standard"):
    call_ms = 1000 / fps
    percentiles = [call_ms * (0.9 + index / 500) for index in range(101)]
    common_fields = {
        "work": work,
        "power": Power(watts, watts / fps, fps / watts) if scope else None,
        "curve": [CurvePoint(60 * index, fps * (1 - index / 50)) for index in range(10)],
    }
    model_fields = {
        "fps": make_estimate(fps),
        "latency_ms": Latency(make_estimate(call_ms), call_ms, call_ms, 99, 0.1, call_ms, 0.1, call_ms, percentiles),
        "accuracy": {"box_agreement": 0.99},
        "operators_ms": {"Conv": call_ms * 0.8, "Add": call_ms * 0.2},
    }
    cases = [Case(name, "int8", batch_size, **model_fields, **common_fields) for batch_size in (1, 4)]
    cases += [
        Case(f"stereo camera at {rate} fps", "int8", camera_fps=rate, fps=Estimate(fps / 5), **common_fields)
        for rate in (15, 30)
    ]
    machine = Machine("Board", "CPU", 4, 4000, [platform, *hosts], None, None, {}, {"edge-reid": "0.1.0"})
    meter = MeterInfo("Meter", scope, "something", 2.0) if scope else None
    return Results(1, platform, "engine", suite, "2027-01-01T00:00:00", machine, meter, "not measured", None, cases)


def write_results(directory, **results_by_stem):
    for stem, results in results_by_stem.items():
        (directory / f"{stem}.json").write_bytes(encode_results(results))
    return [directory / f"{stem}.json" for stem in results_by_stem]


@pytest.fixture
def mixed_runs(tmp_path):
    paths = write_results(
        tmp_path,
        nano=make_results("jetson-nano", 100, "module"),
        orin=make_results("jetson-orin-nano", 400, "module", watts=10),
        card=make_results("nvidia-gpu", 9000, "gpu", watts=90),
        unmetered=make_results("cpu", 50, work="other"),
    )
    return comparison.read_runs(paths, {})


def test_summary_ranks_energy_only_within_a_meter_scope(mixed_runs):
    _, _, module_table, gpu_table = comparison.build_summary_tables(mixed_runs)
    assert [row[1].split()[0] for row in module_table.rows[:4]] == ["jetson-orin-nano"] * 2 + ["jetson-nano"] * 2
    assert {row[1] for row in gpu_table.rows} == {"nvidia-gpu (engine)"}


def test_summary_gives_a_verdict_per_camera_rate(mixed_runs):
    assert comparison.build_summary_tables(mixed_runs)[0].rows[0][2:4] == ["yes, 1.3x", "no, 0.7x"]


@pytest.mark.parametrize("expected", ["different scope: module, gpu", "not measured for cpu", "detector is not comp"])
def test_warnings_name_what_is_not_comparable(mixed_runs, expected):
    assert expected in " ".join(comparison.list_warnings(mixed_runs))


@pytest.fixture
def usb_accelerator_paths(tmp_path):
    return write_results(
        tmp_path,
        pi=make_results("coral-usb", 100, hosts=["raspberry-pi", "cpu"]),
        pc=make_results("intel-ncs2", 100, hosts=["intel-cpu", "cpu"]),
    )


def test_usb_accelerator_is_priced_with_its_host(usb_accelerator_paths):
    run = comparison.read_runs(usb_accelerator_paths, {})[0]
    assert run.price_usd == 135
    assert "2019-03" in run.price_note


def test_usb_accelerator_with_an_unpriced_host_asks_for_its_price(usb_accelerator_paths):
    run = comparison.read_runs(usb_accelerator_paths, {})[1]
    assert run.price_usd is None
    assert "--price intel-cpu=USD" in run.price_note


@pytest.mark.parametrize(
    ("prices_usd", "expected"), [({"intel-cpu": 200, "coral-usb": 40}, [100, 299]), ({"pc": 333}, [135, 333])]
)
def test_user_prices_replace_list_prices(usb_accelerator_paths, prices_usd, expected):
    assert [run.price_usd for run in comparison.read_runs(usb_accelerator_paths, prices_usd)] == expected


def add_streams(results, max_streams, watts):
    results.cases[2].streams = StreamsResult(max_streams, False, 15, (720, 480), 300, 20, watts, None, [])
    return results


def test_fleet_table_gives_devices_price_and_energy_cheapest_first(tmp_path):
    paths = write_results(
        tmp_path,
        nano=add_streams(make_results("jetson-nano", 100, "module"), 3, 10),
        pc=add_streams(make_results("cpu", 100), 16, None),
        slow=add_streams(make_results("raspberry-pi", 1), 0, None),
        old=make_results("intel-cpu", 100),
    )
    rows = build_fleet_table(comparison.read_runs(paths, {"pc": 400}, {"pc": 50}), 200).rows
    assert [row[3:7] for row in rows] == [
        ["16", "13", "5,200 (as given)", "5,698 (as given)"],
        ["3", "67", "6,633 (launch list price, 2019-03)", "5,873 (module)"],
        ["0", "too slow", "", ""],
        ["not measured", "", "", ""],
    ]


def test_fleet_table_without_max_streams_names_the_option(mixed_runs):
    with pytest.raises(EdgeReidError, match="--streams auto"):
        build_fleet_table(mixed_runs, 200)


@pytest.fixture
def three_detector_runs(tmp_path):
    results = make_results("cpu", 1)
    results.cases = [
        msgspec.structs.replace(
            make_results("cpu", fps, name=name).cases[0], task="detection", true_accuracy={"ap50": fps / 1000}
        )
        for name, fps in (("middle", 200), ("slow", 100), ("fast", 300))
    ]
    return comparison.read_runs(write_results(tmp_path, run=results), {})


def test_models_of_one_task_are_sorted_fastest_first(three_detector_runs):
    (table,) = comparison.build_summary_tables(three_detector_runs)
    assert [row[1] for row in table.rows] == ["fast, int8", "middle, int8", "slow, int8"]


@requires_server
@pytest.mark.slow
def test_models_of_one_task_share_an_accuracy_chart(three_detector_runs):
    from edge_reid.benchmark.report.charts import ChartRenderer

    sections = ChartRenderer(three_detector_runs).render_sections()
    (chart,) = next(sections).charts
    sections.close()
    assert all(text in chart for text in ("AP50", "fast, int8", "middle, int8", "slow, int8"))


def compare_with_baseline(directory, results):
    paths = write_results(directory, old=make_results("cpu", 100), new=results)
    return find_regressions(comparison.read_runs(paths, {}), tolerance=0.05)


@pytest.mark.parametrize(("fps", "is_regression"), [(100, False), (96, False), (130, False), (90, True)])
def test_slowdown_is_a_regression_only_beyond_the_tolerance(fps, is_regression, tmp_path):
    assert bool(compare_with_baseline(tmp_path, make_results("cpu", fps))) == is_regression


def test_accuracy_drop_is_a_regression(tmp_path):
    results = make_results("cpu", 100)
    results.cases[0].accuracy = {"box_agreement": 0.9}
    (regression,) = compare_with_baseline(tmp_path, results)
    assert "box_agreement" in regression


def test_failed_case_is_a_regression(tmp_path):
    results = make_results("cpu", 100)
    results.cases[1] = Case("detector", "int8", 4, error="it crashed")
    (regression,) = compare_with_baseline(tmp_path, results)
    assert "it crashed" in regression


@pytest.mark.slow
@requires_server
def test_compare_command_reports_a_regression_on_a_self_contained_page(tmp_path):
    paths = write_results(
        tmp_path,
        old=make_results("jetson-nano", 100, "module", name=MARKUP_NAME, suite="sustain"),
        new=make_results("jetson-nano", 50, "module", name=MARKUP_NAME),
    )
    result = invoke_cli("benchmark", "compare", *paths, "--fail-on-regression", cwd=tmp_path)
    assert result.returncode == 1
    assert f"Regression: new: {MARKUP_NAME}, int8 fell from 100" in result.stdout
    page = (tmp_path / "comparison.html").read_text("utf-8")
    assert "nothing to show" not in page
    assert page.count("<svg") >= 8
    assert "<script" not in page
    assert "&lt;script&gt;$x^$" in page
    assert not re.search(r'(src|href)="[^#]|url\([^#]', page)


@requires_server
def test_compare_command_rejects_a_malformed_price(tmp_path):
    result = invoke_cli("benchmark", "compare", *COMMITTED_RESULTS, "--price", "cheap", cwd=tmp_path)
    assert "such as jetson-nano=" in assert_one_line_error(result)


@pytest.mark.parametrize("path", COMMITTED_RESULTS, ids=lambda path: path.stem)
def test_committed_results_are_read_whole(path):
    results = read_results(path)
    stored = msgspec.json.decode(path.read_bytes())
    rewritten = msgspec.json.decode(encode_results(results))
    rewritten["cases"] = [{key: case[key] for key in old} for case, old in zip(rewritten["cases"], stored["cases"])]
    assert rewritten == stored
    assert "Latency" in writers.format_markdown(results)


@pytest.mark.parametrize("path", COMMITTED_RESULTS, ids=lambda path: path.stem)
def test_notes_merge_stored_instability_warnings(path):
    results = read_results(path)
    unstable_titles = [case.title for case in results.cases if "unstable" in " ".join(case.warnings)]
    notes = tables.list_notes(results)
    assert all(title in notes[0] for title in unstable_titles)
    assert not any("±" in note for note in notes)


@given(st.integers(0, 6000), st.binary(max_size=3))
def test_corrupted_results_are_read_or_rejected(offset, replacement):
    data = msgspec.json.encode(make_results("cpu", 100, "wall"))
    try:
        assert writers.format_csv(parse_results(data[:offset] + replacement + data[offset + 1 :], "results.json"))
    except EdgeReidError as error:
        assert "\n" not in str(error)
