"""Packs a folder, less what git would ignore. The same files always give the same archive."""

import gzip
import hashlib
import io
import os
import secrets
import stat
import tarfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sliceway.api.errors import InputError, quoted
from sliceway.cli.workdir import gitignore
from sliceway.render.workdir import MOST_PIECES, PIECE_BYTES, Upload
from sliceway.words import counted

LARGEST_ARCHIVE = MOST_PIECES * PIECE_BYTES
# These two end a look at a data set quickly, and bound what each pod unpacks.
MOST_BYTES = 200 << 20
MOST_FILES = 20_000


@dataclass(frozen=True, slots=True)
class Archive:
    upload: Upload
    content: bytes


def pack(folder: str | Path) -> Archive:
    """Raises InputError if the folder cannot be read, has nothing to ship, or is too large."""
    if not folder:  # as from a shell's unset variable
        raise InputError("--workdir: give a folder, such as . for this one")
    try:
        root = Path(os.path.realpath(folder, strict=True))
        files = _measured(root)
        if not files:
            raise InputError(f"--workdir: {folder} has no files, or .gitignore leaves them all out")
        content = _compressed(root, files)
    except OSError as error:
        raise InputError(
            f"--workdir: cannot read {error.filename or folder}: {error.strerror or error}"
        ) from None
    digest = hashlib.sha256(content).hexdigest()[:20]
    return Archive(Upload(digest, secrets.token_hex(4), -(-len(content) // PIECE_BYTES)), content)


def _measured(root: Path) -> dict[Path, int]:
    files: dict[Path, int] = {}
    total = 0
    for path, size in _walk(root, gitignore.inherited(root)):
        files[path.relative_to(root)] = size
        total += size
        if total > MOST_BYTES:
            raise _too_large(f"{MOST_BYTES >> 20} MiB", files)
        if len(files) > MOST_FILES:
            [(most, count)] = Counter(each.parts[0] for each in files).most_common(1)
            raise InputError(
                f"--workdir: the folder has more than {MOST_FILES:,} files, of which {quoted(most)} has at "
                f"least {count:,}. Add to .gitignore what the job does not need"
            )
    return files


def _walk(folder: Path, rules: list[gitignore.Rule]) -> Iterator[tuple[Path, int]]:
    """Files and symbolic links, with their sizes. Links are not followed."""
    rules = rules + gitignore.read(folder, folder / ".gitignore")
    for path in sorted(folder.iterdir()):
        status = path.lstat()
        is_folder = stat.S_ISDIR(status.st_mode)
        if path.name == ".git" or gitignore.is_ignored(path, is_folder, rules):
            continue
        if is_folder:
            yield from _walk(path, rules)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield path, status.st_size


def _compressed(root: Path, files: dict[Path, int]) -> bytes:
    buffer = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as tar,
    ):
        for name in files:
            path, member = root / name, tarfile.TarInfo(name.as_posix())
            if path.is_symlink():
                member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
                tar.addfile(member)
            else:
                content = path.read_bytes()
                member.size, member.mode = len(content), 0o755 if path.stat().st_mode & 0o100 else 0o644
                tar.addfile(member, io.BytesIO(content))
            if buffer.tell() > LARGEST_ARCHIVE:
                break
    if buffer.tell() > LARGEST_ARCHIVE:
        raise _too_large(f"{LARGEST_ARCHIVE >> 20} MiB when compressed", files)
    return buffer.getvalue()


def _too_large(limit: str, files: dict[Path, int]) -> InputError:
    sizes = Counter[str]()
    for path, size in files.items():
        sizes[path.parts[0]] += size
    largest = ", ".join(f"{quoted(name)} ({size / 2**20:.1f} MiB)" for name, size in sizes.most_common(3))
    return InputError(
        f"--workdir: the folder is over the limit of {limit}. The largest of its first "
        f"{counted(len(files), 'file')} are in {largest}. Add them to .gitignore, and keep data on a volume"
    )
