"""Writes one rank's output of one attempt as numbered parts, in a folder or a bucket, within a size cap."""

from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from sliceway.worker.agent.checkpoints.storage import new_client
from sliceway.worker.protocol import log_layout

_SMALLEST_COUNTED = 4096  # so that the cap bounds the number of files too


class Store(Protocol):
    seconds: float  # between writes

    def extend(self, path: str, before: bytes, added: bytes) -> None:
        """Adds to a file that holds `before`, or creates it if that is empty."""

    def remove(self, path: str) -> None: ...


def open_store(root: str) -> Store:
    scheme, is_url, _ = root.partition("://")
    return _Bucket(scheme) if is_url else _Folder()


class _Folder:
    seconds = 1.0

    def extend(self, path: str, before: bytes, added: bytes) -> None:
        if not before:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        # NFS and mounted buckets show other hosts only what has been closed.
        with Path(path).open("ab" if before else "wb") as file:
            file.write(added)

    def remove(self, path: str) -> None:
        Path(path).unlink()


class _Bucket:
    seconds = 5.0

    def __init__(self, scheme: str) -> None:
        self._scheme = scheme
        self._client: Any = None

    def extend(self, path: str, before: bytes, added: bytes) -> None:
        self._call("pipe_file", path, before + added)

    def remove(self, path: str) -> None:
        self._call("rm_file", path)

    def _call(self, method: str, *arguments: object) -> None:
        """A client that has failed is not used again, so that the next looks for credentials afresh."""
        client, self._client = self._client or new_client(self._scheme), None
        getattr(client, method)(*arguments)
        self._client = client


class LogParts:
    """Keeps the first part and the newest ones: how a program began, and how it ended."""

    def __init__(self, store: Store, folder: str, pod: str, cap: int) -> None:
        self._store = store
        self._folder = folder
        self._pod = pod
        self._cap = cap
        self._part_size = min(cap // 8, log_layout.LARGEST_PART)
        self._number = 0
        self._current = b""
        self._removable = deque[tuple[int, int]]()  # numbers and sizes
        self._closed_bytes = 0

    def write_some(self, lines: bytes) -> int:
        """Writes as many of these whole lines as fit in one part, and returns their length. It can block."""
        if len(self._current) + lines.index(b"\n") >= self._part_size:
            self._close_part()
        added = lines[: lines.rindex(b"\n", 0, self._part_size - len(self._current)) + 1]
        self._make_room()
        try:
            self._store.extend(self._path(self._number), self._current, added)
        except Exception:
            # Half a line may have been written. Also, some mounted buckets cannot append at all.
            self._close_part()
            raise
        self._current += added
        return len(added)

    def _close_part(self) -> None:
        if self._current:
            size = max(len(self._current), _SMALLEST_COUNTED)
            self._closed_bytes += size
            if self._number:
                self._removable.append((self._number, size))
            self._number += 1
            self._current = b""

    def _make_room(self) -> None:
        while self._closed_bytes + self._part_size > self._cap:
            number, size = self._removable[0]
            with suppress(FileNotFoundError):
                self._store.remove(self._path(number))
            self._removable.popleft()
            self._closed_bytes -= size

    def _path(self, number: int) -> str:
        return f"{self._folder}/{log_layout.part_name(number, self._pod)}"
