"""Helm, in both of its major versions, and Sliceway's chart."""

from pathlib import Path

from sliceway.devcluster import binaries

CHART = Path(__file__).parents[2] / "charts/sliceway"
HELM_3, HELM_4 = VERSIONS = ("3.19", "4.2")


def find(version: str) -> Path:
    """Fetches it from conda-forge the first time."""
    prefix = binaries.cache_folder() / f"helm-{version}"
    if not (prefix / "bin/helm").exists():
        binaries.install([f"kubernetes-helm {version}.*"], prefix)
    return prefix / "bin/helm"
