"""Validation of the configuration keys for the dashboard, alerts, signs and retention."""

import pytest

from edge_reid.central.settings import load_settings
from edge_reid.errors import EdgeReidError
from tests.dashboard.helpers import write_matcher_config
from tests.test_docs import list_code_blocks


@pytest.mark.parametrize(
    "keys, expected_error",
    [
        ('dashboard.host = "0.0.0.0"', "only under TLS"),
        ('alerts.webhook = "example"', "http"),
        ("keep_days = 0", "keep_days is 0"),
        ('sign.about = "Soon"', "{minutes}"),
    ],
)
def test_load_settings_invalid_key_reports_cause(tmp_path, keys, expected_error):
    with pytest.raises(EdgeReidError, match=expected_error):
        load_settings(write_matcher_config(tmp_path, keys))


def test_load_settings_accepts_documented_example(tmp_path):
    config_path = tmp_path / "matcher.toml"
    config_path.write_text(list_code_blocks("operating.md", "toml")[0])
    assert load_settings(config_path).queues["security"].title == "Security, hall B"
