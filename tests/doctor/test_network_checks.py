import pytest
import trustme

from benchmarks.support.servers import run_mosquitto
from edge_reid.doctor import network_checks
from edge_reid.utils.ports import find_free_port
from tests.helpers.doctor_results import run_network_checks, write_node_config

VALID_BROKER = "port = {tls_port}\nca_file = 'ca.pem'\n"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Runs Mosquitto with a TLS and a plain listener. Yields the directory of its certificates, and the ports."""
    directory = tmp_path_factory.mktemp("broker")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "broker.pem")
    trustme.CA().cert_pem.write_to_path(directory / "other.pem")
    (directory / "password").write_text("wrong")
    (directory / "users").touch()
    ports = {"tls_port": find_free_port(), "plain_port": find_free_port()}
    mosquitto_config = (
        "per_listener_settings false\ncertfile broker.pem\nkeyfile broker.pem\npassword_file users\n"
        f"allow_anonymous true\nlistener {ports['plain_port']} 127.0.0.1\n"
    )
    with run_mosquitto(directory, ports["tls_port"], mosquitto_config):
        yield directory, ports


@pytest.mark.parametrize(
    ("broker_toml", "failed_check", "expected_fix"),
    [
        (VALID_BROKER, "matcher", "edge-reid-matcher"),
        ("port = {closed_port}\nca_file = 'ca.pem'", "broker", "restart edge-reid-broker"),
        ("port = {plain_port}\nca_file = 'ca.pem'", "broker", "does not use TLS"),
        ("port = {tls_port}\nca_file = 'other.pem'", "broker", "from another site"),
        (VALID_BROKER + "host = 'localhost'", "broker", "does not name localhost"),
        (VALID_BROKER + "username = 'door'\npassword_file = 'password'", "credentials", "check username"),
        (VALID_BROKER + "expires = 2001-01-01T00:00:00Z", "credentials", "if the date is really"),
    ],
    ids=["no-matcher", "closed-port", "plain-port", "other-authority", "other-name", "wrong-password", "expired"],
)
def test_network_probe_identifies_fault(broker, monkeypatch, broker_toml, failed_check, expected_fix):
    monkeypatch.setattr(network_checks, "REPLY_TIMEOUT_S", 0)
    directory, ports = broker
    broker_toml = broker_toml.format(**ports, closed_port=find_free_port())
    results = run_network_checks(write_node_config(directory, f"source = 0\n[broker]\n{broker_toml}"))
    assert [name for name, result in results.items() if result.status == "failed"] == [failed_check]
    assert expected_fix in results[failed_check].fix
