"""`sliceway controller`."""

from pathlib import Path
from typing import Annotated

import typer

from sliceway.controller import config as configs
from sliceway.controller import process


def controller(
    config: Annotated[Path, typer.Option(help="The controller's configuration file.")],
    kubeconfig: Annotated[Path | None, typer.Option(help="By default, the cluster that it runs in.")] = None,
    context: Annotated[str | None, typer.Option(help="The kubeconfig context to use.")] = None,
) -> None:
    process.run(configs.load(config), kubeconfig, context)
