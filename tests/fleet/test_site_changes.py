"""Configuration never changes or ignores anything silently."""

import re
import time
from contextlib import closing

import pytest

from edge_reid.central.db import tables
from edge_reid.central.db.store import Store
from edge_reid.central.settings import load_settings
from edge_reid.config import read_toml
from edge_reid.errors import ConfigurationError, EdgeReidError, FileUnavailableError
from edge_reid.node.settings import CAMERA_CONFIG_NAME, NodeSettings

SITE_CSV = "camera,queue,role,source\ndoor,security,entrance,0\ndesk2,security,exit,0\n"


@pytest.fixture
def enrol_csv(run_command, tmp_path):
    """A function that enrols the text of a CSV file. SITE_CSV has been enrolled."""

    def enrol_csv(text):
        (tmp_path / "cameras.csv").write_text(text)
        return run_command("enrol", "--csv", tmp_path / "cameras.csv")

    enrol_csv(SITE_CSV)
    return enrol_csv


def read_setup_page(directory, camera):
    return read_toml(directory / "fleet/cameras" / camera / CAMERA_CONFIG_NAME, NodeSettings).setup


def test_second_role_adds_to_first(enrol_csv, run_command, tmp_path):
    assert "added as an entrance of gates" in run_command("enrol", "desk2", "--entrance-of", "gates")
    assert load_settings(tmp_path / "matcher.toml").queues["security"].exits == ["desk2"]


def test_leave_option_prints_removed_role(enrol_csv, run_command):
    output = run_command("enrol", "desk2", "--leave", "security")
    assert "removed as an exit of security" in output
    assert "queue security is not matched" in output


def test_csv_prints_changed_roles_and_omitted_cameras(enrol_csv):
    output = enrol_csv("camera,queue,role,source\ndoor,gates,entrance,0\n")
    assert "removed as an entrance of security" in output
    assert "desk2 is enrolled but is not in" in output


@pytest.mark.parametrize("column", ["lines", "Line (px)"])
def test_csv_with_misspelt_column_raises(enrol_csv, column):
    with pytest.raises(EdgeReidError, match="call it `line`"):
        enrol_csv(SITE_CSV.replace("source", f"source,{column}"))


def test_csv_with_unrelated_column_logs_it(enrol_csv, caplog):
    enrol_csv(SITE_CSV.replace("source", "source,notes"))
    assert "'notes' is unknown" in caplog.text


@pytest.mark.parametrize(
    "text, expected_name",
    [
        ("[queues.Security]", "security"),
        ("[queues.secruity]", "security"),
        ('[queues.security]\nexits = ["Desk2"]', "desk2"),
    ],
)
def test_misspelt_name_in_matcher_file_raises_with_near_match(enrol_csv, tmp_path, text, expected_name):
    (tmp_path / "matcher.toml").write_text(text)
    with pytest.raises(ConfigurationError, match=f"did you mean {expected_name}"):
        load_settings(tmp_path / "matcher.toml")


def test_camera_that_is_listed_before_enrolment_is_reported(enrol_csv, run_command, tmp_path):
    (tmp_path / "matcher.toml").write_text('[queues.security]\nexits = ["desk3"]')
    assert "camera desk3 is in the matcher's file but is not enrolled" in run_command("enrol")


def test_line_outside_reported_image_raises(enrol_csv, run_command, tmp_path):
    with closing(Store(tmp_path / "edge-reid.db")) as store, store.transaction():
        row = {"camera": "door", "online": True, "heard_s": 0, "frame_size": (640, 480)}
        store.writes.buffer_upsert(tables.cameras, row)
    with pytest.raises(EdgeReidError, match="outside the image: camera door is 640x480"):
        run_command("camera", "door", "--line", "700,0,700,480")


def test_camera_command_shows_reversed_line(enrol_csv, run_command, tmp_path):
    with closing(Store(tmp_path / "edge-reid.db")) as store, store.transaction():
        store.writes.buffer_upsert(tables.cameras, {"camera": "door", "online": True, "heard_s": time.time()})
        fault = {"id": "1", "camera": "door", "cause": "line_reversed", "began_s": 0, "confirmed_s": 0}
        store.connection.execute(tables.counting_faults.insert(), fault)
    assert "Its line appears to be reversed" in run_command("camera", "door")


def test_bridge_added_to_broker_config_moves_to_include_directory(run_command, tmp_path):
    bridge_text = "connection office\naddress 127.0.0.1:1\ntopic edge-reid/queues/# out\n"
    config_path = tmp_path / "fleet/mosquitto.conf"
    config_path.write_text(config_path.read_text() + bridge_text)
    assert "moved the 3 lines" in run_command("enrol")
    assert "Note" not in run_command("enrol")
    assert [path.read_text() for path in (tmp_path / "fleet/mosquitto.d").iterdir()] == [bridge_text]


def test_damaged_registry_is_read_from_its_copy(enrol_csv, tmp_path):
    registry_path = tmp_path / "fleet/register.json"
    registry_path.write_text(registry_path.read_text().replace("exit_of", "exit_og"))
    assert list(load_settings(tmp_path / "matcher.toml").queues) == ["security"]


def test_damaged_registry_without_copy_is_not_a_configuration_error(enrol_csv, tmp_path):
    for path in (tmp_path / "fleet").glob("register*.json"):
        path.write_bytes(b"\0")
    with pytest.raises(FileUnavailableError, match="damaged"):
        load_settings(tmp_path / "matcher.toml")


def test_new_address_keeps_setup_token(enrol_csv, run_command, tmp_path):
    token = read_setup_page(tmp_path, "door").token
    assert "changed its address from door.local" in run_command("enrol", "door", "--address", "192.0.2.7")
    assert read_setup_page(tmp_path, "door").token == token


def test_similar_names_get_distinct_hosts(run_command, tmp_path):
    for name in "lane_1", "lane-1":
        run_command("enrol", name, "--source", "0")
    assert read_setup_page(tmp_path, "lane_1").host != read_setup_page(tmp_path, "lane-1").host


def test_removed_camera_leaves_label_page(enrol_csv, run_command, tmp_path):
    run_command("revoke", "desk2", "--remove")
    assert "desk2" not in (tmp_path / "fleet/cameras/labels.html").read_text()


def test_label_of_longest_name_is_legible(run_command, tmp_path):
    name = "x" * 64
    run_command("enrol", name, "--source", "0")
    label = (tmp_path / "fleet/cameras" / name / "label.svg").read_text()
    assert min(map(float, re.findall('font-size="([0-9.]+)"', label))) >= 2.5
