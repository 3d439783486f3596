"""Reloading of the dashboard's certificate."""

from datetime import datetime, timedelta

import pytest
import trustme

from edge_reid.dashboard.web.tls import ServerCertificate
from edge_reid.errors import EdgeReidError


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def pem_path(authority, tmp_path):
    """A file with a certificate that expires in five days, and its key."""
    path = tmp_path / "site.pem"
    issued = authority.issue_cert("127.0.0.1", not_after=datetime.now() + timedelta(5))
    issued.private_key_and_cert_chain_pem.write_to_path(path)
    return path


def test_certificate_near_expiry_logs_warning(pem_path, caplog):
    certificate = ServerCertificate(pem_path, None)
    assert certificate.expiry_warning
    assert "renew it" in caplog.text


def test_reload_after_rejecting_file_without_key_loads_renewal(authority, pem_path):
    certificate = ServerCertificate(pem_path, None)
    authority.cert_pem.write_to_path(pem_path)
    with pytest.raises(EdgeReidError, match="its unencrypted key"):
        certificate.reload_if_changed()

    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem_path)
    certificate.reload_if_changed()
    assert certificate.expiry_warning is None
