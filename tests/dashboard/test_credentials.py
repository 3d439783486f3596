"""Stored passwords, and the `login`, `token` and `access` commands."""

from contextlib import closing

import pytest
from typer.testing import CliRunner

from edge_reid.central.db import dashboard_tables
from edge_reid.cli.main import app
from edge_reid.dashboard import credentials
from edge_reid.errors import EdgeReidError
from edge_reid.operations.context import OperationsContext
from edge_reid.provisioning import paths
from tests.dashboard.helpers import upsert_row, write_matcher_config

PASSWORD = "correct horse"
RELEASE_0_4_0_DIGEST = (
    "05ae717fc962bd93632211b8791cb594:"
    "4966c35ebb5ec9ec92f0601e1907019b2e358a6bbc505a129026e9ea784743b3"
    "7eaf56611490d7f65cc81b7edbc7cfaa82f81052d1d4ec3c912296f2c91f7fca"
)


@pytest.fixture
def config_arguments(tmp_path):
    return "--config", write_matcher_config(tmp_path)


def test_create_session_accepts_digest_of_earlier_release(tmp_path):
    with closing(OperationsContext(write_matcher_config(tmp_path))) as context:
        row = {"digest": RELEASE_0_4_0_DIGEST, "name": "ana", "kind": "login", "created_s": 0}
        upsert_row(context, dashboard_tables.credentials, **row)
        assert credentials.create_session(context.engine, "ana", PASSWORD)


def test_access_lists_credentials_until_revoked(invoke_command, config_arguments):
    invoke_command("login", "ana", *config_arguments, input=f"{PASSWORD}\n")
    invoke_command("token", "hall", "--sign", *config_arguments)
    lines = invoke_command("access", *config_arguments).splitlines()
    assert [line.split()[1:] for line in lines] == [["login", "ana"], ["sign", "hall"]]

    assert "ana" not in invoke_command("access", "--revoke", "ana", *config_arguments)
    with pytest.raises(EdgeReidError, match="no login or token"):
        invoke_command("access", "--revoke", "ana", *config_arguments)


def test_login_with_name_of_token_is_rejected(invoke_command, config_arguments):
    invoke_command("token", "hall", "--sign", *config_arguments)
    with pytest.raises(EdgeReidError, match="already names a sign token"):
        invoke_command("login", "hall", *config_arguments, input=f"{PASSWORD}\n")


def test_access_without_installed_config_requires_option(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "MATCHER_CONFIG_FILE", tmp_path / "etc/matcher.toml")
    result = CliRunner().invoke(app, ["access"])
    assert result.exit_code == 2
    assert "--config" in result.output


def test_access_on_installed_server_uses_default_config(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "MATCHER_CONFIG_FILE", write_matcher_config(tmp_path))
    assert CliRunner().invoke(app, ["access"]).output == "There are no logins or tokens\n"
