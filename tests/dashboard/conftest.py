"""Fixtures for the dashboard's tests."""

import pytest
from typer.testing import CliRunner

from edge_reid.cli.main import app


@pytest.fixture
def invoke_command(monkeypatch):
    """A function that runs an `edge-reid` command in this process and returns its standard output."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def invoke_command(*arguments, **invoke_options):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **invoke_options).stdout

    return invoke_command
