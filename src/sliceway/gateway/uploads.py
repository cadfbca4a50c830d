"""Uploads on the gateway's volume: FOLDER/NAMESPACE/NAME.

They are never unpacked here, and never replaced. Ray names a folder's archive after its files rather than
its bytes, so nothing could prove that a second upload of a name is the same as the first.

A pod has no token, so it fetches with a signature of the namespace and the name. That is written only into
jobs of that namespace, and the key that makes it stays on the volume.
"""

import asyncio
import hashlib
import hmac
import os
import re
import secrets
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from sliceway.api.errors import InputError, quoted
from sliceway.gateway.refusal import Refusal

NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
URI_PREFIX = "gcs://"  # Ray's own store, not Google's

# Wheels keep their own names.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+!-]{0,200}\.(zip|whl|jar|tgz|tar\.gz|tar\.xz)")
_MIN_COUNTED_SIZE = 4096  # so that the quota bounds the number of files too
_ADVICE = "Leave data out with `excludes` in the runtime environment, or a .rayignore file"


class Uploads:
    """Stores uploads within three limits: on one upload, on one namespace's, and on all of them."""

    def __init__(self, folder: Path, max_upload: int, max_stored: int, max_total: int) -> None:
        self._folder = folder
        self._max_upload = max_upload
        self._max_stored = max_stored
        self._max_total = max_total
        self._incoming = folder / ".incoming"
        self._reserved = Counter[str]()  # bytes on their way in, by namespace
        self._stored = Counter[str]()  # bytes on the volume, by namespace
        try:
            shutil.rmtree(self._incoming, ignore_errors=True)
            self._incoming.mkdir(mode=0o700, parents=True)
            self._key = self._load_key()
            self.recount()
        except OSError as error:
            raise InputError(f"cannot keep uploads in {folder}: {error.strerror}") from None

    def path(self, namespace: str, name: str) -> Path:
        if not (NAMESPACE.fullmatch(namespace) and _NAME.fullmatch(name)):
            raise Refusal(400, f"{quoted(name)} is not the name of a Ray package, such as _ray_pkg_1f.zip")
        return self._folder / namespace / name

    def touch(self, namespace: str, name: str) -> bool:
        """Marks an upload as just used, so that it is not removed. Returns whether it exists."""
        try:
            os.utime(self.path(namespace, name))
        except FileNotFoundError:
            return False
        return True

    async def store(self, namespace: str, name: str, size: int | None, chunks: AsyncIterator[bytes]) -> None:
        """Saves an upload unless it exists. If its `size` is unknown, the largest allowed is reserved."""
        target = self.path(namespace, name)
        allowed = self._max_upload if size is None else size
        self._check_size(allowed)
        if self.touch(namespace, name):
            return
        counted = max(allowed, _MIN_COUNTED_SIZE)
        self._check_room(namespace, counted)
        partial = self._incoming / secrets.token_hex(16)
        self._reserved[namespace] += counted
        try:
            await self._receive(partial, chunks)
            target.parent.mkdir(mode=0o700, exist_ok=True)
            if not target.exists():
                partial.rename(target)
                self._stored[namespace] += _counted_size(target)
        except OSError as error:
            raise Refusal(507, f"the gateway cannot store the upload: {error.strerror or error}") from None
        finally:
            self._reserved -= Counter({namespace: counted})
            partial.unlink(missing_ok=True)

    def signature(self, namespace: str, name: str) -> str:
        return hmac.new(self._key, f"{namespace}/{name}".encode(errors="replace"), hashlib.sha256).hexdigest()

    def signed(self, namespace: str, name: str, signature: str) -> Path:
        if not hmac.compare_digest(
            self.signature(namespace, name).encode(), signature.encode(errors="replace")
        ):
            raise Refusal(403, "this link to an upload is not valid")
        if not self.touch(namespace, name):
            raise Refusal(404, f"the upload {name} is no longer there; submit the job again")
        return self.path(namespace, name)

    def idle(self, namespace: str, seconds: float) -> set[str]:
        """Returns the names of the uploads that have not been used for this long."""
        before = time.time() - seconds
        return {file.name for file in self._files(namespace) if file.stat().st_mtime < before}

    def namespaces(self) -> list[str]:
        return [each.name for each in self._folder.iterdir() if NAMESPACE.fullmatch(each.name)]

    def remove(self, namespace: str, name: str) -> None:
        file = self.path(namespace, name)
        with suppress(FileNotFoundError):
            size = _counted_size(file)
            file.unlink()
            self._stored -= Counter({namespace: size})
        with suppress(OSError):
            (self._folder / namespace).rmdir()

    def recount(self) -> None:
        """Measures the volume again, in case an operator has removed or restored files."""
        self._stored = Counter(
            {each: sum(map(_counted_size, self._files(each))) for each in self.namespaces()}
        )

    def _check_room(self, namespace: str, size: int) -> None:
        used = self._stored + self._reserved
        no_room = f"which leaves no room for {_amount(size)}. Each is removed a while after its jobs end"
        if used[namespace] + size > self._max_stored:
            share = f"{_amount(used[namespace])} of the {_amount(self._max_stored)}"
            raise Refusal(413, f"uploads take {share} of namespace {namespace}, {no_room}")
        if used.total() + size > self._max_total:
            share = f"{_amount(used.total())} of the gateway's {_amount(self._max_total)}"
            raise Refusal(507, f"the uploads of all namespaces take {share}, {no_room}")

    async def _receive(self, partial: Path, chunks: AsyncIterator[bytes]) -> None:
        with partial.open("xb") as file:
            async for chunk in chunks:
                self._check_size(file.tell() + len(chunk), read_logs=True)
                await asyncio.to_thread(file.write, chunk)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())

    def _check_size(self, size: int, read_logs: bool = False) -> None:
        if size > self._max_upload:
            has = "" if read_logs else f" {_amount(size)},"
            raise Refusal(413, f"the upload is{has} over the limit of {_amount(self._max_upload)}. {_ADVICE}")

    def _files(self, namespace: str) -> list[Path]:
        return [file for file in (self._folder / namespace).glob("*") if _NAME.fullmatch(file.name)]

    def _load_key(self) -> bytes:
        file = self._folder / ".key"
        if not file.exists():
            with (new := self._incoming / "key").open("xb") as stream:
                new.chmod(0o600)
                stream.write(secrets.token_bytes(32))
                stream.flush()
                os.fsync(stream.fileno())
            new.rename(file)
        return file.read_bytes()


def named_in(runtime_env: dict[str, object]) -> list[str]:
    """The uploads that a runtime environment needs."""
    entries = [runtime_env.get("working_dir")]
    for field in ("py_modules", "java_jars"):
        entries += listed if isinstance(listed := runtime_env.get(field), list) else []
    uris = (each for each in entries if isinstance(each, str) and each.startswith(URI_PREFIX))
    return [uri.removeprefix(URI_PREFIX) for uri in dict.fromkeys(uris)]


def _counted_size(file: Path) -> int:
    return max(file.stat().st_size, _MIN_COUNTED_SIZE)


def _amount(size: int) -> str:
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 2**10:.0f} KiB"
