"""The keys and certificates of one dev cluster."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_Issuer = tuple[x509.Name, ec.EllipticCurvePrivateKey]


def generate(folder: Path) -> None:
    """Writes NAME.crt and NAME.key for each identity."""
    folder.mkdir(mode=0o700)
    authority = _issue(folder / "ca", "CN=sliceway-dev", None)
    _issue(folder / "server", "CN=localhost", authority)
    _issue(folder / "admin", "CN=admin,O=system:masters", authority)
    _issue(folder / "service-accounts", "CN=service-accounts", authority)
    # An authority of its own, so that no client of the API server is also a client of the kubelets.
    kubelet_authority = _issue(folder / "kubelet-ca", "CN=sliceway-dev-kubelets", None)
    _issue(folder / "kubelet-client", "CN=kube-apiserver,O=system:masters", kubelet_authority)


def _issue(stem: Path, subject: str, issuer: _Issuer | None) -> _Issuer:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(subject)
    issuer_name, issuer_key = issuer or (name, key)
    now = datetime.now(UTC)
    loopback = [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(issuer_name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(loopback), critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    stem.with_suffix(".crt").write_bytes(certificate.public_bytes(pem))
    stem.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )
    return name, key
