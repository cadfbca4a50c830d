"""`sliceway demo`."""

from pathlib import Path
from typing import Annotated

import typer

from sliceway.demo import main


def demo(
    binaries: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A folder with etcd, kube-apiserver and kubectl, instead of fetching them."
        ),
    ] = None,
) -> None:
    """Train a small JAX model on two slices of a throw-away cluster, fail a host, and watch it recover."""
    main.run(binaries)
