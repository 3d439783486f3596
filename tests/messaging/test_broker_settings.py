"""The `[broker]` table."""

import pytest

from edge_reid.messaging.broker_settings import BrokerSettings


@pytest.mark.parametrize(
    "host, expected", [("127.0.0.1", False), ("localhost", False), ("::1", False), ("server", True)]
)
def test_uses_tls_unless_host_is_loopback(host, expected):
    assert BrokerSettings(host, username="a", password_file="b").uses_tls is expected
