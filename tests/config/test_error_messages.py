"""A change in tomllib's or msgspec's wording may lose a hint, but must not raise or lose the message."""

import pytest

from edge_reid.config.error_messages import describe_syntax_error, describe_validation_error
from edge_reid.node.settings import NodeSettings


@pytest.mark.parametrize("message", ["new wording", "new wording at line 0", "new wording at line 99"])
def test_unrecognised_syntax_error_is_returned_unchanged(message):
    assert describe_syntax_error(message, "a = 1\nb = 2\n") == message


def test_syntax_error_gets_the_hint_for_its_own_line():
    assert describe_syntax_error("at line 2", "a = True\nb = 1,5\nc = True").endswith("with no comma")


@pytest.mark.parametrize("message", ["new wording", "Invalid enum value 'x'", "new wording for `$.absent[...]`"])
def test_unrecognised_validation_error_is_returned_unchanged(message):
    assert describe_validation_error(message, NodeSettings, {}, dict) == message


def test_unrecognised_validation_error_keeps_its_key_path():
    description = describe_validation_error("new wording - at `$.broker.port`", NodeSettings, {}, dict)
    assert description == "new wording at `broker.port`"
