import shutil
from types import SimpleNamespace

import pytest

from edge_reid.doctor.system_checks import check_disk, check_service
from edge_reid.provisioning import paths
from tests.helpers.fake_root_filesystem import write_script


@pytest.mark.parametrize(("free_mb", "expected_status"), [(10, "failed"), (200, "note"), (9000, "ok")])
def test_check_disk_status_follows_free_space(tmp_path, monkeypatch, free_mb, expected_status):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free_mb * 10**6))
    assert check_disk(tmp_path / "new/outbox.db").status == expected_status


@pytest.mark.parametrize(
    ("active_state", "sub_state", "expected_status"), [("active", "running", "ok"), ("failed", "failed", "failed")]
)
def test_check_service_status_follows_unit_state(tmp_path, monkeypatch, active_state, sub_state, expected_status):
    properties = f"StatusText=a=b\\nActiveState={active_state}\\nSubState={sub_state}\\n"
    write_script(tmp_path / "systemctl", f"printf '{properties}'")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert check_service(paths.NODE_CONFIG_FILE).status == expected_status
