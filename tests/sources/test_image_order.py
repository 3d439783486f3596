from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.sources.image_order import sort_image_paths


def assert_order_is_restored(names):
    paths = [Path(f"{name}.jpg") for name in names]
    assert sort_image_paths(reversed(paths)) == paths


@pytest.mark.parametrize(
    "names",
    [
        ["f1", "F2", "f10"],
        ["1700000000", "1700000000.1", "1700000000.201", "1700000000.3", "1700000001.05", "1700000001.1"],
        ["1700000000.15", "1700000000.2"],
        ["t0,5", "t0,75", "t0,9", "t1,25", "t10,0"],
        ["12.00.01Z", "12.00.01.25Z", "12.00.01.5Z", "12.00.02Z"],
        ["1700000000.33", "1700000000.66", "1700000000.100", "1700000001.0"],  # unpadded milliseconds
        ["cam1.9", "cam1.10", "cam1.11", "cam2.1"],
        ["cam1.9", "cam1.11"],
        ["10.0.0.5_9", "10.0.0.5_10"],
        ["1700000000_9", "1700000000_10"],
    ],
)
def test_sort_image_paths_with_numbers_gives_time_order(names):
    assert_order_is_restored(names)


@pytest.mark.parametrize(
    "name_format",
    [
        "%Y%m%d%H%M%S",
        "%Y-%m-%dT%H-%M-%S.%fZ",
        "%d-%m-%Y_%H-%M-%S",
        "%d.%m.%Y %H.%M.%S",
        "%m-%d-%Y %I-%M-%S %p",
        "Image %Y-%m-%d at %I.%M.%S %p",
        "%d %b %Y %H%M%S",
        "%B %d, %Y %H%M%S",
        "%Y-%b-%d_%H%M%S",
    ],
)
@pytest.mark.parametrize("start", [datetime(2026, 12, 31, 9), datetime(2027, 3, 31, 9), datetime(2027, 2, 3, 9)])
def test_sort_image_paths_with_dates_gives_time_order(name_format, start):
    assert_order_is_restored([(start + timedelta(minutes=50 * index)).strftime(name_format) for index in range(40)])


@given(st.sets(st.integers(0, 5000)))
def test_sort_image_paths_with_float_unix_times_gives_time_order(offsets_ms):
    assert_order_is_restored([1700000000 + offset_ms / 1000 for offset_ms in sorted(offsets_ms)])


@given(st.sets(st.lists(st.sampled_from(["0", "13", "2027", "5", ".", ",", "-", " pm", "may", "\u0663"])).map("".join)))
def test_sort_image_paths_with_arbitrary_names_gives_permutation(names):
    paths = [Path(f"{name}.jpg") for name in names]
    assert sorted(sort_image_paths(paths)) == sorted(paths)
