"""Reading thermal zones."""

import pytest

from edge_reid.utils.temperature import read_temperature_c


def test_read_temperature_without_zones_returns_none(tmp_path):
    assert read_temperature_c(tmp_path) is None


def test_read_temperature_ignores_invalid_zones(tmp_path):
    millidegrees_by_type = {"CPU": "41500", "PMIC-Die": "100000", "CV0": "-256000", "GPU": ""}
    for index, (zone_type, millidegrees) in enumerate(millidegrees_by_type.items()):
        zone = tmp_path / f"thermal_zone{index}"
        zone.mkdir()
        (zone / "type").write_text(zone_type)
        (zone / "temp").write_text(millidegrees + "\n")
    assert read_temperature_c(tmp_path) == pytest.approx(41.5)
