"""Container images as tar files, assembled from this machine's own files."""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path, PurePosixPath

import sliceway
from sliceway.worker.bundle import build

SLICEWAY, TRAINING = "localhost/sliceway:test", "localhost/training:test"

# What the controller, the gateway and the agent import. The rest would only slow the test.
_DISTRIBUTIONS = (
    *("aiohttp", "cryptography", "kubernetes", "msgspec", "prometheus-client", "pydantic", "pyyaml", "typer"),
    *("fsspec", "beautifulsoup4", "grpcio", "protobuf", "psutil", "python-dateutil"),
)
_NEVER_IMPORTED = re.compile(r"kubernetes/(aio|client/(api|models))/(?!(__pycache__/)?__init__)")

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


def sliceway_itself(folder: Path) -> Path:
    """What the Dockerfile promises: Sliceway, with `python` and `ldd` on PATH, for user 65532."""
    python, library = Path(sys.executable).resolve(), sysconfig.get_path("stdlib")
    files = {str(python): python, "/usr/bin/ldd": Path(shutil.which("ldd")), "/bin/bash": Path("/bin/bash")}
    files |= {f"{library}/{name}": source for name, source in build._standard_library()}
    installed = build._installed(_DISTRIBUTIONS)
    files |= {f"/app/{name}": source for name, source in installed if not _NEVER_IMPORTED.match(name)}
    files["/opt/bin/sliceway-launcher"] = _compile(
        folder / "launcher", Path(build.__file__).with_name("launcher.c"), "-static"
    )
    for part in Path(sliceway.__file__).parent.iterdir():
        sources = [source for source in (part, *part.rglob("*")) if source.is_file()]
        files |= {f"/app/sliceway/{source.relative_to(part.parent)}": source for source in sources}

    programs = [python, "/bin/bash", *(source for source in files.values() if source.suffix == ".so")]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for path in re.findall(r"(/\S+) \(0x", listing):
        files[path] = Path(path)
    links = {"/opt/bin/python": str(python)}
    config = {"User": "65532:65532", "Env": ["PATH=/opt/bin:/usr/bin", "PYTHONPATH=/app"]}
    return _write(folder / "sliceway.tar", SLICEWAY, files, links, config)


def _compile(output: Path, *arguments: object) -> Path:
    subprocess.run(["gcc", "-o", output, *arguments], check=True)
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
