"""Copies this interpreter, and all that the agent loads, into a bundle. `__init__.py` gives the layout."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from sliceway.worker.bundle import MARKER

_WORKER = Path(__file__).parents[1]
_PACKAGE = _WORKER.parent
_BACKOFF = _PACKAGE / "backoff.py"
_DISTRIBUTIONS = ("grpcio", "protobuf", "psutil", "fsspec", "gcsfs", "s3fs")
_UNUSED_IN_STANDARD_LIBRARY = re.compile(
    r"(site-packages|dist-packages|test|idlelib|tkinter|turtledemo|ensurepip|lib2to3|distutils|pydoc_data"
    r"|venv|curses|dbm|config-.*|_?(test|xx|tkinter|curses|g?dbm|ctypes_test).*\.so|(readline|nis)\..*\.so)"
)
_UNUSED_FILE = re.compile(r".*(\.opt-\d\.pyc|\.(pyi|pyx|pxd|pxi|h|c|cc|cpp|a|pth))|.*/tests?/.*|\.\./.*")
# botocore describes some 400 services, of which these find credentials and read buckets.
_UNUSED_SERVICE = re.compile(r"botocore/data/(?!(s3|sts|sso|sso-oidc|signin)/)[^/]+/.*")
# The C library opens these by name, so no list of dependencies has them.
_OPENED_LATER = ("libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2", "libgcc_s.so.1")


def pack(dest: Path) -> None:
    if sys.platform != "linux":
        raise OSError("a bundle can be made only on Linux")
    python = Path(sys.executable).resolve()
    files = {"bin/python": python}
    files |= {f"python/{name}": source for name, source in _standard_library()}
    files |= {f"python/{name}": source for name, source in _installed(_DISTRIBUTIONS)}
    for source in [_PACKAGE / "__init__.py", _BACKOFF, *_WORKER.rglob("*.py"), *_WORKER.rglob("*.pyc")]:
        files[f"python/{source.relative_to(_PACKAGE.parent)}"] = source
    files |= _shared_libraries(python, [source for source in files.values() if source.suffix == ".so"])
    if launcher := shutil.which("sliceway-launcher"):
        files |= {"ld.so.real": files["ld.so"], "ld.so": Path(launcher)}
    if certificates := ssl.get_default_verify_paths().cafile:
        files["certificates.pem"] = Path(certificates)

    _copy_all(files, dest)
    pack_helper(dest)
    (dest / "bin/python._pth").write_text("../python\n../python/lib-dynload\n")
    (dest / "python" / MARKER).touch()


def pack_helper(dest: Path) -> None:
    """Writes DEST/helper, from which any Python can import `sliceway.worker`."""
    # Without sliceway/__init__.py, so that it does not hide a whole Sliceway that the image has.
    sources = [_WORKER / "__init__.py", _BACKOFF, *(_WORKER / "helper").rglob("*.py")]
    _copy_all({f"helper/{source.relative_to(_PACKAGE.parent)}": source for source in sources}, dest)


def _copy_all(files: dict[str, Path], dest: Path) -> None:
    for folder in {(dest / name).parent for name in files}:
        folder.mkdir(parents=True, exist_ok=True)
    for name, source in files.items():
        _copy(source, dest / name)


def _copy(source: Path, target: Path) -> None:
    status = source.stat()
    target.unlink(missing_ok=True)  # an init container can run again, under an agent that is running
    shutil.copyfile(source, target)
    target.chmod(0o755 if status.st_mode & 0o100 else 0o644)  # the worker may be another user
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # or the .pyc files would be stale


def _standard_library() -> Iterator[tuple[str, Path]]:
    root = Path(sysconfig.get_path("stdlib"))
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _UNUSED_IN_STANDARD_LIBRARY.fullmatch(name)]
        for name in names:
            source = Path(folder, name)
            unused = _UNUSED_IN_STANDARD_LIBRARY.fullmatch(name) or _UNUSED_FILE.fullmatch(name)
            if not unused and source.exists():
                yield str(source.relative_to(root)), source


def _installed(wanted: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """The files of these distributions and of those that they require, as far as they are installed."""
    waiting, seen = list(wanted), set()
    while waiting:
        try:
            distribution = metadata.distribution(waiting.pop())
        except metadata.PackageNotFoundError:
            continue
        if distribution.name in seen:
            continue
        seen.add(distribution.name)
        for requirement in distribution.requires or ():
            if not re.search(r"\bextra\s*==", requirement):
                waiting.append(re.split(r"[^\w.-]", requirement)[0])
        for file in distribution.files or ():
            source = Path(str(file.locate()))
            unused = _UNUSED_FILE.fullmatch(str(file)) or _UNUSED_SERVICE.fullmatch(str(file))
            if not unused and source.is_file():
                yield str(file), source


def _shared_libraries(python: Path, extensions: list[Path]) -> dict[str, Path]:
    """Asks the loader, through ldd, so that nothing here depends on the architecture."""
    listing = subprocess.run(["ldd", python, *extensions], capture_output=True, text=True).stdout
    loader = re.search(r"^\s+(/\S*/ld-[^/\s]+) ", listing, re.MULTILINE)
    if loader is None:
        raise OSError(f"ldd names no dynamic loader for {python}")
    found = {
        name: Path(path) for name, path in re.findall(r"^\s+([^/\s]+) => (/.*) \(", listing, re.MULTILINE)
    }
    if libc := found.get("libc.so.6"):
        found |= {name: libc.with_name(name) for name in _OPENED_LATER if libc.with_name(name).exists()}
    return {"ld.so": Path(loader[1])} | {f"lib/{name}": path for name, path in found.items()}
