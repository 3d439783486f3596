"""`edge-reid measure`, and `edge-reid demo`, which has the same options and outputs."""

import csv
import json
from functools import partial

import cv2
import pytest

from benchmarks.support.synthetic_video import MIDDLE_LINE
from edge_reid.sources.simulated import camera, scenario
from tests.helpers.cli import assert_one_line_error, requires_server, run_cli
from tests.helpers.in_process_cli import invoke_cli

LINE_OPTIONS = "--entrance-line", MIDDLE_LINE, "--exit-line", MIDDLE_LINE


@pytest.mark.slow
def test_measure_with_start_times_reports_waits_on_their_clock(recordings, tmp_path):
    start_options = "--entrance-start", "08:00:00", "--exit-start", "08:10:00"
    result = invoke_cli("measure", *recordings, *LINE_OPTIONS, *start_options, "--csv", tmp_path / "journeys.csv")
    assert "Median wait" in result.stdout
    assert "10 min 08 s" in result.stdout
    journeys = list(csv.DictReader((tmp_path / "journeys.csv").read_text().splitlines()))
    assert list(journeys[0]) == ["entrance", "exit", "entered", "left", "wait_s", "confidence"]
    assert [float(row["wait_s"]) for row in journeys] == pytest.approx([608, 606, 611], abs=0.3)
    assert float(journeys[0]["entered"]) == pytest.approx(8 * 3600 + 3, abs=0.3)


@pytest.mark.slow
@requires_server
def test_measure_with_reversed_line_prints_hint(recordings, tmp_path):
    line_options = "--entrance-line", MIDDLE_LINE, "--exit-line", "240,320,240,0"
    result = invoke_cli("measure", *recordings, *line_options, "--plot", tmp_path / "waits.svg")
    assert result.returncode == 0
    assert "at the exit line" in result.stdout
    assert "swap its ends" in result.stdout


@pytest.mark.slow
def test_measure_with_exit_ending_before_entrance_starts_fails(recordings):
    result = invoke_cli("measure", *recordings, *LINE_OPTIONS, "--entrance-start", "500")
    assert "check the start times" in assert_one_line_error(result)


def test_measure_with_live_camera_suggests_node(recordings):
    assert "edge-reid node" in assert_one_line_error(invoke_cli("measure", "0", recordings[1], *LINE_OPTIONS))


def test_measure_with_depth_in_only_one_recording_fails(recordings):
    assert "has depth" in assert_one_line_error(invoke_cli("measure", recordings[0], "simulated:exit", *LINE_OPTIONS))


@pytest.mark.exhaustive
@requires_server
def test_demo_with_recordings_agrees_with_measure(recordings, tmp_path):
    expected = json.loads(invoke_cli("measure", *recordings, *LINE_OPTIONS, "--json").stdout)
    result = run_cli("demo", *recordings, "--json", "--plot", tmp_path / "waits.png")
    assert not result.stderr
    assert json.loads(result.stdout) == expected
    assert (expected["entered"], expected["left"], expected["journeys"]) == (4, 4, 3)
    assert cv2.imread(str(tmp_path / "waits.png")).std() > 10


@pytest.mark.slow
@requires_server
def test_demo_without_recordings_measures_simulated_queue(monkeypatch):
    monkeypatch.setattr(scenario, "Scenario", partial(camera.Scenario, people=10, per_minute=30, wait_s=20))
    summary = json.loads(invoke_cli("demo", "--json", "--seed", 500).stdout)
    assert summary["simulated"]
    assert summary["journeys"] >= 0.8 * summary["true_journeys"]
    assert summary["median_wait_s"] == pytest.approx(summary["true_median_wait_s"], rel=0.05)
