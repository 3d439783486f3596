"""A site's private certificate authority.

An *identity* is a PEM private key followed by its certificate. Every certificate is valid from 1970, and those that a
node verifies never expire, so a wrong clock on an edge device does not prevent it from connecting.
"""

import ipaddress
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edge_reid.central.registry import Credential

MATCHER_USER = "matcher"  # cannot collide with a member's user name, which always contains a dot
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NO_EXPIRY = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # as defined by RFC 5280
_PEM = serialization.Encoding.PEM
_MAX_COMMON_NAME_LENGTH = 64
_MAX_USER_PREFIX_LENGTH = 48  # leaves room in the common name for a random suffix


class CertificateAuthority:
    """Issues certificates with the authority's `identity`. Raises ValueError or TypeError if that is invalid."""

    def __init__(self, identity: str) -> None:
        private_key = serialization.load_pem_private_key(identity.encode(), None)
        if not isinstance(private_key, ec.EllipticCurvePrivateKey):
            raise ValueError(f"expected an elliptic-curve private key, got {type(private_key).__name__}")
        self._private_key = private_key
        self._certificate = x509.load_pem_x509_certificate(identity.encode())

    @property
    def certificate_pem(self) -> str:
        """The authority's public certificate."""
        return self._certificate.public_bytes(_PEM).decode()

    def issue_broker_identity(self, hosts: Sequence[str]) -> str:
        """Return a server identity that is valid for `hosts`."""
        key = _generate_key()
        builder = _start_certificate(key, _make_name("broker"), self._certificate.subject, self._private_key)
        return _encode_identity(key, _add_server_extensions(builder, hosts).sign(self._private_key, hashes.SHA256()))

    def issue_matcher_identity(self) -> str:
        """Return the client identity that all matchers share."""
        identity, _ = self._issue_client_identity(MATCHER_USER, _NO_EXPIRY)
        return identity

    def issue_member_identity(self, name: str, validity_days: int) -> tuple[str, Credential]:
        """Return a client identity for a camera or reader, and its entry for the registry.

        Each certificate has a unique user name, so that the access list can cut off a replaced device at once.
        """
        expires = datetime.now(UTC).replace(microsecond=0) + timedelta(days=validity_days)
        return self._issue_client_identity(f"{name[:_MAX_USER_PREFIX_LENGTH]}.{uuid.uuid4().hex[:12]}", expires)

    def build_revocation_list(self, serials: Sequence[str]) -> str:
        """Return a PEM certificate revocation list for the hexadecimal `serials`."""
        entries = [
            x509.RevokedCertificateBuilder().serial_number(int(serial, 16)).revocation_date(_EPOCH).build()
            for serial in serials
        ]
        # A broker that has loaded several lists uses the latest, so the date must increase with the list's length.
        issued = _EPOCH + timedelta(seconds=len(serials))
        builder = x509.CertificateRevocationListBuilder(self._certificate.subject, issued, _NO_EXPIRY, [], entries)
        return builder.sign(self._private_key, hashes.SHA256()).public_bytes(_PEM).decode()

    def _issue_client_identity(self, user: str, expires: datetime) -> tuple[str, Credential]:
        key = _generate_key()
        builder = _start_certificate(key, _make_name(user), self._certificate.subject, self._private_key, expires)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        certificate = builder.sign(self._private_key, hashes.SHA256())
        return _encode_identity(key, certificate), Credential(user, f"{certificate.serial_number:x}", expires)


def create_authority_identity() -> str:
    """Return the self-signed identity of a new authority."""
    key = _generate_key()
    name = _make_name(f"edge-reid site {uuid.uuid4().hex[:8]}")
    builder = _start_certificate(key, name, name, key, is_authority=True)
    return _encode_identity(key, builder.sign(key, hashes.SHA256()))


def create_setup_page_identity(host: str) -> str:
    """Return a server identity for `host`. It is self-signed, so a stolen device cannot impersonate the broker."""
    key = _generate_key()
    name = _make_name(host[:_MAX_COMMON_NAME_LENGTH])
    builder = _add_server_extensions(_start_certificate(key, name, name, key), [host])
    return _encode_identity(key, builder.sign(key, hashes.SHA256()))


def _generate_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _make_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _start_certificate(
    subject_key: ec.EllipticCurvePrivateKey,
    subject: x509.Name,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    expires: datetime = _NO_EXPIRY,
    is_authority: bool = False,
) -> x509.CertificateBuilder:
    """Return a builder with the extensions that every certificate has."""
    public_key = subject_key.public_key()
    key_usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(issuer, subject, public_key, x509.random_serial_number(), _EPOCH, expires)
        .add_extension(x509.BasicConstraints(is_authority, path_length=0 if is_authority else None), critical=True)
        .add_extension(key_usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )


def _add_server_extensions(builder: x509.CertificateBuilder, hosts: Sequence[str]) -> x509.CertificateBuilder:
    names: list[x509.GeneralName] = []
    for host in dict.fromkeys(hosts):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            names.append(x509.DNSName(host.encode("idna").decode()))
    builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    return builder.add_extension(x509.SubjectAlternativeName(names), critical=False)


def _encode_identity(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> str:
    key_pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (key_pem + certificate.public_bytes(_PEM)).decode()
