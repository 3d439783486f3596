import json

import pytest

from edge_reid.engines.platforms import detect_platforms, list_platforms
from tests.helpers.cli import run_cli
from tests.helpers.fake_platforms import DEVICE_TREE_COMPATIBLE, fake_platform, make_usb_device_files


@pytest.mark.parametrize("board", DEVICE_TREE_COMPATIBLE)
def test_detect_platforms_matches_only_the_board_itself(board, monkeypatch, tmp_path):
    fake_platform(monkeypatch, tmp_path, board)
    assert [platform.name for platform in detect_platforms() if platform.name not in ("cpu", "intel-cpu")] == [board]


@pytest.mark.parametrize(
    ("files", "expected_name"),
    [
        (make_usb_device_files("03e7", "2485"), "intel-ncs2"),
        (make_usb_device_files("03e7", "f63b"), "intel-ncs2"),
        (make_usb_device_files("1a6e", "089a"), "coral-usb"),
        (make_usb_device_files("18d1", "9302"), "coral-usb"),
        ({"sys/bus/pci/drivers/i915/0000:00:02.0": ""}, "intel-gpu"),
        ({"sys/bus/pci/drivers/intel_vpu/0000:00:0b.0": ""}, "intel-npu"),
    ],
)
def test_detect_platforms_lists_accelerator_first_and_cpu_last(files, expected_name, monkeypatch, tmp_path):
    fake_platform(monkeypatch, tmp_path, files=files)
    detected = detect_platforms()
    assert detected[0].name == expected_name
    assert detected[-1].name == "cpu"


def test_platforms_command_json_lists_every_profile():
    rows = json.loads(run_cli("platforms", "--json").stdout)["platforms"]
    assert [row["name"] for row in rows] == [platform.name for platform in list_platforms()]
    assert next(row for row in rows if row["name"] == "cpu")["ready"]


def test_platforms_command_table_lists_every_profile():
    table = run_cli("platforms").stdout
    assert [platform.name for platform in list_platforms() if platform.name not in table] == []
