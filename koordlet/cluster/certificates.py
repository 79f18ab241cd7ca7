"""Issue our own certificate authority, and certificates for the servers and for kube-scheduler."""

import ipaddress
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Files = Mapping[str, bytes]  # PEM: ca.crt and ca.key, tls.* for the servers, client.*
_Pair = tuple[x509.Certificate, ec.EllipticCurvePrivateKey]

_CA_LIFE = timedelta(days=3650)
_LEAF_LIFE = timedelta(days=365)
_RENEWED_BEFORE = timedelta(days=120)
_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM
_USES = {"tls": ExtendedKeyUsageOID.SERVER_AUTH, "client": ExtendedKeyUsageOID.CLIENT_AUTH}
_SIGNS_CERTIFICATES = x509.KeyUsage(True, False, False, False, False, True, True, False, False)


def renewed(old: Files, hosts: Sequence[str], now: datetime) -> dict[str, bytes]:
    """Return `old`, with what is missing, damaged, expiring or for other hosts issued again."""
    files = dict(old)
    if not (authority := _sound(old, "ca", now)):
        authority = _issue("koordlet", None, now, _CA_LIFE, [])
        files |= _as_files("ca", authority)
    for stem, use in _USES.items():
        pair = _sound(old, stem, now, authority[0])
        had = _names(pair[0]) if pair else []
        wanted = list(map(_general_name, hosts if stem == "tls" else ["kube-scheduler"]))
        if not set(wanted) <= set(had):  # keep the old names, which another replica may need
            names = x509.SubjectAlternativeName(dict.fromkeys([*wanted, *had]))
            made = _issue(stem, authority, now, _LEAF_LIFE, [names, x509.ExtendedKeyUsage([use])])
            files |= _as_files(stem, made)
    return files


def _sound(
    files: Files, stem: str, now: datetime, issuer: x509.Certificate | None = None
) -> _Pair | None:
    """Return a certificate and its key, if they match, verify and are not about to expire."""
    try:
        certificate = x509.load_pem_x509_certificate(files[f"{stem}.crt"])
        key = serialization.load_pem_private_key(files[f"{stem}.key"], None)
        certificate.verify_directly_issued_by(issuer or certificate)
    except (KeyError, ValueError, TypeError, InvalidSignature):
        return None
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key():
        return (
            (certificate, key) if now < certificate.not_valid_after_utc - _RENEWED_BEFORE else None
        )
    return None


def _names(certificate: x509.Certificate) -> list[x509.GeneralName]:
    values = (extension.value for extension in certificate.extensions)
    return [
        name for value in values if isinstance(value, x509.SubjectAlternativeName) for name in value
    ]


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _issue(
    name: str, issuer: _Pair | None, now: datetime, life: timedelta, more: list[x509.ExtensionType]
) -> _Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer = issuer[1] if issuer else key
    builder = x509.CertificateBuilder(
        issuer[0].subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
    )
    builder = builder.not_valid_before(now - _CLOCK_SKEW).not_valid_after(now + life)
    builder = builder.add_extension(x509.BasicConstraints(not issuer, None), critical=True)
    if not issuer:
        builder = builder.add_extension(_SIGNS_CERTIFICATES, critical=True)
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    signers = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    for extension in (key_id, signers, *more):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(signer, hashes.SHA256()), key


def _as_files(stem: str, pair: _Pair) -> dict[str, bytes]:
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return {
        f"{stem}.crt": pair[0].public_bytes(_PEM),
        f"{stem}.key": pair[1].private_bytes(_PEM, *plain),
    }
