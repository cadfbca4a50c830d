"""Finds etcd and the Kubernetes programs, fetching them from conda-forge the first time.

`python -m sliceway.devcluster.binaries [PROGRAM...]` fetches them ahead of need and prints their folder.
SLICEWAY_KUBE_VERSION chooses another minor version of Kubernetes, such as 1.30.
"""

import asyncio
import fcntl
import os
import platform
import re
import shutil
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sliceway.api.errors import InputError, SlicewayError

KUBERNETES = "1.34"
VARIABLE = "SLICEWAY_KUBE_BINARIES"
VERSION_VARIABLE = "SLICEWAY_KUBE_VERSION"
CONTROL_PLANE = ("etcd", "kube-apiserver", "kubectl")

_PROGRAMS = (*CONTROL_PLANE, "kube-controller-manager", "kube-scheduler", "kubelet")


def version() -> str:
    """The minor version of Kubernetes to fetch."""
    wanted = os.environ.get(VERSION_VARIABLE) or KUBERNETES
    if not re.fullmatch(r"1\.[0-9]{1,3}", wanted):
        raise InputError(f"{VERSION_VARIABLE} must be a minor version such as {KUBERNETES}, not {wanted!r}")
    return wanted


def find(*extra: str, folder: str | Path | None = None) -> Path:
    """The folder that holds the control plane and the `extra` programs, such as "kubelet"."""
    programs = [*CONTROL_PLANE, *extra]
    if unknown := [program for program in programs if program not in _PROGRAMS]:
        raise InputError(f"unknown program {unknown[0]!r}; choose from {', '.join(_PROGRAMS)}")

    if named := folder or os.environ.get(VARIABLE):
        given = Path(named).expanduser().resolve()
        if missing := _missing(given, programs):
            raise InputError(
                f"{given} (from --binaries or {VARIABLE}) has no executable {', '.join(missing)}"
            )
        return given

    cache = cache_folder()
    prefix = cache / f"kubernetes-{version()}"
    complete = prefix / ".complete"
    try:
        if not complete.exists() or _missing(prefix / "bin", programs):
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "fetch.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists() or _missing(prefix / "bin", programs):
                    _fetch(prefix)
                    complete.touch()
    except OSError as error:
        raise SlicewayError(f"cannot write to {cache}: {error.strerror}. Set XDG_CACHE_HOME") from error
    return prefix / "bin"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sliceway"


def install(packages: list[str], prefix: Path) -> None:
    """Installs packages of conda-forge."""
    import rattler

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=sys.stderr.isatty())

    # In a thread, because the caller may already be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, solve_and_install()).result()


def _missing(folder: Path, programs: Collection[str]) -> list[str]:
    return [program for program in programs if not shutil.which(program, path=folder)]


def _fetch(prefix: Path) -> None:
    minor = version()
    packages = ["etcd", *(f"kubernetes-{part} {minor}.*" for part in ("client", "node", "server"))]
    print(f"Fetching etcd and Kubernetes {minor} from conda-forge into {prefix} (once)", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        install(packages, prefix)
        if missing := _missing(prefix / "bin", _PROGRAMS):
            raise FileNotFoundError(f"its packages have no {', '.join(missing)}")
    except Exception as error:  # rattler's errors share no base class
        raise SlicewayError(
            f"could not get etcd and Kubernetes {minor} for {platform.system()} {platform.machine()} "
            f"from conda-forge: {str(error).strip()}\n"
            f"Put {', '.join(CONTROL_PLANE)} in one folder (`setup-envtest use {minor}.x` makes such a "
            f"folder, also for Arm) and name it with --binaries or {VARIABLE}."
        ) from error


if __name__ == "__main__":
    try:
        print(find(*sys.argv[1:]))
    except SlicewayError as failure:
        sys.exit(str(failure))
