import pytest

from edge_reid import EdgeReidError, open_source


@pytest.mark.parametrize(
    "address, expected_message",
    [
        ("simulated:roof", "entrance or"),
        ("simulated:exit?people=0", "people must be"),
        ("simulated:exit?x=1", "`x`"),
    ],
)
def test_open_source_with_invalid_simulated_address_reports_cause(address, expected_message):
    with pytest.raises(EdgeReidError, match=expected_message):
        open_source(address)
