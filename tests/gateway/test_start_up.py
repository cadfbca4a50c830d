"""What keeps the gateway from starting is said in a sentence."""

from pathlib import Path

import pytest

from sliceway.api.errors import InputError
from sliceway.devcluster import pki
from sliceway.gateway import settings


def reached_at(listen, address=None):
    place = settings.host_and_port(listen)
    chosen = settings.GatewaySettings(Path(), Path(), place, address, None, 1, 1, 1, 1)
    return chosen.address_for_pods()


@pytest.mark.parametrize(
    ("read", "complaint"),
    [
        (lambda: reached_at("8265"), "--listen must be HOST:PORT"),
        (lambda: reached_at("0.0.0.0:8265"), "give their URL with --address"),
        (lambda: reached_at("0.0.0.0:8265", "gateway:8265"), "--address must be a URL"),
        (lambda: settings.size("--max-upload", "100MB"), "--max-upload must be a size"),
        (lambda: settings.total_size("1Gi", 2 << 30), "less than --max-stored"),
        (lambda: settings.tls(Path("tls.crt"), None, None), "needs both"),
    ],
)
def test_a_bad_flag_is_named(read, complaint):
    with pytest.raises(InputError, match=complaint):
        read()


def test_pods_are_sent_to_the_listening_address_by_default():
    assert reached_at("[::1]:8265") == "http://[::1]:8265"


def test_a_key_in_the_certificates_file_never_goes_into_jobs(tmp_path):
    pki.generate(folder := tmp_path / "pki")
    certificate = (folder / "server.crt").read_text()
    (both := tmp_path / "both.pem").write_text((folder / "server.key").read_text() + certificate)

    assert settings.tls(both, both, None).trusted() == certificate
