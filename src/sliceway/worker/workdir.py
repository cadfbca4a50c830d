"""Unpacks a job's code, as an init container: `python -m sliceway.worker.workdir PIECES DIGEST DEST`."""

import hashlib
import io
import os
import sys
import tarfile
import time
from pathlib import Path


def unpack(pieces: Path, digest: str, dest: Path) -> None:
    archive = b"".join(each.read_bytes() for each in sorted(pieces.glob("[0-9]*")))
    if not hashlib.sha256(archive).hexdigest().startswith(digest):
        raise ValueError("its Secrets do not hold what was uploaded; submit the folder again")
    now = int(time.time())

    def for_any_user(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo:
        """The workers may run as another user than this container, and may write beside their code."""
        mode = 0o777 if member.mode & 0o100 else 0o666
        return tarfile.tar_filter(member, path).replace(mode=mode, mtime=now)

    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(dest, filter=for_any_user)


def main(pieces: str, digest: str, dest: str) -> None:
    os.umask(0)
    try:
        unpack(Path(pieces), digest, Path(dest))
    except (OSError, ValueError, tarfile.TarError) as error:
        sys.exit(f"sliceway: cannot unpack the job's code: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
