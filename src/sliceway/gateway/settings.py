"""The gateway's flags, checked."""

import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError, quoted
from sliceway.api.quantities import parse_quantity

# By default the uploads may take this many namespaces' shares, which fits the shipped volume of 20Gi.
DEFAULT_SHARES = 8


@dataclass(frozen=True, slots=True)
class Tls:
    """The files for serving TLS."""

    certificate: Path
    key: Path
    authority: Path  # what pods are told to trust

    def load_into(self, context: ssl.SSLContext) -> None:
        try:
            # Try a scratch context first: a failed load would leave the one in use without a key.
            for each in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), context):
                each.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise InputError(f"cannot serve TLS with {self.certificate} and {self.key}: {error}") from None

    def trusted(self) -> str:
        """Returns the PEM that is copied into jobs: only certificates, since the file may hold the key."""
        try:
            text = self.authority.read_text(errors="replace")
        except OSError as error:
            raise InputError(f"{self.authority}: {error.strerror}") from None
        found = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text)
        if not found:
            raise InputError(f"{self.authority} holds no certificate in PEM")
        return "\n".join(found) + "\n"


@dataclass(frozen=True, slots=True)
class GatewaySettings:
    """The parsed flags. Sizes are in bytes, and durations in seconds."""

    template: Path
    uploads: Path
    listen: tuple[str, int]
    address: str | None
    tls: Tls | None
    max_upload: int
    max_stored: int  # for one namespace
    max_total: int
    keep_uploads: float

    def address_for_pods(self) -> str:
        host, port = self.listen
        if self.address is None:
            if host in ("0.0.0.0", "::"):
                raise InputError(f"pods cannot fetch uploads from {host}; give their URL with --address")
            return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        if not re.fullmatch(r"https?://[^\s/?#]+(/[^\s?#]*)?", self.address):
            raise InputError(f"--address must be a URL such as http://HOST:8265, not {quoted(self.address)}")
        return self.address.rstrip("/")


def host_and_port(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})", text)
    if found is None or not 0 < int(found[2]) < 65536:
        raise InputError(f"--listen must be HOST:PORT, such as 127.0.0.1:8265, not {quoted(text)}")
    return found[1], int(found[2])


def tls(certificate: Path | None, key: Path | None, authority: Path | None) -> Tls | None:
    if certificate and key:
        return Tls(certificate, key, authority or certificate)
    if certificate or key or authority:
        raise InputError("TLS needs both --tls-cert and --tls-key")
    return None


def size(flag: str, text: str) -> int:
    try:
        count = parse_quantity(text) // 1000
    except InputError:
        count = 0
    if count < 1:
        raise InputError(f"{flag} must be a size in bytes, such as 100Mi or 2Gi, not {quoted(text)}")
    return count


def total_size(text: str | None, max_stored: int) -> int:
    """Parses --max-total, which must leave room for at least one namespace's uploads."""
    total = DEFAULT_SHARES * max_stored if text is None else size("--max-total", text)
    if total < max_stored:
        raise InputError(f"--max-total ({text}) is less than --max-stored; raise one or lower the other")
    return total


def duration(flag: str, text: str) -> float:
    try:
        return parse_duration(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
