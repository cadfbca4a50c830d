"""Container images as tar files: Sliceway's from its Dockerfile, and small ones to train in."""

import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path, PurePosixPath

from tests.kubelets import base_image

SLICEWAY, TRAINING, MUSL = "localhost/sliceway:test", "localhost/training:test", "localhost/musl:test"
PYTHON = base_image.NAME  # it has no Sliceway

_MUSL_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    printf("completed step: 5, with %s from %s\n", getenv("LD_PRELOAD"), getenv("LD_LIBRARY_PATH"));
    return 0;
}
"""

# As tcmalloc often is, it is preloaded and needs a library that the agent's bundle does not have.
PRELOAD = "/usr/lib/preload.so"


def training(folder: Path) -> Path:
    """Static busybox: no Python, no Sliceway and no C library. Also the pods' sandbox."""
    busybox = Path(shutil.which("busybox"))
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    links = {f"/bin/{applet}": "busybox" for applet in applets if applet != "busybox"}
    absent = _compile(folder / "libabsent.so", "-shared", "-xc", os.devnull)
    preload = _compile(folder / "preload.so", "-shared", "-Wl,--no-as-needed", absent)
    config = {"User": "1000", "Env": ["PATH=/bin", f"LD_PRELOAD={PRELOAD}"], "Cmd": ["sleep", "100000"]}
    return _write(
        folder / "training.tar", TRAINING, {"/bin/busybox": busybox, PRELOAD: preload}, links, config
    )


def musl(folder: Path) -> Path:
    """As Alpine with libc6-compat, where musl answers to glibc's names. It has one program, and no shell."""
    loader = f"/lib/ld-musl-{platform.machine()}.so.1"
    (folder / "train.c").write_text(_MUSL_PROGRAM)
    files = {
        loader: Path(loader),
        "/bin/train": _compile(folder / "train", folder / "train.c", compiler="musl-gcc"),
        PRELOAD: _compile(folder / "musl-preload.so", "-shared", "-xc", os.devnull, compiler="musl-gcc"),
    }
    links = {f"/lib/{name}": loader for name in ("libc.so.6", "libm.so.6", "libpthread.so.0")}
    config = {"User": "1000", "Env": ["PATH=/bin", "LD_LIBRARY_PATH=/lib", f"LD_PRELOAD={PRELOAD}"]}
    return _write(folder / "musl.tar", MUSL, files, links, config)


def python(folder: Path) -> Path:
    (folder / "python.tar").symlink_to(base_image.fetch() / "base.tar")
    return folder / "python.tar"


def sliceway_itself(folder: Path) -> Path:
    downloads = base_image.fetch()
    flags = [f"--build-arg=BASE=docker-archive:{downloads}/base.tar", f"--volume={downloads}:/downloads:ro"]
    base_image.build(base_image.CHECKOUT, folder / "sliceway.tar", SLICEWAY, *flags)
    return folder / "sliceway.tar"


def _compile(output: Path, *arguments: object, compiler: str = "gcc") -> Path:
    subprocess.run([compiler, "-o", output, *arguments], check=True)
    return output


def _write(path: Path, name: str, files: dict[str, Path], links: dict[str, str], config: dict) -> Path:
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for folder in sorted(
            {each for file in (*files, *links) for each in PurePosixPath(file).parents[:-1]}
        ):
            tar.addfile(_entry(str(folder), type=tarfile.DIRTYPE))
        for target, source in files.items():
            data = source.read_bytes()
            # Python trusts a .pyc only if its source has kept its time.
            tar.addfile(_entry(target, size=len(data), mtime=int(source.stat().st_mtime)), io.BytesIO(data))
        for target, destination in links.items():
            tar.addfile(_entry(target, type=tarfile.SYMTYPE, linkname=destination))

    description = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getbuffer()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    parts = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(description).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(path, "w") as tar:
        for part, data in parts.items():
            tar.addfile(_entry(part, size=len(data)), io.BytesIO(data))
    return path


def _entry(name: str, **fields: object) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name.lstrip("/"))
    for field, value in {"mode": 0o755, **fields}.items():
        setattr(entry, field, value)
    return entry
