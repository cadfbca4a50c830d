"""Listing and reading a local folder or a bucket. Nothing here writes, deletes or unpickles."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs"}
_LARGEST_READ = 1 << 20

# Clients whose last scan went well, by URL scheme. A scan takes its client out and puts it back only if
# it succeeds, so the scan after a failure looks for credentials again. That matters most for gcsfs,
# which stays anonymous for good if the metadata server was not ready when it first looked.
_clients: dict[str, Any] = {}


class NoDriver(Exception):
    """The agent cannot read this kind of URL at all."""


class Missing(Exception):
    """The folder or the bucket does not exist."""


class Storage(Protocol):
    def root_names(self, root: str) -> list[str]:
        """Lists the checkpoint folder itself. Raises Missing."""

    def names(self, path: str) -> list[str]:
        """Lists a folder inside it. Empty if that is a file or is gone."""

    def read(self, path: str) -> bytes: ...

    def succeeded(self) -> None:
        """Lets the next scan use the same connection and credentials."""

    def hint(self) -> str:
        """What to add to the message of an error."""


def open_storage(root: str) -> Storage:
    scheme, separator, _ = root.partition("://")
    if not separator:
        return _Files()
    if scheme not in _PACKAGES:
        raise NoDriver("only folders, gs:// and s3:// are supported")
    return _Bucket(scheme)


class _Files:
    def root_names(self, root: str) -> list[str]:
        try:
            return [entry.name for entry in Path(root).iterdir()]
        except FileNotFoundError:
            raise Missing("the folder does not exist") from None
        except NotADirectoryError:
            raise NotADirectoryError("it is a file, or is inside one") from None

    def names(self, path: str) -> list[str]:
        try:
            return [entry.name for entry in Path(path).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, path: str) -> bytes:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            return b""  # opening a named pipe would never return
        with Path(path).open("rb") as file:
            return file.read(_LARGEST_READ)

    def succeeded(self) -> None:
        pass

    def hint(self) -> str:
        return ""


class _Bucket:
    def __init__(self, scheme: str) -> None:
        self._scheme = scheme
        self._files = _clients.pop(scheme, None) or new_client(scheme)

    def root_names(self, root: str) -> list[str]:
        """A bucket has no folders, so a prefix with nothing under it is empty rather than missing."""
        names = self.names(root)
        if not names:
            self._require_bucket(root.partition("://")[2].partition("/")[0])
        return names

    def names(self, path: str) -> list[str]:
        try:
            entries = [entry.rstrip("/") for entry in self._files.ls(path, detail=False)]
        except FileNotFoundError:
            return []
        # Listing an object, or a folder's placeholder, gives that object itself.
        return [entry.rpartition("/")[2] for entry in entries if entry != path.partition("://")[2]]

    def read(self, path: str) -> bytes:
        return bytes(self._files.cat_file(path))

    def succeeded(self) -> None:
        _clients[self._scheme] = self._files

    def hint(self) -> str:
        method = getattr(getattr(self._files, "credentials", None), "method", None)
        return "no credentials were found, so the request was anonymous: " if method == "anon" else ""

    def _require_bucket(self, bucket: str) -> None:
        """Both drivers raise the same error for an empty prefix and for a missing bucket."""
        # A role may be limited to the prefix. The prefix was listed, so then the bucket exists.
        with suppress(PermissionError):
            try:
                if self._scheme == "s3":
                    self._files.call_s3("list_objects_v2", Bucket=bucket, MaxKeys=1)
                else:
                    self._files.call("GET", "b/{}/o", bucket, maxResults=1)
            except FileNotFoundError:
                raise Missing(f"the bucket {bucket} does not exist") from None
            except OSError as error:
                if not str(error).startswith("Forbidden"):  # gcsfs has no class for a 403
                    raise


def new_client(scheme: str) -> Any:
    # Listing needs neither gcsfs's probe of its surroundings nor its extra API and permission.
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
    os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    try:
        import fsspec

        return fsspec.filesystem(scheme, use_listings_cache=False, skip_instance_cache=True)
    except ImportError:
        raise NoDriver(f"{scheme}:// needs the {_PACKAGES[scheme]} package beside the agent") from None
