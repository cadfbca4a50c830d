"""A base for the Dockerfile, and all that the Dockerfile downloads, so that it builds with no network.

Like python:3.11-slim, the base is a minimal Debian with no compiler, and in /usr/local a Python with no
bytecode. That Python is a copy of the one that runs the tests. Its apt and pip read from /downloads,
which the build mounts.
"""

import hashlib
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path

from sliceway.devcluster import binaries

CHECKOUT = Path(__file__).parents[2]
NAME = "localhost/python:test"

_PACKAGES = "ca-certificates,libexpat1,libffi8,libreadline8,libsqlite3-0,libssl3,netbase"
_HOOKS = (
    "APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --yes --download-only gcc libc6-dev "
    '-o Dir::Cache::Archives="$PWD/debs"',
    'echo "deb [trusted=yes] file:/downloads/debs ./" > "$1/etc/apt/sources.list"',
    r'printf "[global]\nno-index = true\nfind-links = /downloads/wheels\n" > "$1/etc/pip.conf"',
)
_RECIPE = """
FROM scratch
ADD root.tar /
COPY local /usr/local
RUN /sbin/ldconfig
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8
"""


def fetch() -> Path:
    """Returns a folder with base.tar, debs/ and wheels/. Needs the network only for what has changed."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    folder = binaries.cache_folder() / "test-image"
    folder.mkdir(parents=True, exist_ok=True)
    inputs = [suite, sys.version, _PACKAGES, _HOOKS, _RECIPE]
    _once(folder / "base.done", inputs, lambda: _make_base(folder, suite))

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"], "gcsfs", "s3fs"]
    constraints = CHECKOUT / "constraints.txt"
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest=wheels", f"-c{constraints}"]
    inputs = [sys.version, wanted, constraints.read_text()]
    _once(folder / "wheels.done", inputs, lambda: _run(folder, *download, *wanted))
    return folder


def build(context: Path, archive: Path, name: str, *flags: str) -> None:
    """Runs `buildah build` with a store of its own, and writes the image to `archive`."""
    archive.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as store:
        buildah = ["buildah", f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=vfs"]
        # Unless told, buildah raises these limits, which a container may not do.
        limits = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
        output = f"--tag=docker-archive:{archive}:{name}"
        _run(context, *buildah, "build", "--isolation=chroot", *limits, output, *flags, ".")


def _make_base(folder: Path, suite: str) -> None:
    shutil.rmtree(folder / "debs", ignore_errors=True)
    (folder / "debs/partial").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as context:
        flags = ["--variant=apt", f"--include={_PACKAGES}", *(f"--customize-hook={each}" for each in _HOOKS)]
        flags += [f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "locale", "man")]
        _run(folder, "mmdebstrap", *flags, suite, f"{context}/root.tar")
        _copy_python(Path(context, "local"))
        Path(context, "Dockerfile").write_text(_RECIPE)
        build(Path(context), folder / "base.tar", NAME)
    (folder / "debs/Packages").write_text(_run(folder / "debs", "dpkg-scanpackages", "."))


def _copy_python(prefix: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    unwanted = shutil.ignore_patterns("__pycache__", "site-packages", "test", "*.a")
    shutil.copytree(library, prefix / "lib" / library.name, ignore=unwanted)
    for shared in library.parent.glob("libpython3.*.so.*"):
        shutil.copy(shared, prefix / "lib")
    (prefix / "bin").mkdir()
    shutil.copy(sys.executable, prefix / "bin/python")


def _once(stamp: Path, inputs: object, make: Callable[[], object]) -> None:
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        stamp.unlink(missing_ok=True)
        make()
        stamp.write_text(digest)


def _run(folder: Path, *argv: str) -> str:
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, (
        f"{argv} exited {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    )
    return done.stdout
