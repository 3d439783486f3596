"""A new fleet for each test."""

import pytest
from typer.testing import CliRunner

from edge_reid.cli.main import app
from edge_reid.utils.ports import find_free_port


@pytest.fixture
def run_command(tmp_path):
    """A function that runs a command on a new fleet in `tmp_path`, and returns its output."""

    def run_command(*arguments):
        full_arguments = [*map(str, arguments), "--config", str(tmp_path / "matcher.toml")]
        result = CliRunner().invoke(app, full_arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    run_command("enrol", "--host", "127.0.0.1", "--port", find_free_port())
    return run_command
