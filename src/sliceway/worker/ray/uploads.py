"""Fetches a job's uploads from the gateway. Only the head does; Ray passes them on to the other hosts."""

import http.client
import json
import shutil
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from sliceway.worker.protocol.ray import RayError

# Long enough for the gateway to be moved to another node, volume and all.
PATIENCE_SECONDS = 600.0


def fetch(described: str, folder: Path, pause: Callable[[float], None]) -> dict[str, str]:
    """Returns the file for each of Ray's URIs. `described` is the value of ENV_UPLOADS."""
    uploads = json.loads(described)
    tls = ssl.create_default_context()
    if authority := uploads.get("authority"):
        tls.load_verify_locations(cadata=authority)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # it may be the gateway's own certificate
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # An image's https_proxy is meant for the internet.
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    files = {}
    for number, (uri, url) in enumerate(uploads["urls"].items()):
        files[uri] = str(file := folder / f"upload-{number}")
        _download_patiently(opener, uri, url, file, pause)
    return files


def _download_patiently(
    opener: urllib.request.OpenerDirector, uri: str, url: str, file: Path, pause: Callable[[float], None]
) -> None:
    # The rest of the URL is a secret.
    failure = f"cannot fetch {uri} from the gateway at {'/'.join(url.split('/')[:3])}"
    deadline, reported = time.monotonic() + PATIENCE_SECONDS, False
    while True:
        try:
            with opener.open(url, timeout=30) as reply, file.open("wb") as target:
                shutil.copyfileobj(reply, target)
                if reply.length:
                    raise http.client.HTTPException("the connection closed early")
            return
        except urllib.error.HTTPError as error:
            if error.code < 500:
                raise RayError(f"{failure}: {error.read(500).decode(errors='replace')}") from None
            cause: object = error
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError) or time.monotonic() > deadline:
            raise RayError(f"{failure}: {cause}")
        if not reported:
            print(f"sliceway: {failure}: {cause}; trying again", flush=True)
            reported = True
        pause(1.0)
