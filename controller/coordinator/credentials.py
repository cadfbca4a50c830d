"""The coordinator's certificate, and the tokens by which it knows agents.

The first leader makes both keys and keeps them in a Secret, so no certificate manager is needed and
agents trust every later leader.
"""

import base64
import hashlib
import hmac
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sliceway.api.errors import SlicewayError
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client
from sliceway.worker.protocol import SERVER_NAME

SECRET = "sliceway-coordinator"
# A pod trusts this one certificate for as long as it lives, so expiry would only cut off running jobs.
VALIDITY = timedelta(days=20 * 365)


@dataclass(frozen=True, slots=True)
class CoordinatorCredentials:
    certificate: bytes
    key: bytes
    token_key: bytes

    def token(self, job_uid: str, pod: str) -> str:
        digest = hmac.digest(self.token_key, f"{job_uid}/{pod}".encode(), hashlib.sha256)
        return base64.urlsafe_b64encode(digest[:24]).decode()

    def peer_secret(self, job_uid: str) -> str:
        """What one job's agents prove to each other. No pod can have this name, so it is no pod's token."""
        return self.token(job_uid, "/peers")

    def accepts(self, job_uid: str, pod: str, token: str) -> bool:
        return "/" not in pod and hmac.compare_digest(self.token(job_uid, pod).encode(), token.encode())


def generate() -> CoordinatorCredentials:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + VALIDITY)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return CoordinatorCredentials(certificate.public_bytes(pem), private, secrets.token_bytes(32))


async def load_or_create(client: Client, namespace: str) -> CoordinatorCredentials:
    try:
        secret = await client.get(paths.secrets(namespace, SECRET))
    except ApiError as error:
        if error.status != 404:
            raise
        new = generate()
        data = {"tls.crt": new.certificate, "tls.key": new.key, "token.key": new.token_key}
        secret = await client.create(paths.secrets(namespace), {"metadata": {"name": SECRET}, "data": data})
    try:
        return CoordinatorCredentials(
            *(base64.b64decode(secret["data"][key]) for key in ("tls.crt", "tls.key", "token.key"))
        )
    except KeyError as error:
        raise SlicewayError(
            f"the Secret {namespace}/{SECRET} lacks {error}; delete it to get a new one"
        ) from None
